"""Times each feature beside a named baseline, on a small and a ten times larger input, and prints a Markdown table."""

import argparse
import multiprocessing
import sys
from pathlib import Path

from benchmarks.harness import TABLE_HEADER, run_area
from dse_sb.corpora import demo

SCALES = (1, 10)


def find_areas() -> list[str]:
    """Return the modules of this package that define `create_cases`, without importing them."""
    paths = sorted(Path(__file__).parent.glob("[!_]*.py"))
    return [path.stem for path in paths if "\ndef create_cases(" in path.read_text(encoding="utf-8")]


def main() -> int:
    """Run each area in a process of its own, so that none inherits another's memory or thread settings."""
    areas = find_areas()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", choices=areas, metavar="AREA", help=f"default: {', '.join(areas)}")
    parser.add_argument("--speech-directory", type=Path, default=demo.SPEECH_DIRECTORY, help="default: the demo's")
    parser.add_argument("--noise-directory", type=Path, default=demo.NOISE_DIRECTORY, help="default: the demo's")
    parser.add_argument("--scales", type=int, nargs="+", choices=SCALES, default=SCALES, help="default: both")
    parser.add_argument("--match", default="", help="run only the cases whose name contains this text")
    arguments = parser.parse_args()
    for directory in (arguments.speech_directory, arguments.noise_directory):
        if not directory.is_dir():
            parser.error(f"{directory} is not a directory")
    print(TABLE_HEADER, flush=True)
    failed_areas = []
    for area in arguments.areas or areas:
        process = multiprocessing.get_context("spawn").Process(target=run_area, args=(area, arguments))
        process.start()
        process.join()
        if process.exitcode:
            failed_areas.append(area)
    if failed_areas:
        print(f"These areas failed: {', '.join(failed_areas)}", file=sys.stderr)
    return int(bool(failed_areas))


if __name__ == "__main__":
    sys.exit(main())
