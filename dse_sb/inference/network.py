"""The part of a model that a back end computes, and the choice of the back end.

A network's values are complex64 frames, `[batch, n, at most bin_count]`, for a spectral model, whose missing bins are
zero. For any other model they are float32 samples, `[batch, n * block_samples]`, and it computes `process_blocks`.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from dse_sb.inference.graph_network import Backend, GraphNetwork
from dse_sb.inference.model_settings import GRAPH_NAME, ModelSettings, has_external_class
from dse_sb.inference.onnxruntime_backend import OnnxRuntimeBackend
from dse_sb.inference.openvino_backend import OpenVinoBackend
from dse_sb.installation import require_full_package

# By the package that each needs, in order of preference.
BACKENDS: dict[str, type[Backend]] = {"onnxruntime": OnnxRuntimeBackend, "openvino": OpenVinoBackend}


class Runner(Protocol):
    """A network with the state of one channel."""

    def __call__(self, values: np.ndarray, /) -> np.ndarray:
        """Map the next `values`, a batch of 1, to a new array of the same shape and type."""

    def get_state_value(self, index: int) -> float:
        """Return the one element of the model's state tensor `index`."""

    def set_state_value(self, index: int, value: float) -> None:
        """Overwrite the one element of the model's state tensor `index`."""


class Network(Protocol):
    """A model on a back end. Each call runs on one thread, and calls with different runners run concurrently."""

    def create_runner(self) -> Runner:
        """Return a runner with the initial state."""

    def run_batch(self, runners: Sequence[Any], values: np.ndarray) -> np.ndarray:
        """Give each row of `values` to its runner in one call. Several need `batch_state_shapes` in the settings."""


def find_backend() -> type[Backend] | None:
    """Return the preferred back end for ONNX graphs that is installed, or None."""
    return next((backend for package, backend in BACKENDS.items() if find_spec(package)), None)


def load_network(settings: ModelSettings, device: str, trust_model_code: bool) -> Network:
    """Load the directory's ONNX graph if it has one and a back end can run it, and otherwise its torch module."""
    is_trusted = trust_model_code or not has_external_class(settings.config)
    if settings.graph_checksum and is_trusted and device == "cpu" and (backend := find_backend()):
        return GraphNetwork(backend, settings.read_graph(), settings.input_bin_count, settings.batch_state_shapes)
    cause = f"has no {GRAPH_NAME}" if is_trusted else "names outside classes, without --trust-model-code"
    with require_full_package(f"{settings.directory}, which {cause}," if device == "cpu" else f"device {device!r}"):
        from dse_sb.inference.model_directory import load_denoiser
        from dse_sb.inference.torch_network import TorchNetwork

    return TorchNetwork(load_denoiser(settings.directory, trust_model_code), settings.input_bin_count, device)
