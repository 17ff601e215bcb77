"""Score a model or other tools' output against clean references, and write a listening report."""

import argparse
from pathlib import Path

EXAMPLES = """examples:
  dse-sb evaluate --clean clean/ --noisy noisy/ -o report/                    # the shipped model
  dse-sb evaluate --clean clean/ --noisy noisy/ --model OUT/model -o report/
  dse-sb evaluate --clean clean/ --noisy noisy/ --enhanced tool_a/ --enhanced tool_b/ -o report/
  dse-sb evaluate --noisy noisy/ -o report/                                   # the listening report alone

The exit status is 1 if a file was skipped; the other files are still scored."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--clean", type=Path, metavar="DIRECTORY", help="the references; without them, no scores")
    parser.add_argument("--noisy", type=Path, metavar="DIRECTORY", required=True, help="the unprocessed input")
    systems = parser.add_mutually_exclusive_group()
    systems.add_argument("--model", metavar="DIRECTORY", help="a model directory (default: the shipped model)")
    systems.add_argument(
        "--enhanced",
        action="append",
        default=[],
        metavar="DIRECTORY",
        help="another tool's output; repeat the option to compare several",
    )
    parser.add_argument(
        "--conditions", metavar="FILE", help="lines of 'name noise_type snr_db', for means by noise type and SNR"
    )
    parser.add_argument("--trust-model-code", action="store_true", help="allow model classes from outside dse_sb")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIRECTORY",
        required=True,
        help="receives scores.csv, summary.json and report.html",
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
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
    )
    print(f"{format_summary(summary)}\nReport: {arguments.output / REPORT_NAME}")
    return 1 if summary["skipped"] else 0
