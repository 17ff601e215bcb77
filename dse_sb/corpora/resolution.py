"""Decides which manifests a training run uses, and prepares those that are missing or out of date."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dse_sb.corpora import demo
from dse_sb.corpora.listing import compute_fingerprint, list_corpus
from dse_sb.corpora.locating import ROOT_PREFIX
from dse_sb.corpora.manifest import read_manifest
from dse_sb.corpora.output import find_user_files
from dse_sb.corpora.preparation import prepare_corpus
from dse_sb.corpora.record import SPLITS, PreparationRecord, compute_checksum, get_manifest_name, read_record
from dse_sb.corpora.table import read_table
from dse_sb.errors import CorpusError, SettingError

logger = logging.getLogger(__name__)

DIRECTORY_KEYS = {"speech": "data_directory", "noise": "noise_directory"}


@dataclass(frozen=True)
class Corpus:
    """`speech` and `noise` map each split to its manifest. `noise` is None if `speech` holds noisy and clean pairs.

    `checksums` maps each manifest's file name to its SHA-256.
    """

    speech: dict[str, pd.DataFrame]
    noise: dict[str, pd.DataFrame] | None
    is_demo: bool
    checksums: dict[str, str]


def has_manifests(directory: Path | None, role: str) -> bool:
    """Return whether `directory` holds a `role` manifest."""
    return directory is not None and any((directory / get_manifest_name(role, split)).exists() for split in SPLITS)


def update_manifests(role: str, root: Path, directory: Path) -> None:
    """Prepare `root` into `directory`, unless the manifests there are current or are the user's own work."""
    record, trained_names = read_record(directory, role), []
    if has_manifests(directory, role):
        if record is None or not record.is_automatic or find_user_files(directory, role):
            if record and record.data_root == str(root.resolve()) and not is_current(root, record):
                logger.warning(
                    "%s has changed since %s was prepared; its manifests are used unchanged.", root, directory
                )
            return
        is_complete = record.checksums and all((directory / name).exists() for name in record.checksums)
        if is_complete and is_current(root, record):
            return
        logger.info("%s has changed; preparing its manifests again.", root)
        if (path := directory / get_manifest_name(role, "train")).exists():
            trained_names = [wav.removeprefix(ROOT_PREFIX) for wav in read_table(path, ("wav",), ()).columns["wav"]]
    logger.info("%s", prepare_corpus(role, root, directory, trained_names=trained_names))


def is_current(root: Path, record: PreparationRecord) -> bool:
    """Return whether the files under `root` are unchanged since `record` was written."""
    return record.fingerprint == compute_fingerprint(root, list_corpus(root))


def load_splits(
    role: str, root: Path | None, directory: Path, is_given: bool = False, download: bool = False
) -> dict[str, pd.DataFrame]:
    """Return the `role` manifests in `directory` by split, after downloading and preparing what is missing."""
    if root is None and not is_given:
        if not download:
            raise SettingError(
                f"no {role} corpus is given: set --{DIRECTORY_KEYS[role]}, or --manifest_directory to a directory with "
                f"{get_manifest_name(role, 'train')}, or add `--download true`"
            )
        from dse_sb.corpora.download import download_corpus

        root = download_corpus(role)
    if root is not None:
        update_manifests(role, root, directory)
    paths = {split: directory / get_manifest_name(role, split) for split in SPLITS}
    for path in paths.values():
        if not path.exists():
            raise CorpusError(f"{path} does not exist; training needs a training, a validation and a test split")
    return {split: read_manifest(path, root) for split, path in paths.items()}


def check_disjoint(speech: pd.DataFrame, noise: pd.DataFrame) -> None:
    """Raise if a file is both speech and noise, as when one directory lies inside the other."""
    shared_paths = noise.loc[noise["wav"].isin(speech["wav"]), "wav"]
    if len(shared_paths):
        raise SettingError(f"data_directory and noise_directory both contain {shared_paths.iloc[0]}; separate them")


def resolve_corpus(
    *,
    data_directory: Path | None = None,
    noise_directory: Path | None = None,
    manifest_directory: Path | None = None,
    default_manifest_directory: Path,
    download: bool = False,
    allow_demo: bool = True,
) -> Corpus:
    """Return the corpus that the settings select.

    Speech and noise each come from the first of: manifests in `manifest_directory`, their own directory, a download
    if `download` is set. The demo corpus stands in for both if nothing is given and `allow_demo` is set, never for one.
    New manifests are written to `manifest_directory`, or else to `default_manifest_directory`.
    """
    is_demo = allow_demo and not (data_directory or noise_directory or manifest_directory or download)
    if is_demo:
        data_directory, noise_directory = demo.SPEECH_DIRECTORY, demo.NOISE_DIRECTORY
    for key, root in zip(DIRECTORY_KEYS.values(), (data_directory, noise_directory), strict=True):
        if root is not None and not root.is_dir():
            raise SettingError(f"{key}: {root} is not a directory")
    if manifest_directory and not manifest_directory.is_dir() and (manifest_directory.exists() or not data_directory):
        raise SettingError(f"manifest_directory: {manifest_directory} is not a directory")
    directory = manifest_directory or default_manifest_directory
    speech = load_splits("speech", data_directory, directory, has_manifests(manifest_directory, "speech"), download)
    pair_split_count = sum("noisy_wav" in rows for rows in speech.values())
    if pair_split_count not in (0, len(SPLITS)):
        raise CorpusError(f"{directory}: the column noisy_wav must be in all of train, valid and test.csv, or in none")
    noise = None
    if not pair_split_count:
        noise = load_splits("noise", noise_directory, directory, has_manifests(manifest_directory, "noise"), download)
    elif noise_directory:
        raise SettingError("noise_directory has no effect on a corpus of noisy and clean pairs, which is not mixed")
    if noise and data_directory and noise_directory:
        check_disjoint(pd.concat(speech.values()), pd.concat(noise.values()))
    names = [get_manifest_name(role, split) for role in DIRECTORY_KEYS if noise or role == "speech" for split in SPLITS]
    return Corpus(speech, noise, is_demo, {name: compute_checksum(directory / name) for name in names})
