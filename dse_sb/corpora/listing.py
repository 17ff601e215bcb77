"""The audio files of a corpus directory, and a fingerprint that changes with them."""

import hashlib
import os
from pathlib import Path

from dse_sb.audio import find_audio_names
from dse_sb.audio.formats import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from dse_sb.errors import EntryPointError


def list_corpus(root: Path) -> list[str]:
    """Return the sorted POSIX paths, relative to `root`, of its audio and video files. Raise if there is none."""
    if not root.is_dir():
        raise EntryPointError(f"{root} is not a directory")
    names = find_audio_names(root, AUDIO_SUFFIXES | VIDEO_SUFFIXES)
    if not names:
        raise EntryPointError(f"{root} contains no audio files; if it contains archives, unpack them")
    return drop_aliases(root, names)


def drop_aliases(root: Path, names: list[str]) -> list[str]:
    """Keep one name for a directory that symbolic links make reachable by several, or its files could cross splits."""
    real_root, first_names = root.resolve(), {}
    for directory in sorted({name.rpartition("/")[0] for name in names}):
        real_directory = (real_root / directory).resolve()
        if real_directory not in first_names or real_directory == real_root / directory:
            first_names[real_directory] = directory
    directories = set(first_names.values())
    return [name for name in names if name.rpartition("/")[0] in directories]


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
