"""Print and save one table of several runs: the settings that differ, and the mean and deviation over seeds."""

import argparse
import sys
from pathlib import Path

EXAMPLES = """examples:
  dse-sb compare results/*
  dse-sb compare results/width_48_seed_* results/width_64_seed_* --metrics pesq stoi parameter_count -o paper/"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("directories", type=Path, nargs="+", metavar="RUN_DIRECTORY", help="a finished run's output")
    parser.add_argument(
        "--metrics", action="extend", nargs="+", metavar="NAME", help="the columns (default: all that a run has)"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("comparison"),
        metavar="DIRECTORY",
        help="receives comparison.md, comparison.csv and comparison.tex (default: %(default)s)",
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
    from dse_sb.evaluation.comparison import compare_runs
    from dse_sb.training.schema import EXECUTION_KEYS

    # A shell pattern such as `results/*` also matches the output of an earlier comparison.
    directories = [
        directory
        for directory in arguments.directories
        if directory.resolve() != arguments.output.resolve() or (directory / "run.json").exists()
    ]
    comparison = compare_runs(directories or arguments.directories, EXECUTION_KEYS, arguments.metrics)
    paths = comparison.write_files(arguments.output)
    print(comparison.format_markdown())
    print(f"Saved: {', '.join(map(str, paths))}", file=sys.stderr)
    return 0
