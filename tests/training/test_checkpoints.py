import errno
import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.errors import ModelError
from dse_sb.training.checkpoints import FORMAT_VERSION, load_newest_checkpoint, read_checkpoint, save_checkpoint


def save_steps(directory, step_count, best_step=None):
    for step in range(step_count):
        save_checkpoint(directory, {"step": step, "weights": torch.full((256,), step + 0.5)}, step == best_step)


def test_latest_previous_and_best_are_kept(tmp_path):
    assert load_newest_checkpoint(tmp_path) is None
    save_steps(tmp_path, 5, best_step=1)
    steps = {path.name: read_checkpoint(path)["step"] for path in tmp_path.iterdir()}
    assert steps == {"latest.ckpt": 4, "previous.ckpt": 3, "best.ckpt": 1}


@given(fraction=st.floats(0, 0.999), is_truncated=st.booleans())
def test_damage_never_yields_wrong_weights(tmp_path_factory, fraction, is_truncated):
    directory = tmp_path_factory.mktemp("checkpoints")
    save_steps(directory, 2)
    content = bytearray((directory / "latest.ckpt").read_bytes())
    index = int(fraction * len(content))
    content[index] ^= 0xFF
    (directory / "latest.ckpt").write_bytes(content[:index] if is_truncated else content)
    state = load_newest_checkpoint(directory)
    assert (state["weights"] == state["step"] + 0.5).all()


def test_changed_weight_falls_back_with_a_message(tmp_path, caplog):
    save_steps(tmp_path, 2)
    path = tmp_path / "latest.ckpt"
    path.write_bytes(path.read_bytes().replace(torch.full((8,), 1.5).numpy().tobytes(), bytes(32), 1))
    assert load_newest_checkpoint(tmp_path)["step"] == 0
    assert "latest.ckpt is corrupt" in caplog.text


def test_run_does_not_restart_silently_when_all_are_corrupt(tmp_path):
    (tmp_path / "latest.ckpt").write_bytes(b"")
    with pytest.raises(ModelError, match="every checkpoint"):
        load_newest_checkpoint(tmp_path)


def test_newer_format_is_refused(tmp_path):
    save_steps(tmp_path, 2)
    torch.save({"format_version": FORMAT_VERSION + 1}, tmp_path / "latest.ckpt")
    with pytest.raises(ModelError, match=r"latest\.ckpt has checkpoint format"):
        load_newest_checkpoint(tmp_path)


def test_full_disk_keeps_the_earlier_checkpoints(tmp_path, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save_steps(tmp_path, 2)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(OSError, match="No space left"):
        save_steps(tmp_path, 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents
