"""The corpora of a run: their selection, their weights, and what happens when they change before it continues."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dse_sb.corpora import Corpus, demo, resolve_corpus
from dse_sb.corpora.labels import UNKNOWN
from dse_sb.corpora.resolution import has_manifests, load_splits
from dse_sb.corpora.rooms import split_responses
from dse_sb.errors import CorpusError, SettingError
from dse_sb.files import write_atomically
from dse_sb.training.recipe import Recipe
from dse_sb.training.run_directory import CHECKPOINT_DIRECTORY_NAME

logger = logging.getLogger(__name__)

type Splits = dict[str, pd.DataFrame]

DEMO_NOTICE = """This run uses the DEMO corpus: a few minutes of synthetic audio, which only show that training works.
To train on real data, add `--data_directory SPEECH --noise_directory NOISE`, or `--download true`."""
TRAINED_ROWS_NAME = "trained_rows.npy"
DIRECTORY_KEYS = {"speech": "data_directory", "noise": "noise_directory"}


def check_directories(settings: Mapping[str, Any]) -> None:
    """Raise `SettingError` for a corpus directory that does not exist."""
    paths = [(key, settings[key]) for key in (*DIRECTORY_KEYS.values(), "rir_directory", "other_noise_directory")]
    paths += [(key, path) for key in ("speech_corpora", "noise_corpora") for path in settings[key]]
    for key, path in paths:
        if path and not Path(path).is_dir():
            raise SettingError(f"{key}: {path} is not a directory")


def load_corpus(recipe: Recipe, default_manifest_directory: Path) -> Corpus:
    """Return the corpus that the recipe selects. Fine-tuning never trains on the demo corpus."""
    settings = recipe.settings
    if settings["speech_corpora"] or settings["noise_corpora"]:
        corpus = load_weighted_corpora(settings, default_manifest_directory)
    else:
        corpus = resolve_corpus(
            **{key: settings[key] and Path(settings[key]) for key in (*DIRECTORY_KEYS.values(), "manifest_directory")},
            default_manifest_directory=default_manifest_directory,
            download=settings["download"],
            allow_demo=not settings["init_from"],
        )
    if corpus.noise is None and "snrs_db" in recipe.overridden_keys:
        raise SettingError("--snrs_db has no effect on a corpus of noisy and clean pairs, which is not mixed")
    if corpus.is_demo:
        logger.warning(DEMO_NOTICE)
    return corpus


def load_directory(role: str, directory: Path, manifest_parent: Path) -> Splits:
    """Return the manifests in `directory`, or else those of its audio, which are prepared under `manifest_parent`."""
    if has_manifests(directory, role):
        return load_splits(role, None, directory, is_given=True)
    digest = hashlib.sha256(bytes(directory)).hexdigest()[:8]
    return load_splits(role, directory, manifest_parent / f"{role}-{digest}")


def join_corpora(role: str, settings: Mapping[str, Any], manifest_parent: Path) -> Splits:
    """Return the rows of all corpora of `role`, with the columns `corpus`, an index, and `weight`."""
    weights, root = settings[f"{role}_corpora"], settings[DIRECTORY_KEYS[role]]
    given_directory = settings["manifest_directory"] and Path(settings["manifest_directory"])
    parts = [(load_directory(role, Path(path), manifest_parent), weight) for path, weight in weights.items()]
    if root or has_manifests(given_directory, role) or not weights:
        arguments = given_directory or manifest_parent, has_manifests(given_directory, role), settings["download"]
        parts.insert(0, (load_splits(role, root and Path(root), *arguments), 1.0))
    if len({"noisy_wav" in splits["train"] for splits, _ in parts}) > 1:
        raise SettingError("speech_corpora: either all corpora or none must consist of noisy and clean pairs")
    return {
        split: pd.concat(
            (
                splits[split].assign(ID=f"{index}-" + splits[split]["ID"], corpus=index, weight=weight)
                for index, (splits, weight) in enumerate(parts)
            ),
            ignore_index=True,
        )
        for split in parts[0][0]
    }


def remove_shared_speakers(splits: Splits) -> Splits:
    """Leave out each held-out row whose speaker's name is in an earlier split of another corpus."""
    result = {"train": splits["train"]}
    for split in ("valid", "test"):
        rows, earlier = splits[split], pd.concat(result.values())
        is_shared = pd.Series(False, rows.index)
        for index, names in earlier.groupby("corpus")["speaker"]:
            is_shared |= (rows["corpus"] != index) & rows["speaker"].isin(set(names.dropna()) - {UNKNOWN, ""})
        if is_shared.any():
            message = f"speakers of the {split} split are in another split of another corpus: " + ", ".join(
                rows.loc[is_shared, "speaker"].unique()[:10]
            )
            if is_shared.all():
                raise CorpusError(f"speech_corpora: all {message}; rename them, or join the corpora in one directory")
            logger.warning("Left out %d rows, because %s", is_shared.sum(), message)
        result[split] = rows[~is_shared].reset_index(drop=True)
    return result


