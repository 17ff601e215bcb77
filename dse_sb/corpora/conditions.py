"""The table of each file's noise type and SNR, of which VoiceBank-DEMAND's `log_*.txt` files are an instance."""

import difflib
import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from dse_sb.audio.formats import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from dse_sb.corpora.table import normalize_name, read_lines, split_line
from dse_sb.errors import CorpusError

logger = logging.getLogger(__name__)

SNR_NAME_PATTERN = re.compile(r"snr(?:_*[(\[]?db[)\]]?)?")
FILE_NAME_PATTERN = re.compile(r"(?:file_?)?name|file|path|id|wav|utterance")
NOISE_NAME_PATTERN = re.compile(r"noise(?:_?type)?|type|environment")
# A header that white space separates, whose names may have two words.
SPACED_HEADER_PATTERN = re.compile(r"\ssnr(?:[ _-]*\(?db\)?)?\W*$", re.IGNORECASE)


class Condition(NamedTuple):
    """The noise that was added to one file."""

    noise_type: str
    snr_db: float


class Row(NamedTuple):
    """One line of the table."""

    line_number: int
    name: str
    condition: Condition


class Columns(NamedTuple):
    """The indices of the name, the noise type and the SNR among the `width` cells of a row."""

    indices: tuple[int, int, int]
    width: int


def parse_header(line: str) -> Columns | None:
    """Return the columns if `line` is a header. Those that it does not name are taken from the left."""
    for _, cells in split_line(line):
        names = list(map(normalize_name, cells))
        unused = [index for index, name in enumerate(names) if name]
        if len(unused) >= 3 and any(map(SNR_NAME_PATTERN.fullmatch, names)):
            found = [
                next((index for index in unused if pattern.fullmatch(names[index])), None)
                for pattern in (FILE_NAME_PATTERN, NOISE_NAME_PATTERN, SNR_NAME_PATTERN)
            ]
            others = (index for index in unused if index not in found)
            name, noise_type, snr = (next(others) if index is None else index for index in found)
            return Columns((name, noise_type, snr), unused[-1] + 1)
    return None


def parse_row(line: str, columns: Columns | None) -> tuple[str, Condition] | None:
    """Return the name and the condition in `line`, or None if it has none."""
    candidates = []
    for _, cells in split_line(line):
        if columns is None:
            candidates.append(list(filter(None, cells)))
        elif len(cells) > max(columns.indices) and not any(cells[columns.width :]):
            candidates.append([cells[index] for index in columns.indices])
    # VoiceBank-DEMAND separates by white space. A name may then contain spaces and delimiters.
    for fields in (*candidates, line.strip().rsplit(maxsplit=2)):
        if len(fields) == 3 and all(fields):
            try:
                snr_db = float(fields[2].lower().removesuffix("db").replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                continue
            return (fields[0], Condition(fields[1], snr_db)) if math.isfinite(snr_db) else None
    return None


def read_rows(path: Path) -> list[Row]:
    """Return the rows of `path`, without its title, headers and empty rows."""
    lines = read_lines(path)
    headers = {
        number: columns
        for number, line in enumerate(lines, 1)
        if "snr" in line.lower() and ((columns := parse_header(line)) or SPACED_HEADER_PATTERN.search(line))
    }
    header_number, columns = next(iter(headers.items()), (0, None))
    rows: list[Row] = []
    for number, line in enumerate(lines, 1):
        if number <= header_number and not (rows or parse_row(line, columns)):
            continue
        if number in headers or not re.search(r"\w", line):
            continue
        if (row := parse_row(line, columns)) is None:
            raise CorpusError(f"{path}, line {number}: expected 'name noise_type snr_db', not {line.strip()[:200]!r}")
        rows.append(Row(number, *row))
    return rows


def normalize_path(name: str) -> str:
    """Return `name` with POSIX separators and composed letters."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def remove_suffix(name: str) -> str:
    """Return `name` without the suffix of an audio or video file."""
    stem, _, suffix = name.rpartition(".")
    return stem if f".{suffix.lower()}" in AUDIO_SUFFIXES or f".{suffix.lower()}" in VIDEO_SUFFIXES else name


def match_rows(path: Path, rows: list[Row], names: Collection[str]) -> list[Row]:
    """Return the rows that belong to one of `names`, under that name."""
    by_path, by_stem, by_file_name = defaultdict(list), defaultdict(list), defaultdict(list)
    for name in names:
        by_path[normalized := normalize_path(name)].append(name)
        by_stem[stem := remove_suffix(normalized)].append(name)
        by_file_name[stem.rpartition("/")[2]].append(name)
    matched, unmatched = [], {}
    for row in rows:
        stem = remove_suffix(normalized := normalize_path(row.name))
        matches = by_path.get(normalized) or by_stem.get(stem) or by_file_name.get(stem, [])
        if len(matches) > 1:
            raise CorpusError(
                f"{path}, line {row.line_number}: {row.name!r} may be {matches[0]} or {matches[1]}; give its whole path"
            )
        if matches:
            matched.append(row._replace(name=matches[0]))
        else:
            unmatched[stem] = row
    labelled_names = {row.name for row in matched}
    missing_names = [name for name in names if name not in labelled_names]
    if missing_names and not matched:
        raise CorpusError(
            f"{path} names none of the files, such as {missing_names[0]}: "
            f"line {rows[0].line_number} has {rows[0].name!r}"
        )
    if missing_names and unmatched:
        row = unmatched[difflib.get_close_matches(remove_suffix(missing_names[0]), unmatched, 1, cutoff=0)[0]]
        cause = (
            f"{row.name!r} names none of the files, and {missing_names[0]} has no row; correct the name or add a row"
        )
        raise CorpusError(f"{path}, line {row.line_number}: {cause}")
    if missing_names:
        logger.warning("%s has no row for %d files, such as %s.", path, len(missing_names), missing_names[0])
    elif unmatched:
        row = next(iter(unmatched.values()))
        logger.warning("%s: %d rows, from line %d on, are for other files.", path, len(unmatched), row.line_number)
    return matched


def read_conditions(path: Path, names: Collection[str] | None = None) -> dict[str, Condition]:
    """Read rows of `name noise_type snr_db` as `{name: (noise_type, snr_db)}`. A header may follow a title.

    With `names`, the relative paths of the files that the table describes, the result has those as its keys. A row
    names a file by its path or its file name, with or without the suffix.

    Raises:
        CorpusError: A row is invalid or repeats a file, or it names no file while a file has no row.
    """
    if not (rows := read_rows(path)):
        raise CorpusError(f"{path}: expected rows of 'name noise_type snr_db', found none")
    first_rows: dict[str, Row] = {}
    for row in rows if names is None else match_rows(path, rows, names):
        if (first := first_rows.setdefault(row.name, row)) is not row:
            raise CorpusError(
                f"{path}, line {row.line_number}: {row.name!r} already has a row, line {first.line_number}"
            )
    return {name: row.condition for name, row in first_rows.items()}
