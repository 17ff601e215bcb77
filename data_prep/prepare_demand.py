"""Writes the manifests of DEMAND: `python data_prep/prepare_demand.py ROOT -o MANIFESTS`."""

import sys

from dse_sb.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "demand", *sys.argv[1:]]))
