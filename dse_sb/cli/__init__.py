"""The `dse-sb` command line. Each command's module declares arguments only, and imports heavy modules late."""

import argparse
import logging
import sys
from collections.abc import Sequence

from dse_sb.cli import compare, enhance, evaluate, export, prepare, preview, train
from dse_sb.errors import DseError
from dse_sb.installation import require_full_package

EXAMPLES = """examples:
  dse-sb enhance noisy.wav -o clean.wav
  dse-sb train dae_logmel --data_directory LibriSpeech --noise_directory DEMAND
  dse-sb evaluate --noisy noisy/ --enhanced cleaned/ -o report/
  dse-sb compare results/*
  dse-sb COMMAND --help"""
INTERRUPTED_STATUS = 130


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Each command's parser sets `run_command`, which takes the arguments and returns a status."""
    parser = argparse.ArgumentParser(
        prog="dse-sb",
        description="Train denoising autoencoders for speech, and enhance recordings with them.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="command_name", required=True, metavar="COMMAND")
    for module in (enhance, train, prepare, preview, evaluate, compare, export):
        command_parser = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.__doc__,
            description=module.__doc__,
            epilog=module.EXAMPLES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command_parser)
        command_parser.set_defaults(run_command=module.run_command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: the process's arguments) and return its exit status."""
    arguments = build_parser().parse_args(argv)
    logger, handler = logging.getLogger("dse_sb"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with require_full_package(f"dse-sb {arguments.command_name}"):
            return arguments.run_command(arguments)
    except (DseError, OSError) as error:
        print(f"dse-sb: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    finally:
        logger.removeHandler(handler)
