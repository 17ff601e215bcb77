"""Turns the paths in a manifest into absolute paths, also after the corpus has moved."""

import os
import re
import unicodedata
from pathlib import Path

from dse_sb.corpora.record import get_role, read_record
from dse_sb.corpora.table import Table
from dse_sb.errors import CorpusError

ROOT_PREFIX = "$data_root/"
ROOT_PATTERN = re.compile(r"(?:\$data_(?:root|folder)|\$?\{data_(?:root|folder)\})(?:/+|\\)")
PROBE_COUNT = 50


def join_path(root: str, value: str) -> str:
    """Return the path that the cell `value` names. `root` replaces `$data_root`, and precedes a relative path."""
    if match := ROOT_PATTERN.match(value):
        value = value[match.end() :]
    # A backslash is part of a name or a Windows separator, and macOS decomposes accented letters.
    spellings = [value, value.replace("\\", "/")]
    if not value.isascii():
        spellings += [unicodedata.normalize(form, text) for text in spellings for form in ("NFC", "NFD")]
    paths = [os.path.join(root, spelling) for spelling in dict.fromkeys(spellings)]  # noqa: PTH118 - for speed
    return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])


def join_paths(root: str, values: list[str]) -> list[str]:
    """Return `join_path` of each of `values`, with a fast path for the values that preparation writes."""
    prefix, offset = root.rstrip(os.sep) + os.sep, len(ROOT_PREFIX)
    return [
        prefix + value[offset:]
        if value.startswith(ROOT_PREFIX) and value.isascii() and "\\" not in value
        else join_path(root, value)
        for value in values
    ]


def list_candidate_roots(manifest_path: Path, data_root: str | Path | None) -> list[Path]:
    """Return the directories that `$data_root` may stand for, in order of precedence."""
    directory = manifest_path.absolute().parent
    record = read_record(directory, get_role(manifest_path))
    if record and not record.checksums:
        raise CorpusError(f"{manifest_path}: its preparation was interrupted; run `dse-sb prepare` again")
    recorded_roots = [Path(record.data_root), (directory / record.relative_data_root).resolve()] if record else []
    if data_root is None:
        return [*recorded_roots, directory]
    # `data_root` may name the recorded corpus by another level, as LibriSpeech/ and its parent do.
    root = Path(data_root).absolute()
    return [root, *(path for path in recorded_roots if root.resolve() in (path.parent, *path.glob("LibriSpeech")))]


def find_data_root(table: Table, data_root: str | Path | None) -> str:
    """Return the first candidate root that holds any of a sample of the files in `table`."""
    values = table.columns["wav"]
    probes = values[:: max(1, len(values) // PROBE_COUNT)]
    roots = list(map(str, list_candidate_roots(table.path, data_root)))
    for root in roots:
        if any(os.path.isfile(join_path(root, value)) for value in probes):  # noqa: PTH113 - never raises
            return root
    key = "noise_directory" if get_role(table.path) == "noise" else "data_directory"
    raise table.create_error(
        0, f"{join_path(roots[0], values[0])} does not exist; if the corpus has moved, set {key} to its directory"
    )
