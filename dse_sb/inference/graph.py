"""Conversion of a stateful torch function to an ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn

from dse_sb.errors import ModelError


class StatefulFunction(nn.Module):
    """`function(input, *state)` as a module whose state is an offset from `initial_state`, and so starts at zero."""

    def __init__(self, owner: nn.Module, function: Callable[..., Sequence[Tensor]], initial_state: Sequence[Tensor]):
        super().__init__()
        self.owner, self.function = owner, function
        self.offsets = [tensor.detach() if tensor.any() else None for tensor in initial_state]

    def forward(self, values: Tensor, state: list[Tensor]) -> tuple[Tensor, ...]:
        """Return `(output, *state)`."""
        output, *new_state = self.function(values, *self.add_offsets(state, 1))
        return output, *self.add_offsets(new_state, -1)

    def add_offsets(self, state: Sequence[Tensor], sign: int) -> list[Tensor]:
        """Return `state + sign * initial_state`."""
        pairs = zip(state, self.offsets, strict=True)
        return [tensor if offset is None else tensor + sign * offset for tensor, offset in pairs]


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


def export_graph(
    module: StatefulFunction,
    example: Tensor,
    state: Sequence[Tensor],
    name: str,
    unit: int,
    metadata: Mapping[str, str],
) -> bytes:
    """Return `module` as a serialized ONNX model that maps `name, state_0, ...` to `enhanced, next_state_0, ...`.

    Axis 1 of the first input and output has any length that is a multiple of `unit`.
    """
    state_names = [f"state_{index}" for index in range(len(state))]
    block_count = torch.export.Dim("block_count")
    try:
        with silence_exporter():
            program = torch.onnx.export(
                module.eval(),
                (example, [torch.zeros_like(tensor) for tensor in state]),
                input_names=[name, *state_names],
                output_names=["enhanced", *(f"next_{state_name}" for state_name in state_names)],
                dynamic_shapes=({1: block_count * unit if unit > 1 else block_count}, [{} for _ in state]),
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise ModelError(f"the model does not export to ONNX: {cause}") from error
    assert program is not None
    model = program.model
    onnxscript.optimizer.fold_constants(model)
    protect_small_constants(model.graph)
    program.optimize()
    # The optimizer merges only small constants, which leaves a spectral extractor's STFT in the graph twice.
    passes.DeduplicateHashedInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    remove_debug_metadata(model.graph)
    model.metadata_props.update(metadata)
    return ir.to_proto(model).SerializeToString()


def protect_small_constants(graph: ir.Graph) -> None:
    """Give shape `[1]` to the `c` of each `x + c`, since the optimizer deletes the sum for a scalar `c <= 1e-8`."""
    for node in list(graph):
        if node.op_type not in ("Add", "Sub") or not any(value and value.shape for value in node.inputs):
            continue
        for index, value in enumerate(node.inputs):
            tensor = ir.convenience.get_const_tensor(value) if value else None
            if tensor is not None and not tensor.shape and 0 < abs(tensor.numpy()) < 1e-6:
                constant = ir.node("Constant", [], {"value": ir.tensor(tensor.numpy().reshape(1))})
                graph.insert_before(node, constant)
                node.replace_input_with(index, constant.outputs[0])


def remove_debug_metadata(graph: ir.Graph) -> None:
    """Remove the exporter's stack traces, which hold paths of the exporting machine."""
    graph.metadata_props.clear()
    for node in graph.all_nodes():
        for item in (node, *node.inputs, *node.outputs):
            if item is not None:
                item.metadata_props.clear()
