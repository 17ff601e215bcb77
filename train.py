"""Train a recipe: `python train.py hparams/dae_logmel.yaml [--key value ...]`, the same as `dse-sb train`."""

import sys

from dse_sb.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
