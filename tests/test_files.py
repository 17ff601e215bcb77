"""Atomic file output."""

import errno
import stat
import subprocess
import sys

import pytest

from dse_sb import files
from dse_sb.files import write_atomically

WRITER_SCRIPT = """
import sys, pathlib
from dse_sb.files import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as path:
    path.write_text("partial")
    print(flush=True)
    sys.stdin.read()
"""


def write_text(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    write_text(path := tmp_path / "a.txt", "old")
    path.chmod(mode)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_failure_keeps_the_old_file_and_names_it(tmp_path):
    write_text(path := tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match=r"No space.*a\.txt"), write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}


def test_only_leftovers_of_dead_writers_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SEARCH_INTERVAL_FACTOR", 0)
    (tmp_path / ".partial-0123456789ab.wav").write_text("not ours")
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / "a.txt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        write_text(tmp_path / "b.txt", "")
        assert [path.read_text() for path in tmp_path.glob(".partial-*.txt")] == ["partial"]
        process.kill()
    write_text(tmp_path / "b.txt", "")
    assert {path.name for path in tmp_path.iterdir()} == {"b.txt", ".partial-0123456789ab.wav"}
