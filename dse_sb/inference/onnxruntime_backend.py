"""The ONNX Runtime back end."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import numpy as np

from dse_sb.inference.graph_network import Buffers


class OnnxRuntimeBackend:
    """Single-threaded sessions of the serialized `graph`, each created at its first use."""

    def __init__(self, graph: bytes) -> None:
        self.graph = graph
        self.sessions: dict[bool, Any] = {}

    def get_session(self, is_batch: bool, row_counts: Iterable[int] = ()) -> Any:
        """Return the session for batches, or that for one stream whose state has `row_counts` on axis 1."""
        # onnxruntime uploads usage events unless this is set before its import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        if is_batch not in self.sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            # Planning for buffer reuse costs a live call 3 % and gains nothing for tensors this small.
            options.enable_mem_reuse = False
            # With the batch size fixed, the nodes that compute shapes become constants.
            for count in () if is_batch else {1, *row_counts}:
                options.add_free_dimension_override_by_name(f"{count}*batch_size" if count > 1 else "batch_size", count)
            self.sessions[is_batch] = onnxruntime.InferenceSession(self.graph, options, ["CPUExecutionProvider"])
        return self.sessions[is_batch]

    def get_state_shapes(self) -> list[list[int]]:
        """Return the shapes of all inputs but the first, for a graph without a batch axis."""
        return [value.shape for value in self.get_session(False).get_inputs()[1:]]

    def round_batch_size(self, batch_size: int) -> int:
        """Return `batch_size`, since one session runs all batch sizes equally fast."""
        return batch_size

    def create_sibling(self) -> Self:
        """Return this back end, since a session serves concurrent calls."""
        return self

    def bind_buffers(self, inputs: Buffers, outputs: Buffers) -> Callable[[], object]:
        """Return a function that computes `outputs` from `inputs` in place. The caller keeps both alive."""
        session = self.get_session(
            len(inputs.values) > 1, [tensor.shape[1] for tensor in inputs.tensors if tensor.ndim > 1]
        )
        binding = session.io_binding()
        for bind, values, buffers in (
            (binding.bind_input, session.get_inputs(), inputs),
            (binding.bind_output, session.get_outputs(), outputs),
        ):
            for value, array in zip(values, [buffers.values, *buffers.tensors], strict=True):
                bind(value.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        return partial(session.run_with_iobinding, binding)
