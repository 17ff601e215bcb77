"""The part of a model that ONNX Runtime or torch computes, and the choice between the two."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from dse_sb.inference.model_settings import ModelSettings, has_external_class

# Maps consecutive float32 inputs, `[1, n, *item_shape]`, to outputs of the same shape, and keeps its state.
Runner = Callable[[np.ndarray], np.ndarray]


class Network(Protocol):
    """A spectral model alone, with items of `(2, bin_count)`, or else `process_blocks`, whose items are samples."""

    item_shape: tuple[int, ...]

    def create_runner(self) -> Runner:
        """Return a runner with the initial state. Each runs on one thread, and different ones run concurrently."""


def load_network(settings: ModelSettings, device: str, trust_model_code: bool) -> Network:
    """Load the directory's ONNX graph if it has one and onnxruntime can run it, and otherwise its torch module."""
    is_trusted = trust_model_code or not has_external_class(settings.config)
    if settings.graph_checksum and is_trusted and device == "cpu" and find_spec("onnxruntime"):
        from dse_sb.inference.onnx_network import OnnxNetwork

        return OnnxNetwork(settings.read_graph())
    from dse_sb.inference.model_directory import load_denoiser
    from dse_sb.inference.torch_network import TorchNetwork

    return TorchNetwork(load_denoiser(settings.directory, trust_model_code), settings.is_spectral, device)
