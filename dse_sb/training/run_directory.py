"""The output directory of a run: its lock, the record of its settings, its log and its learning curves."""

import importlib.metadata
import json
import logging
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, override

import pandas as pd
from filelock import FileLock, Timeout

from dse_sb.errors import SettingError, TrainingError
from dse_sb.files import write_atomically
from dse_sb.training.recipe import RECORD_NAME, Recipe, describe_differences, select_identity

RECIPE_NAME, HISTORY_NAME, CHECKPOINT_DIRECTORY_NAME = "hyperparams.yaml", "history.csv", "checkpoints"
RECORDED_PACKAGES = ("dse-sb", "speechbrain", "torch", "numpy", "soundfile", "soxr", "pesq", "pystoi")


class LogFileHandler(logging.FileHandler):
    """Prints no traceback on a full disk, which the next checkpoint reports. The message still reaches stderr."""

    @override
    def handleError(self, record: logging.LogRecord) -> None:
        """Drop `record`."""


@contextmanager
def open_run_directory(directory: Path, recipe: Recipe, world_size: int) -> Iterator[None]:
    """Lock `directory`, check that any run in it has the settings of `recipe`, and copy the log to `log.txt`."""
    if recipe.settings["test_only"] and not (directory / "model").exists():
        raise SettingError(
            f"test_only: {directory} has no trained model. Repeat the command that trained it, with --test_only added."
        )
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise TrainingError(f"output_directory {directory} is in use by another run") from error
    handler = LogFileHandler(directory / "log.txt", encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    try:
        check_existing_run(directory, select_identity(recipe.settings, world_size))
        remove_partial_files(directory)
        logging.getLogger("dse_sb").addHandler(handler)
        yield
    finally:
        logging.getLogger("dse_sb").removeHandler(handler)
        with suppress(OSError):
            handler.close()
        lock.release()


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files and directories that a killed run left."""
    for path in [*directory.glob(".partial-*"), *(directory / CHECKPOINT_DIRECTORY_NAME).glob(".partial-*")]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def read_run_record(directory: Path) -> dict[str, Any]:
    """Return the content of `run.json`."""
    path = directory / RECORD_NAME
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        config = {key: record["settings"][key] for key in ("extractor", "model")}
        return {"model_config": config, **record, "world_size": record["world_size"]}
    except (ValueError, KeyError, TypeError) as error:
        raise TrainingError(f"{path} is corrupt ({error}); choose another output_directory") from error


def read_trained_config(directory: Path) -> dict[str, Any] | None:
    """Return the extractor and the model of the checkpoints in `directory`, if it has any."""
    has_checkpoint = (directory / RECORD_NAME).exists() and any(directory.glob(f"{CHECKPOINT_DIRECTORY_NAME}/*.ckpt"))
    return read_run_record(directory)["model_config"] if has_checkpoint else None


def check_limits(hparams: Mapping[str, Any], progress: Mapping[str, Any], directory: Path) -> None:
    """Refuse a limit that was lowered below the training that the checkpoint with `progress` already holds."""
    minutes, limit = progress["elapsed_seconds"] / 60, hparams["time_limit_minutes"]
    advice = f"the run in {directory} has already trained for"
    if hparams["number_of_epochs"] < progress["epoch"]:
        problem = f"number_of_epochs is {hparams['number_of_epochs']}, but {advice} {progress['epoch']} epochs"
    elif limit and limit < min(minutes, progress["time_limit_minutes"] or minutes):
        problem = f"time_limit_minutes is {limit:g}, but {advice} {minutes:.3g} minutes"
    else:
        return
    raise SettingError(f"{problem}; raise the limit or choose another output_directory")


def check_existing_run(directory: Path, identity: dict[str, Any]) -> None:
    """Raise `SettingError` if `directory` holds results that belong to other settings than `identity`."""
    path = directory / RECORD_NAME
    result_names = [name for name in (CHECKPOINT_DIRECTORY_NAME, "model", "test") if (directory / name).exists()]
    if not path.exists():
        if result_names:
            raise SettingError(
                f"output_directory {directory} contains {result_names[0]}/ but no {RECORD_NAME}, "
                "so a run would overwrite files that are not its own; choose another directory"
            )
        return
    record = read_run_record(directory)
    recorded = select_identity(record["settings"], record["world_size"])
    if differences := describe_differences(recorded, identity):
        raise SettingError(
            f"output_directory {directory} holds a run with other settings ({'; '.join(differences)}). "
            f"Continue that run with {directory / RECIPE_NAME} as the recipe, or choose another output_directory."
        )


def write_run_record(directory: Path, recipe: Recipe, **details: Any) -> None:
    """Write the resolved settings, the library versions and `details` to `run.json`, and the YAML beside it."""
    versions = {"python": platform.python_version()}
    for name in RECORDED_PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    record = {"recipe": str(recipe.path), "settings": recipe.settings, **details, "versions": versions}
    for name, text in ((RECIPE_NAME, recipe.text), (RECORD_NAME, json.dumps(record, indent=2))):
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")


def select_curve_values(row: Mapping[str, Any]) -> dict[str, float]:
    """Return the losses and metrics in a history row."""
    return {name: value for name, value in row.items() if name.startswith(("train_", "valid_")) and value is not None}


def format_history_row(row: Mapping[str, Any]) -> str:
    """Return the log line for a history row."""
    values = "".join(f", {name} {value:.4g}" for name, value in select_curve_values(row).items())
    skipped = f", {row['skipped_batch_count']} non-finite batches skipped so far" * bool(row["skipped_batch_count"])
    return f"epoch {row['epoch']}: step {row['step']}, {row['elapsed_seconds']:.0f} s{values}{skipped}"


def write_curves(directory: Path, history: list[dict[str, Any]], use_tensorboard: bool) -> None:
    """Write `history` to `directory/history.csv` and, on request, its last row to `directory/tensorboard`."""
    with write_atomically(directory / HISTORY_NAME) as temporary_path:
        pd.DataFrame(history).to_csv(temporary_path, index=False)
    if use_tensorboard:
        from torch.utils.tensorboard import SummaryWriter

        # purge_step hides the values that an interrupted run wrote for this epoch.
        with SummaryWriter(str(directory / "tensorboard"), purge_step=history[-1]["epoch"]) as writer:
            for name, value in select_curve_values(history[-1]).items():
                writer.add_scalar(name.replace("_", "/", 1), value, history[-1]["epoch"])


def read_history(directory: Path) -> list[dict[str, Any]]:
    """Return the rows of `history.csv`, with None for an empty cell, or no rows if the file is missing."""
    path = directory / HISTORY_NAME
    return json.loads(pd.read_csv(path).to_json(orient="records")) if path.exists() else []
