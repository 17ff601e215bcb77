"""Writes the manifests of a role, and never replaces a file that preparation did not write."""

import hashlib
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dse_sb.audio import read_audio, write_audio
from dse_sb.corpora.manifest import format_augmentation_manifest, format_manifest, write_text
from dse_sb.corpora.record import (
    ADD_NOISE_NAME,
    ADD_REVERB_NAME,
    SPLITS,
    PreparationRecord,
    compute_checksum,
    get_manifest_name,
    get_relative_path,
    read_record,
    write_record,
)
from dse_sb.errors import CorpusError

# It is hidden, so that a corpus that contains its manifests does not gain these files.
EXCERPT_DIRECTORY_NAME = ".add_noise"
MAX_EXCERPT_SECONDS = 300


def list_manifest_names(role: str) -> list[str]:
    """Return the names of all files that preparing `role` may write or remove, besides its record."""
    if role == "rir":
        return [ADD_REVERB_NAME]
    return [get_manifest_name(role, split) for split in SPLITS] + [ADD_NOISE_NAME] * (role == "noise")


def find_user_files(directory: Path, role: str) -> list[str]:
    """Return the names of the `role` manifests in `directory` that the user wrote or edited."""
    record = read_record(directory, role)
    checksums = {*record.checksums.values(), *record.interrupted_checksums} if record else set()
    names = [name for name in list_manifest_names(role) if (directory / name).exists(follow_symlinks=False)]
    return [
        name
        for name in names
        if not (directory / name).is_file() or compute_checksum(directory / name) not in checksums
    ]


def check_output_directory(directory: Path, role: str) -> None:
    """Raise if preparing `role` into `directory` would replace or remove a file of the user's."""
    if names := find_user_files(directory, role):
        raise CorpusError(
            f"{directory} holds {', '.join(names)}, which `dse-sb prepare` did not write, or which has been edited "
            "since; choose another output directory, or pass --overwrite (overwrite=True) to replace it"
        )


def write_noise_excerpts(root: Path, directory: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with a mono copy in place of each part of a file. SpeechBrain's `AddNoise` loads whole files."""
    excerpt_directory = directory / EXCERPT_DIRECTORY_NAME
    excerpts: list[dict[Hashable, Any]] = []
    for path in excerpt_directory.glob("excerpt-*.flac"):
        path.unlink()
    for row in rows[rows["is_partial"]].to_dict("records"):
        count = -(-(row["stop"] - row["start"]) // (MAX_EXCERPT_SECONDS * row["sample_rate"]))
        for index in range(count):
            start, stop = (row["start"] + (row["stop"] - row["start"]) * i // count for i in (index, index + 1))
            frames, sample_rate = read_audio(root / row["wav"], start, stop)
            path = excerpt_directory / f"excerpt-{len(excerpts)}.flac"
            write_audio(path, frames.mean(axis=1), sample_rate, "PCM_24")
            excerpt = {"wav": get_relative_path(path, root), "start": 0, "stop": len(frames)}
            excerpts.append(
                row | excerpt | {"ID": f"{row['ID']}-excerpt-{index}", "duration": len(frames) / sample_rate}
            )
    return pd.concat([rows[~rows["is_partial"]], pd.DataFrame(excerpts)]) if excerpts else rows


def write_manifests(
    root: Path, directory: Path, role: str, rows: pd.DataFrame, record: PreparationRecord
) -> PreparationRecord:
    """Replace the `role` manifests in `directory` and their record, and return that record with their checksums."""
    paths = [directory / name for name in list_manifest_names(role)]
    known_checksums = [compute_checksum(path) for path in paths if path.is_file()]
    # An interruption leaves a record without `checksums`, so old and new splits are never used together.
    write_record(directory, role, replace(record, interrupted_checksums=known_checksums))
    if role == "rir":
        texts = {ADD_REVERB_NAME: format_augmentation_manifest(rows)}
    else:
        tables = {get_manifest_name(role, split): rows[rows["split"] == split] for split in SPLITS}
        texts = {name: format_manifest(table) for name, table in tables.items() if len(table)}
    if role == "noise" and not record.is_automatic:
        training_rows = write_noise_excerpts(root, directory, rows[rows["split"] == "train"])
        texts[ADD_NOISE_NAME] = format_augmentation_manifest(training_rows)
    checksums = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
    write_record(directory, role, replace(record, interrupted_checksums=[*known_checksums, *checksums.values()]))
    for path in paths:
        if path.name in texts:
            write_text(path, texts[path.name])
        else:
            path.unlink(missing_ok=True)
    write_record(directory, role, record := replace(record, checksums=checksums))
    return record
