"""Saving and loading a model directory: class paths and arguments as JSON, and weights as safetensors."""

import copy
import hashlib
import importlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from shutil import copytree, ignore_patterns
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from dse_sb.data.complex_spectrum import ComplexSpectrumExtractor
from dse_sb.errors import ModelError
from dse_sb.inference.model_probes import find_network_kind, is_batchable
from dse_sb.inference.model_settings import (
    DEFAULT_WINDOW_SECONDS,
    FIELD_TYPES,
    FORMAT_VERSION,
    GRAPH_NAME,
    SETTINGS_NAME,
    WEIGHTS_NAME,
    ModelKind,
    ModelSettings,
    is_spec,
    read_model_settings,
)
from dse_sb.inference.torch_network import TorchNetwork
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


def copy_denoiser(denoiser: Denoiser) -> Denoiser:
    """Return a copy of `denoiser` as inference loads it: in evaluation mode on the CPU."""
    # `deepcopy` refuses a computed tensor that a module keeps, as weight normalization does.
    values = (value for module in denoiser.modules() for value in vars(module).values())
    memo = {id(value): value.detach() for value in values if isinstance(value, Tensor) and not value.is_leaf}
    return copy.deepcopy(denoiser, memo).cpu().eval()


def find_model_kind(denoiser: Denoiser) -> ModelKind:
    """Run a copy of `denoiser` whole and in pieces, and return its kind. Torch's generator does not advance."""
    has_look_ahead = denoiser.delay_samples > denoiser.extractor.delay_samples
    with torch.random.fork_rng(devices=[]):
        return find_network_kind(TorchNetwork(copy_denoiser(denoiser)), denoiser.block_samples, None, has_look_ahead)


def describe_model(directory: Path, denoiser: Denoiser, config: dict[str, Any]) -> tuple[ModelSettings, bytes]:
    """Return the settings of `denoiser`, without a graph, and its weights file."""
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in denoiser.state_dict().items()}
    if names := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise ModelError(f"cannot save {directory}: {names[0]} holds NaN or infinity")
    weights, model, kind = safetensors.torch.save(tensors), denoiser.model, find_model_kind(denoiser)
    # Inference computes this one extractor in NumPy. A subclass may compute something else.
    bin_count = denoiser.extractor.bin_count if type(denoiser.extractor) is ComplexSpectrumExtractor else None
    full_bin_count = getattr(model, "full_bin_count", None) if bin_count else None
    network = TorchNetwork(copy_denoiser(denoiser), full_bin_count or bin_count)
    with torch.random.fork_rng(devices=[]):
        has_batch_axis = bin_count and kind == ModelKind.CAUSAL and is_batchable(network, bin_count)
        batch_state_shapes = [list(tensor.shape) for tensor in network.create_state(1)] if has_batch_axis else None
        state_indices = network.get_state_indices()
    return ModelSettings(
        directory=directory,
        config=config,
        kind=kind,
        **{name: getattr(denoiser, name) for name in TIMING_FIELDS},
        window_seconds=getattr(model, "window_seconds", DEFAULT_WINDOW_SECONDS),
        bin_count=bin_count,
        full_bin_count=full_bin_count,
        state_indices=state_indices,
        batch_state_shapes=batch_state_shapes,
        weights_checksum=hashlib.sha256(weights).hexdigest(),
        graph_checksum=None,
    ), weights


def write_model_files(settings: ModelSettings, weights: bytes, graph: bytes | None = None) -> None:
    """Write `settings.directory` atomically, replacing any model in it."""
    fields = {
        "format_version": FORMAT_VERSION,
        **{name: getattr(settings, name) for name in FIELD_TYPES},
        "graph_checksum": settings.compute_graph_checksum(graph) if graph else None,
        "library_versions": {name: get_library_version(name) for name in ("dse-sb", "speechbrain", "torch")},
    }
    with update_directory(settings.directory) as staging_directory:
        (staging_directory / SETTINGS_NAME).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
        (staging_directory / WEIGHTS_NAME).write_bytes(weights)
        if graph:
            (staging_directory / GRAPH_NAME).write_bytes(graph)


def save_model_directory(directory: str | Path, denoiser: Denoiser, config: dict[str, Any]) -> None:
    """Write `denoiser` to `directory` atomically, replacing any model in it. `config` is as in `ModelSettings`."""
    write_model_files(*describe_model(Path(directory), denoiser, config))


def get_library_version(name: str) -> str | None:
    """Return the installed version of `name`, or None for a source checkout that is not installed."""
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def load_denoiser(source: str | Path = "live", trust_model_code: bool = False) -> Denoiser:
    """Load a model directory, or a shipped model, as a differentiable module in evaluation mode on the CPU.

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
    """Return the JSON `value` with each SPEC in it replaced by the instance or the callable that it describes."""
    if is_spec(value) or is_spec(value, "name"):
        if not is_spec(value) and not trust_model_code:
            raise create_trust_error(value["name"])
        function = import_class(value["class" if is_spec(value) else "name"], trust_model_code)
        if arguments := build_value(value["arguments"], trust_model_code):
            function = partial(function, *arguments) if isinstance(arguments, list) else partial(function, **arguments)
        return function() if is_spec(value) else function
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
    raise create_trust_error(class_path)


def create_trust_error(class_path: str) -> ModelError:
    """Return the error for a `class_path` that loads only with `trust_model_code`."""
    return ModelError(
        f"{class_path} is not a model class of dse_sb, and loading it runs its code. "
        "If you trust it, pass --trust-model-code (trust_model_code=True)"
    )
