"""The ONNX Runtime back end."""

import os
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from dse_sb.inference.graph_network import Buffers


class OnnxRuntimeBackend:
    """A single-threaded session of the serialized `graph`."""

    def __init__(self, graph: bytes) -> None:
        # onnxruntime uploads usage events unless this is set before its import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Planning for buffer reuse costs a live call 3 % and gains nothing for tensors this small.
        options.enable_mem_reuse = False
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def get_state_shapes(self) -> list[list[int]]:
        """Return the shapes of all inputs but the first, for a graph without a batch axis."""
        return [value.shape for value in self.session.get_inputs()[1:]]

    def round_batch_size(self, batch_size: int) -> int:
        """Return `batch_size`, since one session runs all shapes equally fast."""
        return batch_size

    def create_sibling(self) -> Self:
        """Return this back end, since a session serves concurrent calls."""
        return self

    def bind_buffers(self, inputs: Buffers, outputs: Buffers) -> Callable[[], object]:
        """Return a function that computes `outputs` from `inputs` in place. The caller keeps both alive."""
        binding = self.session.io_binding()
        for bind, values, buffers in (
            (binding.bind_input, self.session.get_inputs(), inputs),
            (binding.bind_output, self.session.get_outputs(), outputs),
        ):
            for value, array in zip(values, [buffers.values, *buffers.tensors], strict=True):
                bind(value.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        return partial(self.session.run_with_iobinding, binding)
