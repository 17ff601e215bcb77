"""Checkpoint files. Each is self-contained, written atomically and verified when it is read."""

import io
import logging
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from dse_sb.errors import ModelError
from dse_sb.files import write_atomically

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
LATEST_NAME, PREVIOUS_NAME, BEST_NAME = "latest.ckpt", "previous.ckpt", "best.ckpt"
DAMAGE_ERRORS = (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, KeyError, OSError)


def save_checkpoint(directory: Path, state: dict[str, Any], is_best: bool = False) -> None:
    """Write `state` as the latest checkpoint, keep the previous one, and also write it as the best if `is_best`."""
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **state}, buffer)
    for name in [BEST_NAME] * is_best + [LATEST_NAME]:
        path = directory / name
        with write_atomically(path) as temporary_path:
            with temporary_path.open("wb") as file:
                file.write(buffer.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            if name == LATEST_NAME and path.exists():
                path.replace(directory / PREVIOUS_NAME)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the state in `path`, on the CPU. Raises one of `DAMAGE_ERRORS`, or `ModelError` for a newer format."""
    # torch.load does not verify the archive's CRCs.
    with zipfile.ZipFile(path) as archive:
        if member_name := archive.testzip():
            raise zipfile.BadZipFile(f"wrong CRC for {member_name}")
    state = torch.load(path, map_location="cpu", weights_only=True)
    if state["format_version"] > FORMAT_VERSION:
        raise ModelError(
            f"{path} has checkpoint format {state['format_version']}, but this release reads up to "
            f"{FORMAT_VERSION}; upgrade dse-sb"
        )
    return state


def load_newest_checkpoint(directory: Path) -> dict[str, Any] | None:
    """Return the state of the newest intact checkpoint, or None if `directory` has no checkpoint."""
    paths = [directory / name for name in (LATEST_NAME, PREVIOUS_NAME, BEST_NAME) if (directory / name).exists()]
    for path in paths:
        try:
            return read_checkpoint(path)
        except DAMAGE_ERRORS as error:
            logger.warning("Checkpoint %s is corrupt (%s); falling back to an earlier one.", path, error)
    if paths:
        raise ModelError(f"every checkpoint in {directory} is corrupt; delete that directory to restart the run")
    return None
