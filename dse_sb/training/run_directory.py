"""The output directory of a run: its lock, the record of its settings and its log."""

import importlib.metadata
import json
import logging
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, override

from filelock import FileLock, Timeout

from dse_sb.errors import SettingError, TrainingError
from dse_sb.files import write_atomically
from dse_sb.training.keys import EXECUTION_KEYS
from dse_sb.training.recipe import Recipe, describe_differences

RECORD_NAME, RECIPE_NAME, CHECKPOINT_DIRECTORY_NAME = "run.json", "hyperparams.yaml", "checkpoints"
RECORDED_PACKAGES = ("dse-sb", "speechbrain", "torch", "numpy", "soundfile", "soxr", "pesq", "pystoi")


class LogFileHandler(logging.FileHandler):
    """Prints no traceback on a full disk, which the next checkpoint reports. The message still reaches stderr."""

    @override
    def handleError(self, record: logging.LogRecord) -> None:
        """Drop `record`."""


@contextmanager
def open_run_directory(directory: Path, recipe: Recipe, world_size: int) -> Iterator[None]:
    """Lock `directory`, check that any run in it has the settings of `recipe`, and copy the log to `log.txt`."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise TrainingError(f"output_directory {directory} is in use by another run") from error
    handler = LogFileHandler(directory / "log.txt", encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    try:
        check_existing_run(directory, recipe.get_identity(world_size))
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
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        recorded = {key: value for key, value in record["settings"].items() if key not in EXECUTION_KEYS}
        recorded["world_size"] = record["world_size"]
    except (ValueError, KeyError, TypeError) as error:
        raise TrainingError(f"{path} is corrupt ({error}); choose another output_directory") from error
    if differences := describe_differences(recorded, identity):
        raise SettingError(
            f"output_directory {directory} holds a run with other settings ({'; '.join(differences)}). "
            f"Continue that run with {directory / RECIPE_NAME} as the recipe, or choose another output_directory."
        )


def write_run_record(directory: Path, recipe: Recipe, **facts: Any) -> None:
    """Write the resolved settings, the library versions and `facts` to `run.json`, and the YAML beside it."""
    versions = {"python": platform.python_version()}
    for name in RECORDED_PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    record = {"recipe": str(recipe.path), "settings": recipe.settings, **facts, "versions": versions}
    for name, text in ((RECIPE_NAME, recipe.text), (RECORD_NAME, json.dumps(record, indent=2))):
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
