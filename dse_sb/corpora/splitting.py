"""Assigns rows to the training, validation and test splits, so that no speaker and no sample is in two of them.

Each row has a `recording`, which copies of a file share, and speech has a `group`, which holds whole speakers.
"""

import hashlib

import numpy as np
import pandas as pd

from dse_sb.corpora.demand import VOICEBANK_TEST_ENVIRONMENTS
from dse_sb.corpora.grouping import join_labels
from dse_sb.corpora.labels import UNKNOWN
from dse_sb.corpora.record import SPLITS
from dse_sb.errors import CorpusError

HELD_OUT_FRACTION = 0.1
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
    max_count = MAX_HELD_OUT_FILE_COUNT if column == "recording" else MAX_HELD_OUT_GROUP_COUNT
    count = max(1, min(round(HELD_OUT_FRACTION * len(groups)), max_count, len(candidates) // len(splits)))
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
    held_out_frames = (stops * HELD_OUT_FRACTION).astype("int64")
    bounds = (rows["start"], stops - 2 * held_out_frames, stops - held_out_frames, stops)
    return pd.concat(
        rows.assign(split=split, start=bounds[i], stop=bounds[i + 1], is_partial=True) for i, split in enumerate(SPLITS)
    )


def split_by_time_or_file(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Split long files by time and short ones by file. Return the rows and a description of the method."""
    durations = (rows["stop"] / rows["sample_rate"]).groupby(rows["recording"]).transform("min")
    is_long = durations >= LONG_FILE_SECONDS
    if rows["recording"].nunique() < len(SPLITS) and not is_long.any():
        is_long = durations >= MIN_DIVISIBLE_SECONDS
        if not is_long.any():
            raise CorpusError(
                f"{', '.join(rows['wav'][:10])}: too little audio for three splits; "
                f"expected at least 3 different files, or one of {MIN_DIVISIBLE_SECONDS} s"
            )
    short_rows = rows[~is_long].assign(split="train")
    if short_rows["recording"].nunique() >= len(SPLITS):
        short_rows["split"] = hold_out_groups(short_rows, "recording", SPLITS[1:])
    counts = {"by time": is_long.sum(), "by file": len(short_rows)}
    method = " and ".join(f"{name} ({count} of {len(rows)} files)" for name, count in counts.items() if count)
    return pd.concat([split_by_time(rows[is_long]), short_rows]).sort_index(kind="stable"), method


def split_by_recording(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Split by the corpus's own directories, else by time or file. Copies go to the first split that has one."""
    ranks = rows["split"].map({split: rank for rank, split in enumerate((*SPLITS, ""))})
    rows = rows.assign(split=ranks.groupby(rows["recording"]).transform("min").map(dict(enumerate((*SPLITS, "")))))
    if (predefined_rows := complete_predefined_splits(rows, "recording")) is None:
        return split_by_time_or_file(rows)
    return predefined_rows, "by file, following the corpus's subsets"


def split_two_speakers(rows: pd.DataFrame) -> pd.DataFrame:
    """Train on the group with more audio, and halve the other for validation and test."""
    is_training = rows["group"] == (rows["stop"] / rows["sample_rate"]).groupby(rows["group"]).sum().idxmax()
    held_out_rows = rows[~is_training]
    if len(recordings := order_groups(held_out_rows, "recording")) > 1:
        is_test = held_out_rows["recording"].isin(recordings[len(recordings) // 2 :])
        halves = held_out_rows[~is_test], held_out_rows[is_test]
    else:
        middles = held_out_rows["stop"] // 2
        halves = held_out_rows.assign(stop=middles), held_out_rows.assign(start=middles)
    tables = rows[is_training], *halves
    return pd.concat(table.assign(split=split) for split, table in zip(SPLITS, tables, strict=True))


def split_speech(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Split by the corpus's own directories if no speaker crosses them, else by speaker, else by time or file."""
    rows = rows.assign(group=join_labels(rows["group"].tolist(), rows["recording"].tolist()))
    group_count = rows["group"].nunique()
    is_disjoint = len(rows[["group", "split"]].drop_duplicates()) == group_count
    if group_count == 2 and not (rows["speaker"] == UNKNOWN).any():
        return split_two_speakers(rows), "by speaker; of the two, one is divided between validation and test"
    if group_count < len(SPLITS):
        rows, method = split_by_recording(rows)
        return rows, f"{method}; the paths show one speaker or none, so the scores are not for unseen speakers"
    method = "by session; the paths name no speakers" if (rows["speaker"] == UNKNOWN).all() else "by speaker"
    if is_disjoint and (predefined_rows := complete_predefined_splits(rows, "group")) is not None:
        return predefined_rows, f"{method}, following the corpus's subsets"
    method += "" if is_disjoint else ", not by the corpus's subsets, which share speakers"
    return rows.assign(split=hold_out_groups(rows, "group", SPLITS[1:])), method


def split_noise(rows: pd.DataFrame, by_environment: bool | None) -> tuple[pd.DataFrame, str]:
    """Split by noise type if `by_environment`, else as `split_by_recording` does.

    If `by_environment` is None, the noise of the VoiceBank-DEMAND test set goes to the test split, provided that three
    other recordings remain. A model's score on that set is then valid.
    """
    is_reserved = rows["recording"].isin(rows.loc[rows["noise_type"].isin(VOICEBANK_TEST_ENVIRONMENTS), "recording"])
    if by_environment is None and is_reserved.any() and rows.loc[~is_reserved, "recording"].nunique() >= len(SPLITS):
        reserved_rows = rows[is_reserved].assign(split="test")
        other_rows, method = split_by_recording(rows[~is_reserved])
        names = ", ".join(reserved_rows["noise_type"].unique())
        return pd.concat([other_rows, reserved_rows]), f"{method}; test only, as VoiceBank-DEMAND's test noise: {names}"
    if not by_environment:
        return split_by_recording(rows)
    rows = rows.assign(group=join_labels(rows["noise_type"].tolist(), rows["recording"].tolist()))
    if (count := rows["group"].nunique()) < len(SPLITS):
        raise CorpusError(f"a split by environment needs at least 3 environments, found {count}")
    return rows.assign(split=hold_out_groups(rows, "group", SPLITS[1:])), "by environment"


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
