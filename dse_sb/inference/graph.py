"""Conversion of a stateful torch function to an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn

from dse_sb.errors import ModelError
from dse_sb.inference.graph_passes import optimize_model
from dse_sb.inference.model_directory import TIMING_FIELDS
from dse_sb.inference.torch_network import TorchNetwork

EXAMPLE_BATCH_SIZE, EXAMPLE_BLOCK_COUNT = 3, 5


class StatefulFunction(nn.Module):
    """The function of `network` as a module whose state is an offset from the initial state, and so starts at zero."""

    def __init__(self, network: TorchNetwork) -> None:
        super().__init__()
        self.denoiser, self.function = network.denoiser, network.function
        self.offsets = [tensor.detach() if tensor.any() else None for tensor in network.create_state(1)]

    def forward(self, values: Tensor, state: list[Tensor]) -> tuple[Tensor, ...]:
        """Return `(output, *state)`."""
        output, *new_state = self.function(values, *self.add_offsets(state, 1))
        # The exporter would give an input that is also an output the output's name.
        new_state = [tensor.clone() if any(tensor is old for old in state) else tensor for tensor in new_state]
        return output, *self.add_offsets(new_state, -1)

    def add_offsets(self, state: Sequence[Tensor], sign: int) -> list[Tensor]:
        """Return `state + sign * initial_state`. Axis 1 of each tensor may hold several streams."""
        tensors = list(state)
        for index, offset in enumerate(self.offsets):
            if offset is not None and offset.ndim < 2:
                tensors[index] = tensors[index] + sign * offset
            elif offset is not None:
                streams = tensors[index].unflatten(1, (-1, offset.shape[1]))
                tensors[index] = (streams + sign * offset[:, None]).flatten(1, 2)
        return tensors


@contextmanager
def silence_exporter() -> Iterator[None]:
    """Hide the exporter's warnings, which concern its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def scale_dimension(dimension: Any, factor: int) -> Any:
    """Return `factor` times a `torch.export.Dim`. The exporter treats a product with 1 as another dimension."""
    return factor * dimension if factor > 1 else dimension


def export_graph(network: TorchNetwork, has_batch_axis: bool = False) -> bytes:
    """Return `network` as a serialized ONNX model that maps `spectrum, state_0, ...` to `enhanced, next_state_0, ...`.

    The first input is `waveform` for a network that is not spectral. Its axis 1 holds any number of blocks. If
    `has_batch_axis`, its axis 0 and axis 1 of each state tensor hold any number of streams.
    """
    denoiser, batch_size = network.denoiser, EXAMPLE_BATCH_SIZE if has_batch_axis else 1
    name, unit = ("spectrum", 1) if network.bin_count else ("waveform", denoiser.block_samples)
    example = torch.zeros(
        batch_size, EXAMPLE_BLOCK_COUNT * unit, *((2, network.bin_count) if network.bin_count else ())
    )
    state = [torch.zeros_like(tensor) for tensor in network.create_state(batch_size)]
    state_names = [f"state_{index}" for index in range(len(state))]
    input_axes = {1: scale_dimension(torch.export.Dim("block_count"), unit)}
    state_axes: list[dict[int, Any]] = [{} for _ in state]
    if has_batch_axis:
        input_axes[0] = torch.export.Dim("batch_size")
        state_axes = [{1: scale_dimension(input_axes[0], tensor.shape[1] // batch_size)} for tensor in state]
    try:
        with silence_exporter():
            program = torch.onnx.export(
                StatefulFunction(network).eval(),
                (example, state),
                input_names=[name, *state_names],
                output_names=["enhanced", *(f"next_{state_name}" for state_name in state_names)],
                dynamic_shapes=(input_axes, state_axes),
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise ModelError(f"the model does not export to ONNX: {cause}") from error
    assert program is not None
    model = program.model
    optimize_model(model)
    model.metadata_props.update({key: str(getattr(denoiser, key)) for key in TIMING_FIELDS})
    return ir.to_proto(model).SerializeToString()
