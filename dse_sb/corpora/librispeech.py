"""The directory layout of LibriSpeech."""

import re
from pathlib import Path

from dse_sb.corpora.listing import list_corpus
from dse_sb.errors import EntryPointError

UTTERANCE_PATTERN = re.compile(r"(?P<speaker>\d+)-\d+-\d{4}\.(?:flac|wav)", re.IGNORECASE)


def select_utterances(root: Path, names: list[str]) -> list[str]:
    """Return those of `names`, relative to `root`, that are LibriSpeech utterances.

    Mini LibriSpeech repeats utterances of the full corpus, so each utterance is selected once.
    """
    utterances: dict[str, str] = {}
    for name in names:
        file_name = name.rpartition("/")[2]
        if UTTERANCE_PATTERN.fullmatch(file_name):
            utterances.setdefault(file_name.partition(".")[0], name)
        elif name.lower().endswith(".flac") and "/LibriSpeech/" in f"/{root.name}/{name}":
            utterances[name] = name
    if not utterances:
        raise EntryPointError(
            f"{root} is not a LibriSpeech directory: expected LibriSpeech/<subset>/<speaker>/<chapter>/*.flac"
        )
    return list(utterances.values())


def find_librispeech_files(entry_point: str | Path) -> list[Path]:
    """Return the utterances under `entry_point`: `LibriSpeech/`, one of its subsets, or any directory above them."""
    root = Path(entry_point)
    return [root / name for name in select_utterances(root, list_corpus(root))]
