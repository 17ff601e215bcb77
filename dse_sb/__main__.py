"""Runs the command line as `python -m dse_sb`."""

import sys

from dse_sb.cli import main

if __name__ == "__main__":
    sys.exit(main())
