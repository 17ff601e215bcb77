"""Assigns rows to the training, validation and test splits, so that no speaker and no sample is in two of them."""

import hashlib

import numpy as np
import pandas as pd

from dse_sb.corpora.record import SPLITS
from dse_sb.errors import CorpusError

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_FILE_COUNT, MAX_HELD_OUT_GROUP_COUNT = 500, 40
LONG_FILE_SECONDS, MIN_DIVISIBLE_SECONDS = 30, 5
MAX_SPEECH_ROW_SECONDS, SPEECH_SEGMENT_SECONDS = 40, 10


def order_groups(rows: pd.DataFrame, column: str) -> list[str]:
    """Return the distinct values of `column` in a pseudorandom order that does not depend on the other values."""
    return sorted(rows[column].unique(), key=lambda value: hashlib.sha256(value.encode()).digest())


def hold_out_groups(rows: pd.DataFrame, column: str, splits: tuple[str, ...]) -> pd.Series:
    """Return each row's split: a tenth of the values of `column` go to each of `splits`, and the rest to "train".

    Values with an `is_trained` row stay in "train" if possible, so that a run can continue on a corpus that grew.
    """
    groups, trained_groups = order_groups(rows, column), set(rows.loc[rows["is_trained"], column])
    candidates = [group for group in groups if group not in trained_groups]
    if len(candidates) < len(splits):
        candidates = groups
    max_count = MAX_HELD_OUT_FILE_COUNT if column == "wav" else MAX_HELD_OUT_GROUP_COUNT
    count = max(1, min(round(HELD_OUT_SHARE * len(groups)), max_count, len(candidates) // len(splits)))
    # The splits take from opposite ends, so that neither inherits the other's values when the count changes.
    ends = {"valid": candidates[:count], "test": candidates[-count:]}
    return rows[column].map({group: split for split in splits for group in ends[split]}).fillna("train")


def complete_predefined_splits(rows: pd.DataFrame, column: str) -> pd.DataFrame | None:
    """Fill in a split that the corpus's directories lack. Return None if they define no usable splits."""
    missing_splits = tuple(set(SPLITS) - set(rows["split"].unique()))
    if "train" in missing_splits or len(missing_splits) > 1:
        return None
    if not missing_splits:
        return rows
    # Mini LibriSpeech has no test set: its development set is halved, which keeps all of its training data.
    valid_groups = order_groups(rows[rows["split"] == "valid"], column)
    if len(valid_groups) > 1:
        return rows.assign(split=rows["split"].mask(rows[column].isin(valid_groups[len(valid_groups) // 2 :]), "test"))
    training_rows = rows[rows["split"] == "train"]
    if training_rows[column].nunique() < 2:
        return None
    return rows.assign(split=hold_out_groups(training_rows, column, missing_splits).combine_first(rows["split"]))


def split_by_time(rows: pd.DataFrame) -> pd.DataFrame:
    """Divide each file into three rows: the last tenth is test data, and the tenth before it validation data."""
    stops = rows["stop"]
    held_out_frames = (stops * HELD_OUT_SHARE).astype("int64")
    bounds = (rows["start"], stops - 2 * held_out_frames, stops - held_out_frames, stops)
    return pd.concat(rows.assign(split=split, start=bounds[i], stop=bounds[i + 1]) for i, split in enumerate(SPLITS))


def split_by_time_or_file(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Split long files by time and short ones by file. Return the rows and a description of the method."""
    durations = rows["stop"] / rows["sample_rate"]
    is_long = durations >= LONG_FILE_SECONDS
    if len(rows) < len(SPLITS) and not is_long.any():
        is_long = durations >= MIN_DIVISIBLE_SECONDS
        if not is_long.any():
            raise CorpusError(
                f"{', '.join(rows['wav'])}: too little audio for three splits; "
                f"expected at least 3 files, or one of {MIN_DIVISIBLE_SECONDS} s"
            )
    short_rows = rows[~is_long].assign(split="train")
    if len(short_rows) >= len(SPLITS):
        short_rows["split"] = hold_out_groups(short_rows, "wav", SPLITS[1:])
    counts = {"by time": is_long.sum(), "by file": len(short_rows)}
    method = " and ".join(f"{name} ({count} of {len(rows)} files)" for name, count in counts.items() if count)
    return pd.concat([split_by_time(rows[is_long]), short_rows]).sort_index(kind="stable"), method


def split_speech(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Split by the corpus's own directories if no speaker crosses them, else by speaker, else by time or file."""
    speaker_count = rows["speaker"].nunique()
    is_disjoint = len(rows[["speaker", "split"]].drop_duplicates()) == speaker_count
    if speaker_count >= len(SPLITS):
        if is_disjoint and (predefined_rows := complete_predefined_splits(rows, "speaker")) is not None:
            return predefined_rows, "by speaker, following the corpus's subsets"
        method = "by speaker" if is_disjoint else "by speaker, not by the corpus's subsets, which share speakers"
        return rows.assign(split=hold_out_groups(rows, "speaker", SPLITS[1:])), method
    predefined_rows = complete_predefined_splits(rows, "wav")
    rows, method = split_by_time_or_file(rows) if predefined_rows is None else (predefined_rows, "by subset")
    return rows, f"{method}; fewer than 3 speakers were found, so the test speakers may also be training speakers"


def split_noise(rows: pd.DataFrame, by_environment: bool) -> tuple[pd.DataFrame, str]:
    """Split by noise type if `by_environment`, else by the corpus's own directories, else by time or file."""
    if by_environment:
        if (count := rows["noise_type"].nunique()) < len(SPLITS):
            raise CorpusError(f"a split by environment needs at least 3 environments, found {count}")
        return rows.assign(split=hold_out_groups(rows, "noise_type", SPLITS[1:])), "by environment"
    predefined_rows = complete_predefined_splits(rows, "wav")
    if predefined_rows is None:
        return split_by_time_or_file(rows)
    return predefined_rows, "by file, following the corpus's subsets"


def segment_long_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Cut each row that is longer than an utterance into equal, adjacent segments."""
    frame_counts = (rows["stop"] - rows["start"]).to_numpy()
    durations = frame_counts / rows["sample_rate"].to_numpy()
    counts = np.where(durations > MAX_SPEECH_ROW_SECONDS, durations // SPEECH_SEGMENT_SECONDS, 1).astype("int64")
    sources = np.repeat(np.arange(len(rows)), counts)
    indices = np.arange(len(sources)) - (counts.cumsum() - counts)[sources]
    segments = rows.iloc[sources].reset_index(drop=True)
    start, stop = (segments["start"] + frame_counts[sources] * (indices + i) // counts[sources] for i in (0, 1))
    return segments.assign(start=start, stop=stop)
