"""Reads a CSV file as a spreadsheet or a text editor saves it."""

import codecs
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dse_sb.errors import CorpusError

DELIMITERS = ",;\t|"
MAX_TITLE_LINE_COUNT = 50


@dataclass(frozen=True)
class Table:
    """The cells of a CSV file by column, with the line on which each row ends."""

    path: Path
    columns: dict[str, list[str]]
    line_numbers: list[int]

    def create_error(self, row_index: int, cause: str) -> CorpusError:
        """Return an error that names the file, the line of row `row_index`, and `cause`."""
        return CorpusError(f"{self.path}, line {self.line_numbers[row_index]}: {cause}")


def read_lines(path: Path) -> list[str]:
    """Return the lines of a UTF-8 file, with their terminators."""
    try:
        lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        return list(map(bytes.decode, lines))
    except UnicodeDecodeError as error:
        line_number = lines.index(error.object) + 1
        raise CorpusError(f'{path}, line {line_number}: the text is not UTF-8; save it as "CSV UTF-8"') from error
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror}") from error


def normalize_name(name: str) -> str:
    """Return a column name in lower case, with underscores between its words."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def split_line(line: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each delimiter that occurs in `line`, or else a comma, with the stripped cells that it separates."""
    for delimiter in [delimiter for delimiter in DELIMITERS if delimiter in line] or DELIMITERS[0]:
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
        yield delimiter, list(map(str.strip, cells))


def find_header(path: Path, lines: list[str], required_names: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """Return the index, the delimiter and the normalized names of the first line that has all `required_names`."""
    for index, line in enumerate(lines[:MAX_TITLE_LINE_COUNT]):
        for delimiter, cells in split_line(line):
            names = list(map(normalize_name, cells))
            if all(normalize_name(name) in names for name in required_names):
                return index, delimiter, names
    raise CorpusError(f"{path}, line 1: expected a header with the columns {' and '.join(required_names)}")


def read_table(path: Path, required_names: tuple[str, ...], optional_names: tuple[str, ...]) -> Table:
    """Return the named columns of `path`, without its title rows, empty rows and repeated headers."""
    lines = read_lines(path)
    header_index, delimiter, names = find_header(path, lines, required_names)
    for name in (*required_names, *optional_names):
        if names.count(normalize_name(name)) > 1:
            raise CorpusError(f"{path}, line {header_index + 1}: the column {name} occurs more than once")
    reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True, strict=True)
    # One flat list, sliced by column below: a list per row would keep the garbage collector busy.
    cells, line_numbers, width, line_number = [], [], len(names), header_index
    try:
        header = next(reader)
        line_number += 1
        for row in reader:
            line_number = header_index + reader.line_num
            if not row or not (row[0].strip() or "".join(row).strip()) or row == header:
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    cause = f"{len(row)} values for {width} columns; quote values that contain {delimiter!r}"
                    raise CorpusError(f"{path}, line {line_number}: {cause}")
                row = (row + [""] * width)[:width]
            cells += row
            line_numbers.append(line_number)
    except csv.Error as error:
        raise CorpusError(f"{path}, line {line_number + 1}: {error}; check the quotation marks") from error
    if not line_numbers:
        raise CorpusError(f"{path}, line {header_index + 1}: no rows follow the header")
    columns = {
        name: list(map(str.strip, cells[names.index(normalize_name(name)) :: width]))
        for name in (*required_names, *optional_names)
        if normalize_name(name) in names
    }
    return Table(path, columns, line_numbers)