def load_weighted_corpora(settings: Mapping[str, Any], manifest_parent: Path) -> Corpus:
    """Return the union of the corpora. A file in two of them is refused, because their splits would overlap."""
    roles = {"speech": join_corpora("speech", settings, manifest_parent)}
    if "noisy_wav" not in roles["speech"]["train"]:
        roles["noise"] = join_corpora("noise", settings, manifest_parent)
    elif settings["noise_directory"] or settings["noise_corpora"]:
        raise SettingError("noise has no effect on corpora of noisy and clean pairs, which are not mixed")
    files = pd.concat(pd.concat(splits.values())[["wav", "corpus"]].drop_duplicates() for splits in roles.values())[
        "wav"
    ]
    if files.duplicated().any():
        raise SettingError(f"two corpora contain {files[files.duplicated()].iloc[0]}; separate them")
    if "speaker" in roles["speech"]["train"]:
        roles["speech"] = remove_shared_speakers(roles["speech"])
    checksums = {
        f"{role}_{split}": hashlib.sha256(hash_rows([rows]).tobytes()).hexdigest()
        for role, splits in roles.items()
        for split, rows in splits.items()
    }
    return Corpus(roles["speech"], roles.get("noise"), False, checksums)


def load_other_noise(settings: Mapping[str, Any], manifest_parent: Path) -> Splits:
    """Return the noise on which a fine-tuned model is tested besides that of its corpus."""
    return load_directory("noise", Path(settings["other_noise_directory"] or demo.NOISE_DIRECTORY), manifest_parent)


def load_room_responses(settings: Mapping[str, Any]) -> Splits | None:
    """Return the responses of `rir_directory` by split, if the recipe has one."""
    return split_responses(Path(settings["rir_directory"])) if settings["rir_directory"] else None


def hash_rows(manifests: list[pd.DataFrame]) -> np.ndarray:
    """Return a hash of the file and the offset of each row."""
    return np.concatenate([pd.util.hash_pandas_object(rows[["wav", "start"]], index=False) for rows in manifests])


def hash_splits(corpus: Corpus, responses: Splits | None, *splits: str) -> np.ndarray:
    """Return the hashes of the speech, noise and room rows in `splits`."""
    return hash_rows([part[split] for part in (corpus.speech, corpus.noise, responses) if part for split in splits])


def read_trained_rows(output_directory: Path) -> np.ndarray:
    """Return the hashes of the rows on which the run has trained."""
    path = output_directory / CHECKPOINT_DIRECTORY_NAME / TRAINED_ROWS_NAME
    return np.load(path) if path.exists() and any(path.parent.glob("*.ckpt")) else np.zeros(0, np.uint64)


def check_held_out_rows(corpus: Corpus, responses: Splits | None, output_directory: Path) -> None:
    """Refuse a changed corpus that holds out rows on which the run has already trained."""
    former_hashes = np.setdiff1d(read_trained_rows(output_directory), hash_splits(corpus, responses, "train"))
    if leak_count := np.isin(hash_splits(corpus, responses, "valid", "test"), former_hashes).sum():
        raise CorpusError(
            f"the corpus has changed, and the run in {output_directory} has trained on {leak_count} rows that are "
            "now validation or test data; restore the corpus or choose another output_directory"
        )


def record_trained_rows(corpus: Corpus, responses: Splits | None, output_directory: Path) -> None:
    """Add the training rows to those on which the run has trained."""
    trained_hashes, row_hashes = read_trained_rows(output_directory), np.unique(hash_splits(corpus, responses, "train"))
    if np.array_equal(trained_hashes, row_hashes):
        return
    if len(trained_hashes):
        logger.warning("The training data has changed since this run started; it continues on the new data.")
    with write_atomically(output_directory / CHECKPOINT_DIRECTORY_NAME / TRAINED_ROWS_NAME) as temporary_path:
        np.save(temporary_path, np.union1d(trained_hashes, row_hashes))
