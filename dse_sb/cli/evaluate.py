"""Score models or other tools' output, with or without clean references, and write a listening report."""

import argparse
from pathlib import Path
from typing import Any, override

EXAMPLES = """examples:
  dse-sb evaluate --noisy noisy/ --enhanced cleaned/ -o report/               # without references
  dse-sb evaluate --clean clean/ --noisy noisy/ -o report/                    # the shipped model
  dse-sb evaluate --clean clean/ --noisy noisy/ --model live --model OUT/model --enhanced tool/ -o report/
  dse-sb evaluate --manifest test.csv --metrics pesq stoi wer my_module.my_metric -o report/

metrics with references:
  pesq stoi estoi si_sdr csig cbak covl high_band_snr high_band_lsd speech_distortion
metrics that need none:
  dnsmos_sig dnsmos_bak dnsmos_ovrl distill_mos speech_loss wer loudness_change noise_floor_change noise_reduction

The exit status is 1 if a file was skipped; the other files are still scored."""


class StoreOnce(argparse.Action):
    """Refuses a repeated option, of which argparse would keep only the last value."""

    @override
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            raise argparse.ArgumentError(self, "given more than once")
        setattr(namespace, self.dest, values)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.register("action", None, StoreOnce)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIRECTORY",
        required=True,
        help="receives scores.csv, summary.json and report.html",
    )
    group = parser.add_argument_group("test set")
    inputs = group.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--noisy", type=Path, metavar="DIRECTORY", help="the unprocessed input")
    inputs.add_argument("--manifest", type=Path, metavar="FILE", help="pairs, in the columns ID, wav and noisy_wav")
    group.add_argument("--clean", type=Path, metavar="DIRECTORY", help="the references, if there are any")
    group.add_argument("--data-root", type=Path, metavar="DIRECTORY", help="the manifest's $data_root")
    group.add_argument(
        "--conditions", metavar="FILE", help="lines of 'name noise_type snr_db', for means by noise type and SNR"
    )

    group = parser.add_argument_group("systems (repeat and combine the first two; default: the shipped model)")
    group.add_argument("--model", action="append", help="live, studio, a model directory or a Hugging Face repository")
    group.add_argument("--enhanced", action="append", default=[], metavar="DIRECTORY", help="any tool's output")
    group.add_argument(
        "--dereverb", type=float, nargs="?", const=1.0, metavar="AMOUNT", help="from 0 to 1, for every model"
    )
    group.add_argument("--trust-model-code", action="store_true", help="allow model classes from outside dse_sb")

    group = parser.add_argument_group("metrics")
    group.add_argument(
        "--metrics",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="names from below, MODULE.FUNCTION, 'quick' for all that run no network, or 'default' for all but wer",
    )
    group.add_argument("--transcripts", metavar="PATH", help="a directory of text files, or one list; adds wer")
    group.add_argument("--whisper-model", metavar="NAME", help="the recognizer of wer (default: openai/whisper-base)")
    group.add_argument("--language", metavar="CODE", help="the spoken language, such as en (default: detected)")
    group.add_argument("--keep-delays", action="store_true", help="score a delayed output without aligning it")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
    import jinja2  # noqa: F401 - the report needs it, and `dse-sb-runtime` must fail before it scores anything

    from dse_sb.evaluation import evaluate_directories, format_summary
    from dse_sb.evaluation.run import REPORT_NAME

    summary = evaluate_directories(
        arguments.clean,
        arguments.noisy,
        arguments.output,
        enhanced_directories=arguments.enhanced,
        model_directory=arguments.model,
        conditions_path=arguments.conditions,
        trust_model_code=arguments.trust_model_code,
        manifest_path=arguments.manifest,
        data_root=arguments.data_root,
        metrics=arguments.metrics and [name for value in arguments.metrics for name in value.split(",") if name],
        transcripts_path=arguments.transcripts,
        whisper_model=arguments.whisper_model,
        language=arguments.language,
        dereverb=arguments.dereverb,
        remove_delays=not arguments.keep_delays,
    )
    print(f"{format_summary(summary)}\nReport: {arguments.output / REPORT_NAME}")
    return 1 if summary["skipped"] else 0
