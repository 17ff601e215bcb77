"""Prepares VoiceBank-DEMAND: `python data_prep/prepare_voicebank.py --data_folder ROOT --save_folder OUT`."""

import sys

from dse_sb.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "voicebank", *sys.argv[1:]]))
