"""Write the CSV manifests of a corpus."""

import argparse
from pathlib import Path

EXAMPLES = """examples:
  dse-sb prepare librispeech LibriSpeech -o manifests
  dse-sb prepare demand DEMAND -o manifests --split-by environment
  dse-sb prepare pairs --clean clean/ --noisy noisy/ -o manifests
  dse-sb train dae_logmel --manifest_directory manifests"""
KIND_DESCRIPTIONS = {
    "librispeech": "LibriSpeech: writes train.csv, valid.csv and test.csv",
    "speech": "any directory of speech: writes train.csv, valid.csv and test.csv",
    "demand": "DEMAND: writes noise_train.csv, noise_valid.csv, noise_test.csv and add_noise.csv",
    "noise": "any directory of noise: writes noise_train.csv, noise_valid.csv, noise_test.csv and add_noise.csv",
    "voicebank": "the noisy and clean pairs of VoiceBank-DEMAND: writes train.csv, valid.csv and test.csv",
    "pairs": "noisy and clean files with the same names: writes train.csv, valid.csv and test.csv",
    "rir": "any directory of room impulse responses: writes add_reverb.csv",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare one subcommand for each kind of corpus."""
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")
    for kind, description in KIND_DESCRIPTIONS.items():
        kind_parser = kinds.add_parser(kind, help=description, description=description, allow_abbrev=False)
        if kind == "pairs":
            for side in ("clean", "noisy"):
                kind_parser.add_argument(f"--{side}", type=Path, required=True, help=f"directory of the {side} files")
        else:
            roots = kind_parser.add_mutually_exclusive_group(required=True)
            roots.add_argument("root", type=Path, nargs="?", help="directory of the corpus, which is only read")
            roots.add_argument("--data_folder", type=Path, help="the same, by SpeechBrain's name")
        kind_parser.add_argument(
            "-o", "--output", "--save_folder", type=Path, required=True, help="directory for the manifests"
        )
        kind_parser.add_argument(
            "--overwrite", action="store_true", help="also replace manifests that you wrote or edited"
        )
        if kind in ("speech", "pairs"):
            kind_parser.add_argument(
                "--speaker-pattern",
                metavar="REGEX",
                help="finds the speaker, as its first group, in each file's relative path (default: inferred)",
            )
        if kind in ("demand", "noise"):
            kind_parser.add_argument(
                "--split-by",
                choices=("time", "environment"),
                help="time divides long recordings by time and short clips by file; environment holds out whole noise "
                "types (default: time, but the noise of the VoiceBank-DEMAND test set is kept for testing)",
            )
    parser.set_defaults(split_by=None, speaker_pattern=None)


def run_command(arguments: argparse.Namespace) -> int:
    """Prepare the corpus and print the summary."""
    from dse_sb.corpora import prepare_corpus, prepare_pairs

    options = {"speaker_pattern": arguments.speaker_pattern, "overwrite": arguments.overwrite}
    if arguments.kind == "pairs":
        print(prepare_pairs(arguments.clean, arguments.noisy, arguments.output, **options))
    else:
        root, by_environment = arguments.root or arguments.data_folder, None
        if arguments.split_by:
            by_environment = arguments.split_by == "environment"
        print(prepare_corpus(arguments.kind, root, arguments.output, by_environment=by_environment, **options))
    return 0
