"""The audio files of a corpus directory, and a fingerprint that changes with them."""

import hashlib
import os
from pathlib import Path

from dse_sb.audio import find_audio_names
from dse_sb.errors import EntryPointError


def list_corpus(root: Path) -> list[str]:
    """Return the sorted POSIX paths, relative to `root`, of its audio files. Raise if there is none."""
    if not root.is_dir():
        raise EntryPointError(f"{root} is not a directory")
    names = find_audio_names(root)
    if not names:
        raise EntryPointError(f"{root} contains no audio files; if it contains archives, unpack them")
    return names


def compute_fingerprint(root: Path, names: list[str]) -> str:
    """Return a hash of the name, size and modification time of each file in `names`."""
    digest, prefix = hashlib.sha256(), f"{root}{os.sep}"
    for name in names:
        try:
            status = os.stat(prefix + name)  # noqa: PTH116 - a Path per file triples the time
        except OSError:
            continue
        digest.update(os.fsencode(f"{name}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()
