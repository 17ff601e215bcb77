"""The OpenVINO back end, for Python versions that onnxruntime has no build for."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

from dse_sb.inference.graph_network import BATCH_CALL_SHAPES, SLICE_FRAME_COUNT, STREAM_CALL_SHAPES, Buffers
from dse_sb.inference.openvino_passes import pack_state, unroll_lstms

CONVERTER_MODULE = "openvino.tools.ovc"
# Without the precision hint, a processor with bfloat16 or float16 instructions would compute in those.
CONFIG = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
# A compilation for one shape takes as long as enhancing a minute, and runs up to twice as fast as one for any length.
FIXED_LEADING_SHAPES = (*STREAM_CALL_SHAPES, *BATCH_CALL_SHAPES, (1, SLICE_FRAME_COUNT))


@cache
def import_openvino() -> Any:
    """Import `openvino` without its model converter, which is optional and uploads a usage event on import."""
    modules: dict[str, Any] = sys.modules
    is_blocked = modules.setdefault(CONVERTER_MODULE, None) is None
    try:
        import openvino
    finally:
        if is_blocked:
            modules.pop(CONVERTER_MODULE, None)
    return openvino


class OpenVinoBackend:
    """Single-threaded compilations of the serialized `graph`, each made at its first use."""

    def __init__(self, graph: bytes) -> None:
        self.graph, self.core = graph, import_openvino().Core()
        self.model = self.core.read_model(graph)
        self.compiled_models: dict[tuple[int, ...], Any] = {}

    def get_state_shapes(self) -> list[list[int]]:
        """Return the shapes of all inputs but the first, for a graph without a batch axis."""
        return [list(value.shape) for value in self.model.inputs[1:]]

    def round_batch_size(self, batch_size: int) -> int:
        """Return the next batch size that has a compilation, or else the largest."""
        sizes = [size for size, _ in BATCH_CALL_SHAPES]
        return min((size for size in sizes if size >= batch_size), default=max(sizes))

    def create_sibling(self) -> Self:
        """Return a new back end, since a compiled model runs one call at a time."""
        return type(self)(self.graph)

    def bind_buffers(self, inputs: Buffers, outputs: Buffers) -> Callable[[], object]:
        """Return a function that computes `outputs` from `inputs` in place. The caller keeps both alive."""
        openvino, shape = import_openvino(), inputs.values.shape
        if shape[:2] not in FIXED_LEADING_SHAPES:
            shape = (shape[0], -1, *shape[2:])
        if shape not in self.compiled_models:
            model = self.model.clone()
            model.reshape(dict(enumerate([list(shape), *(list(tensor.shape) for tensor in inputs.tensors)])))
            unroll_lstms(openvino.opset13, model)
            self.compiled_models[shape] = self.core.compile_model(pack_state(openvino, model), "CPU", CONFIG)
        request = self.compiled_models[shape].create_infer_request()
        for bind, buffers in ((request.set_input_tensor, inputs), (request.set_output_tensor, outputs)):
            for index, array in enumerate([buffers.values, buffers.state] if buffers.tensors else [buffers.values]):
                bind(index, openvino.Tensor(array, shared_memory=True))
        return partial(request.infer, share_outputs=True)
