"""Prepares DEMAND: `python data_prep/prepare_demand.py --data_folder ROOT --save_folder OUT`."""

import sys

from dse_sb.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "demand", *sys.argv[1:]]))
