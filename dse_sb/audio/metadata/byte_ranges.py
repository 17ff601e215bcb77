"""Bounded reading of parts of a file, and replacement of its header."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from dse_sb.files import write_atomically

BLOCK_BYTES = 2**20


def get_size(file: BinaryIO) -> int:
    """Return the size of `file` in bytes."""
    return file.seek(0, os.SEEK_END)


def read_range(file: BinaryIO, start: int, size: int) -> bytes:
    """Return `size` bytes from offset `start`, or as many as `file` has. A false `size` allocates no memory."""
    size = min(size, get_size(file) - start)
    if start < 0 or size <= 0:
        return b""
    file.seek(start)
    return file.read(size)


def replace_header(path: Path, size: int, parts: Iterable[bytes]) -> None:
    """Replace the first `size` bytes of the file `path` with `parts`."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as output, path.open("rb") as file:
        output.writelines(parts)
        file.seek(size)
        shutil.copyfileobj(file, output, BLOCK_BYTES)
