"""Atomic file output.

A temporary file `.partial-TOKEN.SUFFIX` has a companion `.partial-TOKEN-lock`, on which its writer holds an `flock`.
The kernel releases that lock when the writer dies, which is how a later run tells a leftover from work in progress.
"""

import errno
import os
import re
import secrets
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
LOCK_NAME = re.compile(r"(\.partial-[0-9a-f]{12})-lock")
# A directory is searched for leftovers again after this multiple of the time that the last search took. Writing n files
# into one directory thus takes linear time.
SEARCH_INTERVAL_FACTOR = 100
next_search_times: dict[Path, float] = {}


def acquire_lock(descriptor: int) -> bool:
    """Try to lock the open file `descriptor` until it is closed. Windows and some file systems have no such lock."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def remove_leftovers(directory: Path) -> None:
    """Remove the temporary files that killed processes left in `directory`."""
    if (start_time := time.monotonic()) < next_search_times.get(directory, 0):
        return
    with suppress(OSError):
        names = [entry.name for entry in os.scandir(directory) if entry.name.startswith(".partial-")]
        for match in filter(None, map(LOCK_NAME.fullmatch, names)):
            with suppress(OSError), (directory / match[0]).open("r+b") as lock_file:
                # A writer fills its lock file once it has the lock.
                if lock_file.read(1) and acquire_lock(lock_file.fileno()):
                    for name in sorted((name for name in names if name.startswith(match[1])), key=match[0].__eq__):
                        (directory / name).unlink(missing_ok=True)
    next_search_times[directory] = start_time + SEARCH_INTERVAL_FACTOR * (time.monotonic() - start_time)


@contextmanager
def name_write_errors(path: Path, *temporary_paths: Path) -> Iterator[None]:
    """Make an `OSError` name `path` if it is about a lack of space, or about one of `temporary_paths`."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE_ERRORS or error.filename in map(str, temporary_paths):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path with the suffix of `path`, and rename it to `path` if the block succeeds.

    A file that is replaced passes on its mode, and its owner and group as far as this process may set them.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_leftovers(path.parent)
    prefix = f".partial-{secrets.token_hex(6)}"
    temporary_path, lock_path = path.with_name(prefix + path.suffix), path.with_name(prefix + "-lock")
    previous = path.stat() if path.is_file() else None
    try:
        with name_write_errors(path, temporary_path, lock_path), lock_path.open("xb", buffering=0) as lock_file:
            if acquire_lock(lock_file.fileno()):
                lock_file.write(b"%d" % os.getpid())
            if previous is not None:
                temporary_path.touch(0o600)
            yield temporary_path
            if previous is not None:
                copy_permissions(previous, temporary_path)
            temporary_path.replace(path)
    finally:
        for leftover_path in (temporary_path, lock_path):
            with suppress(OSError):
                leftover_path.unlink()


def copy_permissions(status: os.stat_result, path: Path) -> None:
    """Give `path` the group, owner and mode in `status`, each if the file system and this process's rights allow it."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(status.st_mode))


def can_rewrite_header(descriptor: int) -> bool:
    """Return whether the open file `descriptor` is an empty regular file whose writes go where it seeks."""
    status = os.fstat(descriptor)
    if sys.platform == "win32" or not stat.S_ISREG(status.st_mode) or status.st_size:
        return False
    import fcntl

    return not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
