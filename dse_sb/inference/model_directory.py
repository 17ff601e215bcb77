"""Saving and loading a model directory: class paths and arguments as JSON, and weights as safetensors."""

import hashlib
import importlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from shutil import copytree, ignore_patterns
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch
from torch import nn

from dse_sb.errors import ModelError
from dse_sb.inference.model_settings import (
    FORMAT_VERSION,
    GRAPH_NAME,
    SETTINGS_NAME,
    WEIGHTS_NAME,
    is_spec,
    read_model_settings,
)
from dse_sb.models.denoiser import Denoiser

TIMING_FIELDS = ("sample_rate", "block_samples", "delay_samples")


@contextmanager
def update_directory(directory: Path) -> Iterator[Path]:
    """Yield a copy of `directory` without its model files, which replaces `directory` if the block succeeds."""
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=directory.parent) as parent:
        staging_directory = Path(parent, "new")
        if directory.exists():
            copytree(directory, staging_directory, ignore=ignore_patterns(GRAPH_NAME))
        staging_directory.mkdir(exist_ok=True)
        yield staging_directory
        if directory.exists():
            directory.rename(Path(parent, "old"))
        staging_directory.rename(directory)


def save_model_directory(directory: str | Path, denoiser: Denoiser, config: dict[str, Any]) -> None:
    """Write `denoiser` to `directory` atomically, replacing any model in it. `config` is as in `ModelSettings`."""
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in denoiser.state_dict().items()}
    if names := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise ModelError(f"cannot save {directory}: {names[0]} holds NaN or infinity")
    weights = safetensors.torch.save(tensors)
    fields = {
        "format_version": FORMAT_VERSION,
        "config": config,
        **{name: getattr(denoiser, name) for name in TIMING_FIELDS},
        "weights_checksum": hashlib.sha256(weights).hexdigest(),
        "library_versions": {name: get_library_version(name) for name in ("dse-sb", "speechbrain", "torch")},
    }
    with update_directory(Path(directory)) as staging_directory:
        (staging_directory / WEIGHTS_NAME).write_bytes(weights)
        write_settings(staging_directory, fields)


def write_settings(directory: Path, fields: dict[str, Any]) -> None:
    """Write `fields` as the `model.json` of `directory`."""
    (directory / SETTINGS_NAME).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def get_library_version(name: str) -> str | None:
    """Return the installed version of `name`, or None for a source checkout that is not installed."""
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def load_denoiser(source: str | Path = "pretrained", trust_model_code: bool = False) -> Denoiser:
    """Load a model directory, or the shipped model, as a differentiable module in evaluation mode on the CPU.

    A class from outside `dse_sb` is imported only if `trust_model_code`. Raises `ModelError` unless everything loads.
    """
    settings = read_model_settings(source)
    weights, path = settings.read_weights(), settings.directory / SETTINGS_NAME
    try:
        # Initializing the layers must not advance the caller's random generator.
        with torch.random.fork_rng(devices=[]):
            parts = [build_value(settings.config[name], trust_model_code) for name in ("extractor", "model")]
        denoiser = Denoiser(*parts)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    except Exception as error:
        # A constructor may raise any exception for an invalid argument.
        raise ModelError(f"{path}: cannot construct the model: {type(error).__name__}: {error}") from error
    for name in TIMING_FIELDS:
        if (stored := getattr(settings, name)) != (actual := getattr(denoiser, name)):
            raise ModelError(f"{path}: {name} is {stored}, but the extractor in config has {actual}")
    try:
        denoiser.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(line.strip() for line in str(error).splitlines()[:2])
        raise ModelError(f"{path} does not match {WEIGHTS_NAME}: {cause}") from error
    return denoiser.eval()


def build_value(value: Any, trust_model_code: bool) -> Any:
    """Return the JSON `value` with each SPEC in it replaced by an instance of its class."""
    if is_spec(value):
        return import_class(value["class"], trust_model_code)(**build_value(value["arguments"], trust_model_code))
    if isinstance(value, dict):
        return {name: build_value(child, trust_model_code) for name, child in value.items()}
    if isinstance(value, list):
        return [build_value(child, trust_model_code) for child in value]
    return value


def import_class(class_path: str, trust_model_code: bool) -> Any:
    """Import `class_path`. Unless `trust_model_code`, it must be a `torch.nn.Module` that `dse_sb` defines."""
    module_name, _, class_name = class_path.rpartition(".")
    if trust_model_code:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return getattr(importlib.import_module(module_name), class_name)
    if module_name.startswith("dse_sb."):
        value = getattr(importlib.import_module(module_name), class_name)
        if isinstance(value, type) and issubclass(value, nn.Module) and value.__module__.startswith("dse_sb."):
            return value
    raise ModelError(
        f"{class_path} is not a model class of dse_sb, and loading it runs its code. "
        "If you trust it, pass --trust-model-code (trust_model_code=True)"
    )
