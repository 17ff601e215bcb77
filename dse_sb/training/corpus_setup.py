"""The corpus of a run: its selection, and what happens when it changes before the run continues."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dse_sb.corpora import Corpus, resolve_corpus
from dse_sb.errors import CorpusError, SettingError
from dse_sb.files import write_atomically
from dse_sb.training.recipe import Recipe
from dse_sb.training.run_directory import CHECKPOINT_DIRECTORY_NAME

logger = logging.getLogger(__name__)

DEMO_NOTICE = """This run uses the DEMO corpus: a few minutes of synthetic audio, which only show that training works.
To train on real data, add `--data_directory SPEECH --noise_directory NOISE`, or `--download true`."""
TRAINED_ROWS_NAME = "trained_rows.npy"


def check_directories(settings: dict[str, Any]) -> None:
    """Raise `SettingError` for a corpus directory that does not exist."""
    for key in ("data_directory", "noise_directory"):
        if settings[key] and not Path(settings[key]).is_dir():
            raise SettingError(f"{key}: {settings[key]} is not a directory")


def prepare_corpus(recipe: Recipe, output_directory: Path) -> Corpus:
    """Return the corpus that the recipe selects. Fine-tuning never uses the demo corpus."""
    settings = recipe.settings
    paths = {
        key: settings[key] and Path(settings[key])
        for key in ("data_directory", "noise_directory", "manifest_directory")
    }
    corpus = resolve_corpus(
        **paths,
        default_manifest_directory=output_directory / "manifests",
        download=settings["download"],
        allow_demo=not settings["init_from"],
    )
    if corpus.noise is None and "snrs_db" in recipe.overridden_keys:
        raise SettingError("--snrs_db has no effect on a corpus of noisy and clean pairs, which is not mixed")
    if corpus.is_demo:
        logger.warning(DEMO_NOTICE)
    return corpus


def hash_rows(corpus: Corpus, splits: tuple[str, ...]) -> np.ndarray:
    """Return a hash of the file and the offset of each speech and noise row in `splits`."""
    manifests = [part[split] for part in (corpus.speech, corpus.noise) if part for split in splits]
    return np.concatenate([pd.util.hash_pandas_object(rows[["wav", "start"]], index=False) for rows in manifests])


def record_trained_rows(corpus: Corpus, output_directory: Path) -> None:
    """Record the training rows. Refuse a changed corpus that holds out rows on which the run has already trained."""
    directory = output_directory / CHECKPOINT_DIRECTORY_NAME
    path, row_hashes = directory / TRAINED_ROWS_NAME, np.unique(hash_rows(corpus, ("train",)))
    if path.exists() and any(directory.glob("*.ckpt")):
        trained_hashes = np.load(path)
        if np.array_equal(trained_hashes, row_hashes):
            return
        if leak_count := np.isin(hash_rows(corpus, ("valid", "test")), np.setdiff1d(trained_hashes, row_hashes)).sum():
            raise CorpusError(
                f"the corpus has changed, and the run in {output_directory} has trained on {leak_count} rows that are "
                "now validation or test data; restore the corpus or choose another output_directory"
            )
        logger.warning("The training data has changed since this run started; it continues on the new data.")
        row_hashes = np.union1d(trained_hashes, row_hashes)
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, row_hashes)
