"""The search for audio files in a directory tree."""

import os
from collections.abc import Collection
from pathlib import Path

from dse_sb.audio.formats import AUDIO_SUFFIXES


def find_audio_names(directory: str | Path, suffixes: Collection[str] | None = AUDIO_SUFFIXES) -> list[str]:
    """Return the sorted relative POSIX paths of the files that have one of the lower-case `suffixes`, in any case.

    With `suffixes` None, all files are returned. Hidden entries and `__MACOSX` are skipped. Symbolic links are
    followed, except to one of their own ancestors.
    """
    names = []

    def scan_directory(path: str, prefix: str, ancestors: tuple[str, ...]) -> None:
        if (resolved := os.path.realpath(path)) in ancestors:
            return
        for entry in list(os.scandir(path)):
            if (name := entry.name).startswith(".") or name == "__MACOSX":
                continue
            if entry.is_dir():
                scan_directory(entry.path, f"{prefix}{name}/", (*ancestors, resolved))
            elif suffixes is None or name[name.rfind(".") :].lower() in suffixes:
                names.append(prefix + name)

    if Path(directory).is_dir():
        scan_directory(str(directory), "", ())
    return sorted(names)


def find_audio_files(directory: Path) -> list[Path]:
    """Return the paths of the files that `find_audio_names` finds under `directory`."""
    return [Path(directory, name) for name in find_audio_names(directory)]
