"""Writes the manifests of the corpus that `build_corpus.py` made, into that corpus's directory."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from dse_sb.audio import find_audio_files, read_audio_info
from dse_sb.corpora.manifest import write_manifest

# An epoch visits each training file several times, which keeps a GPU from waiting for validation, and visits speakers
# with under a minute of LibriSpeech more often.
REPEAT_COUNT, SHORT_SPEAKER_REPEAT_COUNT = 8, 32


def create_rows(corpus_directory: Path, role: str, split: str) -> Iterator[dict[str, object]]:
    """Yield the manifest rows of one split of `role`, which is "speech" or "noise"."""
    for path in find_audio_files(corpus_directory / role / split):
        info, label = read_audio_info(path), path.parent.name
        duration, repeat_count = info.frame_count / info.sample_rate, 1
        if (role, split) == ("speech", "train"):
            repeat_count = SHORT_SPEAKER_REPEAT_COUNT if label.startswith("libri") and duration < 60 else REPEAT_COUNT
        for index in range(repeat_count):
            yield {
                "ID": f"{label}-{path.stem}-{index}",
                "duration": duration,
                "wav": path.relative_to(corpus_directory).as_posix(),
                "start": 0,
                "stop": info.frame_count,
                "sample_rate": info.sample_rate,
                "channel_count": info.channel_count,
                "speaker" if role == "speech" else "noise_type": label,
            }


def write_manifests(corpus_directory: Path) -> None:
    """Write the three speech and the three noise manifests."""
    for role, prefix in (("speech", ""), ("noise", "noise_")):
        for split in ("train", "valid", "test"):
            rows = pd.DataFrame(create_rows(corpus_directory, role, split))
            write_manifest(corpus_directory / f"{prefix}{split}.csv", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path)
    write_manifests(parser.parse_args().corpus_directory)
