"""Remove noise from an audio or video file, a directory of them, or a WAV stream."""

import argparse
import os
import signal
import sys
from contextlib import AbstractContextManager
from datetime import timedelta
from pathlib import Path
from typing import Any

from dse_sb.errors import SettingError
from dse_sb.processes import count_local_cores, read_rank, replace_signal_handlers

EXAMPLES = """examples:
  dse-sb enhance noisy.wav -o clean.wav
  dse-sb enhance interview.mp4 -o clean.mp4 --max-attenuation-db 15
  dse-sb enhance recordings/ -o enhanced/ --skip-existing --model results/my_run/model
  arecord -f S16_LE -r 48000 | dse-sb enhance - -o - | aplay"""
BARRIER_TIMEOUT = timedelta(days=7)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("input", type=Path, help="a file, a directory, or - for a WAV stream on standard input")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="a file, a directory, or - for standard output"
    )
    parser.add_argument("--model", default="pretrained", metavar="DIRECTORY", help="default: the shipped model")
    parser.add_argument("--max-attenuation-db", type=float, metavar="N", help="lower noise by at most N dB")
    parser.add_argument("--sample-rate", type=int, metavar="N", help="the output's rate in Hz (default: the input's)")
    parser.add_argument(
        "--independent-channels", action="store_true", help="filter each channel on its own, for unrelated tracks"
    )
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--overwrite", action="store_true", help="replace outputs that exist")
    existing.add_argument("--skip-existing", action="store_true", help="keep outputs that exist")
    parser.add_argument("--thread-count", type=int, metavar="N", help="default: the number of cores")
    parser.add_argument("--device", default="cpu", help="a torch device such as cuda (default: cpu)")
    parser.add_argument("--trust-model-code", action="store_true", help="allow model classes from outside dse_sb")


def handle_signals(is_live: bool) -> AbstractContextManager[None]:
    """Make SIGTERM remove partial outputs as Ctrl-C does, and let a live stream outlast the first Ctrl-C.

    Ctrl-C also stops the recorder, so the input ends and the recording is saved.
    """

    def restore_interrupt(*_: Any) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)

    handlers: dict[signal.Signals, Any] = {signal.SIGTERM: signal.default_int_handler}
    return replace_signal_handlers(handlers | ({signal.SIGINT: restore_interrupt} if is_live else {}))


def wait_for_ranks() -> None:
    """Block until all ranks have finished, since `torchrun` terminates them when one exits with an error status."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from torch import distributed

        distributed.init_process_group("gloo", timeout=BARRIER_TIMEOUT)
        distributed.barrier()
        distributed.destroy_process_group()


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
    from dse_sb.audio.blocks import STANDARD_STREAM
    from dse_sb.inference import Enhancer

    input_path, output_path, rank = arguments.input, arguments.output, read_rank()
    for path, stream in ((input_path, sys.stdin), (output_path, sys.stdout)):
        if path == STANDARD_STREAM and (stream.isatty() or input_path.is_dir()):
            raise SettingError("- is one WAV stream in a pipe, so it cannot be a terminal or the output of a directory")
    enhancer = Enhancer.from_pretrained(
        arguments.model,
        device=f"cuda:{rank.local_index}" if arguments.device == "cuda" else arguments.device,
        thread_count=count_local_cores() if arguments.thread_count is None else arguments.thread_count,
        max_attenuation_db=arguments.max_attenuation_db,
        link_channels=not arguments.independent_channels,
        trust_model_code=arguments.trust_model_code,
    )
    options = {"sample_rate": arguments.sample_rate, "overwrite": arguments.overwrite}
    with handle_signals(is_live=input_path == STANDARD_STREAM):
        if input_path.is_dir():
            from dse_sb.inference.directory_enhancement import enhance_directory

            options |= {
                "skip_existing": arguments.skip_existing,
                "rank": rank.global_index,
                "world_size": rank.world_size,
            }
            result = enhance_directory(enhancer, input_path, output_path, **options)
            prefix = f"rank {rank.global_index} of {rank.world_size}: " if rank.world_size > 1 else ""
            print(
                f"{prefix}{result.enhanced_count} enhanced, {result.skipped_count} skipped, {len(result.errors)} failed"
            )
            wait_for_ranks()
            return 1 if result.errors else 0
        if output_path.is_dir() and input_path != STANDARD_STREAM:
            output_path /= input_path.name
        if arguments.skip_existing and output_path.is_file():
            print(f"{output_path} exists: skipped")
        elif rank.global_index == 0 or "TORCHELASTIC_RUN_ID" not in os.environ:
            enhancer.enhance_file(input_path, output_path, **options)
    return 0
