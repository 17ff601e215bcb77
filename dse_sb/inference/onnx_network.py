"""A network on ONNX Runtime."""

import os
from typing import Any

import numpy as np

from dse_sb.inference.network import Runner


class OnnxNetwork:
    """A single-threaded session of the serialized `graph`, which any number of runners share."""

    def __init__(self, graph: bytes) -> None:
        # onnxruntime uploads usage events unless this is set before its import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Planning for buffer reuse costs a live call 3 % and gains nothing for tensors this small.
        options.enable_mem_reuse = False
        self.graph = graph
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.input_names = [value.name for value in self.session.get_inputs()]
        self.output_names = [value.name for value in self.session.get_outputs()]
        input_shape, *self.state_shapes = (value.shape for value in self.session.get_inputs())
        self.item_shape: tuple[int, ...] = tuple(input_shape[2:])

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return OnnxNetwork, (self.graph,)

    def create_runner(self) -> Runner:
        """Return a runner with the initial state."""
        return OnnxRunner(self)


class OnnxRunner:
    """Runs the session on bound buffers, which saves converting each state tensor twice per call.

    There are two sets of state buffers. A call reads one and writes the other, and the next call does the reverse.
    """

    def __init__(self, network: OnnxNetwork) -> None:
        self.network, self.run_session, self.parity = network, network.session.run_with_iobinding, 0
        self.states = [[np.zeros(shape, np.float32) for shape in network.state_shapes] for _ in range(2)]
        self.buffers = np.zeros((2, 1, 0, *network.item_shape), np.float32)
        # By input length and parity: the binding, and its input and output as views of `buffers`.
        self.bindings: dict[tuple[int, int], tuple[Any, np.ndarray, np.ndarray]] = {}

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map `[1, n, *item_shape]` to the same shape. The next call overwrites the result."""
        key = values.shape[1], self.parity
        binding, input_buffer, output_buffer = self.bindings.get(key) or self.bind_buffers(*key)
        input_buffer[...] = values
        self.run_session(binding)
        self.parity ^= 1
        return output_buffer

    def bind_buffers(self, length: int, parity: int) -> tuple[Any, np.ndarray, np.ndarray]:
        """Create and store the binding for inputs of `length` items."""
        network = self.network
        if length > self.buffers.shape[2]:
            self.buffers, self.bindings = np.zeros((2, 1, length, *network.item_shape), np.float32), {}
        input_buffer, output_buffer = self.buffers[:, :, :length]
        binding = network.session.io_binding()
        for bind, names, arrays in (
            (binding.bind_input, network.input_names, [input_buffer, *self.states[parity]]),
            (binding.bind_output, network.output_names, [output_buffer, *self.states[1 - parity]]),
        ):
            for name, array in zip(names, arrays, strict=True):
                bind(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        self.bindings[length, parity] = binding, input_buffer, output_buffer
        return self.bindings[length, parity]
