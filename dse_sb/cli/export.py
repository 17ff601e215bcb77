"""Export a model as an ONNX file with a JSON description, or as a SpeechBrain inference directory."""

import argparse
from pathlib import Path

from dse_sb.errors import SettingError

EXAMPLES = """examples:
  dse-sb export -o denoiser.onnx
  dse-sb export --sample-rate 48000 -o denoiser_48k.onnx
  dse-sb export --model results/my_run/model --format speechbrain -o exported/"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("-o", "--output", type=Path, required=True, help="the ONNX file or the SpeechBrain directory")
    parser.add_argument("--model", default="live", metavar="{live,studio,DIRECTORY,HUB_ID}", help="default: live")
    parser.add_argument(
        "--dereverb",
        type=float,
        nargs="?",
        const=1.0,
        metavar="AMOUNT",
        help="remove reverberation: 0 to 1, or 1 alone",
    )
    parser.add_argument("--format", choices=("onnx", "speechbrain"), default="onnx", help="default: onnx")
    parser.add_argument(
        "--sample-rate",
        type=int,
        metavar="N",
        help="the ONNX graph's rate in Hz, for a spectral model (default: the model's)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an output that exists")
    parser.add_argument("--trust-model-code", action="store_true", help="allow model classes from outside dse_sb")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
    output, is_onnx = arguments.output, arguments.format == "onnx"
    if output.exists() and output.is_dir() == is_onnx:
        raise SettingError(
            f"{output}: the output of --format {arguments.format} is a {'file' if is_onnx else 'directory'}"
        )
    if arguments.sample_rate is not None and not is_onnx:
        raise SettingError("--sample-rate applies only to --format onnx")

    from dse_sb.inference.export import export_onnx, export_speechbrain, get_description_path

    names = ("hyperparams.yaml", "enhance_model.ckpt")
    paths = [output, get_description_path(output)] if is_onnx else [output / name for name in names]
    if not arguments.overwrite and (path := next(filter(Path.exists, paths), None)):
        raise SettingError(f"{path} exists: pass --overwrite to replace it")
    options = {"dereverb": arguments.dereverb, "trust_model_code": arguments.trust_model_code}
    if is_onnx:
        export_onnx(arguments.model, output, sample_rate=arguments.sample_rate, **options)
    else:
        export_speechbrain(arguments.model, output, **options)
    print(*(paths if is_onnx else [output]), sep="\n")
    return 0
