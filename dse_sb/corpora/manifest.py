"""CSV manifests: one row per file or per segment of a file, in the form that SpeechBrain loads."""

import contextlib
import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd

from dse_sb.corpora.bad_files import check_bad_files
from dse_sb.corpora.inspection import inspect_files
from dse_sb.corpora.locating import ROOT_PREFIX, find_data_root, join_paths
from dse_sb.corpora.record import get_role, read_record
from dse_sb.corpora.table import Table, read_table
from dse_sb.files import write_atomically

logger = logging.getLogger(__name__)

PATH_COLUMNS = ("wav", "noisy_wav")
INTEGER_COLUMNS = ("start", "stop", "sample_rate", "channel_count")
COLUMNS = ("ID", "duration", "wav", *INTEGER_COLUMNS, "speaker", "noisy_wav", "noise_type", "snr_db")
INTEGER_PATTERN = re.compile(r"(\d{1,15})(?:[.,]0{1,2})?")
GROUPED_INTEGER_PATTERN = re.compile(r"[1-9]\d{0,2}(?:[,.'\u2019\s]\d{3}){1,4}(?=(?:[.,]0{1,2})?$)")
DECIMAL_PATTERN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?")
OGG_SUFFIXES, MAX_VORBIS_BLOCK_FRAMES = (".ogg", ".oga", ".opus"), 8192
# A spreadsheet may round a duration to whole seconds.
DURATION_TOLERANCE_SECONDS = 0.51


def format_manifest(rows: pd.DataFrame) -> str:
    """Return the manifest columns of `rows`, whose paths are POSIX paths relative to the corpus, as CSV."""
    rows = rows.assign(**{name: ROOT_PREFIX + rows[name] for name in PATH_COLUMNS if name in rows})
    return rows[[name for name in COLUMNS if name in rows]].to_csv(index=False, lineterminator="\n")


def format_augmentation_manifest(rows: pd.DataFrame) -> str:
    """Return `rows` in the five columns that SpeechBrain's `AddNoise` and `AddReverb` load, as CSV."""
    options = "start:" + rows["start"].astype(str) + " stop:" + rows["stop"].astype(str)
    # SpeechBrain passes every audio format to one loader, and knows fewer format names than that loader.
    rows = rows[["ID", "duration"]].assign(wav=ROOT_PREFIX + rows["wav"], wav_format="wav", wav_opts=options)
    return rows.to_csv(index=False, lineterminator="\n")


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, with the same bytes on every platform."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


def parse_number(table: Table, name: str, row_index: int) -> float:
    """Return the value of one cell, or NaN for an empty one."""
    text = table.columns[name][row_index]
    if not text:
        return np.nan
    if name not in INTEGER_COLUMNS:
        if DECIMAL_PATTERN.fullmatch(number := text.replace(",", ".").replace("\N{MINUS SIGN}", "-")):
            return float(number)
        raise table.create_error(row_index, f"{name} is {text!r}, expected a number")
    if match := INTEGER_PATTERN.fullmatch(text):
        return int(match[1])
    # 16.000 has a thousands separator or three decimals. The first is safe to assume if `duration` confirms it.
    has_duration = all(key in table.columns and table.columns[key][row_index] for key in ("duration", "stop"))
    if has_duration and (match := GROUPED_INTEGER_PATTERN.match(text)):
        return int(re.sub(r"\D", "", match[0]))
    unit = " of samples" if name in ("start", "stop") else ""
    raise table.create_error(row_index, f"{name} is {text!r}, expected a whole number{unit}, in digits only")


def parse_column(table: Table, name: str) -> np.ndarray:
    """Return a numeric column as float64, with NaN for missing values."""
    if name not in table.columns:
        return np.full(len(table.line_numbers), np.nan)
    cells = table.columns[name]
    if cells.count(cells[0]) == len(cells):
        return np.full(len(cells), parse_number(table, name, 0), float)
    text = "".join(cells)
    if (text if name in INTEGER_COLUMNS else text.replace(".", "")).isdecimal():
        with contextlib.suppress(ValueError):
            return np.fromiter(map(float, cells), float)
    return np.array([parse_number(table, name, index) for index in range(len(cells))], float)


def check_rows(table: Table, rows: pd.DataFrame, is_invalid: pd.Series, cause: str) -> None:
    """Raise for the first row that `is_invalid` selects. `cause` is formatted with the values of that row."""
    if is_invalid.any():
        index = rows.index[is_invalid][0]
        raise table.create_error(index, cause.format_map(rows.loc[index]))


