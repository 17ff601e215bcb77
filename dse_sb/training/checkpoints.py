"""SpeechBrain recoverables in checkpoint files that are self-contained, atomic and verified when they are read."""

import io
import logging
import os
import pickle
import zipfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from speechbrain.utils.checkpoints import DEFAULT_LOAD_HOOKS, DEFAULT_SAVE_HOOKS, get_default_hook

from dse_sb.errors import ModelError, SettingError
from dse_sb.files import write_atomically
from dse_sb.training.distributed import call_on_main

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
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
    return migrate_format_1(state) if state["format_version"] == 1 else state


def migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Return the recoverables of a checkpoint in format 1."""
    progress = state["progress"]
    rank_totals = state.get("loss_totals", [(progress["loss_sum"], progress["loss_count"])])
    loss_sum, loss_count = map(fmean, zip(*rank_totals, strict=True))
    modules = {
        name: {key.removeprefix(f"{name}."): x for key, x in state["objective"].items() if key.startswith(f"{name}.")}
        for name in ("denoiser", "loss")
    }
    return modules | {
        "format_version": FORMAT_VERSION,
        "progress": progress
        | {"update_count": progress["step"], "loss_sum": loss_sum, "loss_count": round(loss_count)}
        | {"validation_id": state["score_basis"], "time_limit_minutes": state["time_limit_minutes"]},
        "best_denoiser": state["best_denoiser"],
        "optimizer": state["optimizer"],
        "carried_state": state["carried_states"],
        "scaler": {},
        "source_weights": None,
        "weight_average": [],
    }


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


class AtomicCheckpointer:
    """Takes recoverables as SpeechBrain's `Checkpointer` does, and keeps all of them in one file. All ranks call it.

    A recoverable has `state_dict` and `load_state_dict`, or SpeechBrain's checkpoint hooks. Only rank 0 accesses
    `directory`; with None, nothing is stored.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self.directory = directory
        self.recoverables: dict[str, Any] = {}
        self.hooks: dict[str, tuple[Any, Any]] = {}
        self.optional_names: set[str] = set()

    def add_recoverable(
        self,
        name: str,
        obj: Any,
        custom_load_hook: Callable[..., None] | None = None,
        custom_save_hook: Callable[..., None] | None = None,
        optional_load: bool = False,
    ) -> None:
        """Register `obj`. With `optional_load`, a checkpoint may lack it."""
        if custom_load_hook or custom_save_hook or not hasattr(obj, "load_state_dict"):
            load_hook = custom_load_hook or get_default_hook(obj, DEFAULT_LOAD_HOOKS)
            self.hooks[name] = load_hook, custom_save_hook or get_default_hook(obj, DEFAULT_SAVE_HOOKS)
            if not all(self.hooks[name]):
                raise SettingError(f"the recoverable {name} has neither load_state_dict nor SpeechBrain's hooks")
        self.recoverables[name] = obj
        self.optional_names |= {name} if optional_load else set()

    def add_recoverables(self, recoverables: Mapping[str, Any]) -> None:
        """Register each object under its key."""
        for name, value in recoverables.items():
            self.add_recoverable(name, value)

    def save_checkpoint(self, is_best: bool = False) -> None:
        """Write the state of every recoverable."""
        if directory := self.directory:
            state = {name: self.get_state(name) for name in self.recoverables}
            call_on_main(lambda: save_checkpoint(directory, state, is_best))

    def get_state(self, name: str) -> Any:
        """Return a recoverable's `state_dict`, or the file that its hook writes on rank 0, as a tensor of bytes."""
        if name not in self.hooks:
            return self.recoverables[name].state_dict()
        with TemporaryDirectory() as directory:
            self.hooks[name][1](self.recoverables[name], path := Path(directory, name))
            return torch.from_numpy(np.fromfile(path, np.uint8)) if path.exists() else None

    @cached_property
    def newest_state(self) -> dict[str, Any] | None:
        """The content of the newest intact checkpoint, by recoverable."""
        return call_on_main(lambda: load_newest_checkpoint(self.directory) if self.directory else None)

    def recover_if_possible(self) -> bool:
        """Load the newest intact checkpoint, and return whether there is one."""
        state = self.newest_state
        del self.newest_state
        if state is None:
            return False
        for name, value in self.recoverables.items():
            if name not in state and name in self.optional_names:
                continue
            try:
                if name not in self.hooks:
                    value.load_state_dict(state[name])
                    continue
                with TemporaryDirectory() as directory:
                    Path(directory, name).write_bytes(state[name].numpy().tobytes())
                    self.hooks[name][0](value, Path(directory, name), False)
            except (RuntimeError, ValueError, LookupError, TypeError) as error:
                raise ModelError(f"{name} in {self.directory} does not match the recipe: {error!r}") from error
        return True
