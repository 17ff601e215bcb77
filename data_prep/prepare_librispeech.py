"""Writes the manifests of LibriSpeech: `python data_prep/prepare_librispeech.py ROOT -o MANIFESTS`."""

import sys

from dse_sb.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "librispeech", *sys.argv[1:]]))