def complete_rows(table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """Take missing rates, channel counts and ends from the files. Drop, and name, the files that are unusable."""
    is_incomplete = rows[["stop", "sample_rate", "channel_count"]].isna().any(axis="columns")
    if not is_incomplete.any():
        return rows
    paths = rows.loc[is_incomplete, "wav"].unique().tolist()
    properties = inspect_files(paths).set_axis(paths)
    errors = {path: error for path, error in zip(paths, properties["error"], strict=True) if error}
    check_bad_files(table.path, errors, rows["wav"].nunique())
    for path, error in errors.items():
        logger.warning("Skipped %s: %s", path, error)
    rows = rows[~rows["wav"].isin(errors)]
    properties = properties.reindex(rows["wav"]).set_axis(rows.index)
    check_rows(table, rows, rows["stop"] > properties["frame_count"], "stop {stop:.0f} is past the end of {wav}")
    return rows.fillna(properties.rename(columns={"frame_count": "stop"})[["stop", "sample_rate", "channel_count"]])


def migrate_ogg_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Restate the rows that version 0.4 measured with libsndfile.

    FFmpeg decodes Opus at 48 kHz, whatever the encoder's input was, and may end Vorbis some hundred samples earlier.
    """
    if not (paths := list({path for path in rows["wav"].tolist() if path.lower().endswith(OGG_SUFFIXES)})):
        return rows
    properties = inspect_files(paths).set_axis(paths).reindex(rows["wav"]).set_axis(rows.index)
    is_readable = properties["error"] == ""
    factors = (properties["sample_rate"] / rows["sample_rate"]).where(
        is_readable & (properties["sample_rate"] == 48000), 1
    )
    rows = rows.assign(**{name: (rows[name] * factors).round() for name in ("start", "stop", "sample_rate")})
    is_shortened = is_readable & (rows["stop"] - properties["frame_count"]).between(1, MAX_VORBIS_BLOCK_FRAMES)
    return rows.assign(stop=rows["stop"].mask(is_shortened, properties["frame_count"]))


def read_manifest(path: str | Path, data_root: str | Path | None = None) -> pd.DataFrame:
    """Read and validate a manifest, which needs only the columns `ID` and `wav`.

    `data_root` replaces `$data_root`. It defaults to the directory that preparation recorded, then to the manifest's.

    The result has `ID`, `duration` (seconds), `wav` (absolute), `start` and `stop` (frames at the file's own rate),
    `sample_rate`, `channel_count`, and `speaker` or `noise_type`. Pairs add `noisy_wav` and, if known, `snr_db`.
    """
    table = read_table(Path(path), ("ID", "wav"), ("duration", *COLUMNS[3:], "wav_opts"))
    columns = table.columns
    for name in ("start", "stop"):
        if "wav_opts" in columns and name not in columns:
            columns[name] = ["".join(re.findall(rf"\b{name}:(\S+)", options)) for options in columns["wav_opts"]]
    for name in ("ID", *PATH_COLUMNS):
        if "" in columns.get(name, ()):
            raise table.create_error(columns[name].index(""), f"{name} is empty")
    numbers = {name: parse_column(table, name) for name in ("duration", *INTEGER_COLUMNS, "snr_db")}
    root = find_data_root(table, data_root)
    paths = {name: join_paths(root, columns[name]) for name in PATH_COLUMNS if name in columns}
    rows = pd.DataFrame({**columns, **numbers, **paths}).fillna({"start": 0})
    check_rows(table, rows, rows["ID"].duplicated(), "the ID {ID!r} occurs more than once")
    has_stop = rows["stop"].notna()
    rows = complete_rows(table, rows)
    if (record := read_record(table.path.parent, get_role(table.path))) and not record.has_ffmpeg_lengths:
        rows = migrate_ogg_rows(rows)
    check_rows(table, rows, rows["stop"] <= rows["start"], "start {start:.0f} is not before stop {stop:.0f}")
    check_rows(table, rows, rows["stop"] >= 2**53, "stop {stop:.0f} is out of range")
    for name, limit in (("sample_rate", 10**7), ("channel_count", 1024)):
        check_rows(table, rows, ~rows[name].between(1, limit), f"{name} is {{{name}:.0f}}, expected 1 to {limit}")
    durations = (rows["stop"] - rows["start"]) / rows["sample_rate"]
    check_rows(
        table,
        rows,
        has_stop & ((durations - rows["duration"]).abs() > DURATION_TOLERANCE_SECONDS),
        "duration {duration:g} s disagrees with start {start:.0f} and stop {stop:.0f}, "
        "which count samples at {sample_rate:.0f} Hz; correct it or leave it empty",
    )
    rows = rows.assign(duration=durations).astype(dict.fromkeys(INTEGER_COLUMNS, "int64"))
    label = "noise_type" if get_role(table.path) == "noise" else "speaker"
    if label not in rows:
        rows[label] = "unknown"
    names = [name for name in COLUMNS if name in rows and (name != "snr_db" or name in columns)]
    return rows[names].reset_index(drop=True)
