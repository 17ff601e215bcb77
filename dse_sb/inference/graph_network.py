"""A network that is an ONNX graph, on any back end. Needs no torch."""

import math
import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from queue import SimpleQueue
from typing import Any, Protocol, Self

import numpy as np

# The most streams, and the most frames of one stream, per call. Larger calls are no faster, and leave the cache.
MAX_BATCH_SIZE, SLICE_FRAME_COUNT = 32, 64
# The batch size and frame count of the calls that one live stream makes, and that many make together.
STREAM_CALL_SHAPES, BATCH_CALL_SHAPES = ((1, 1), (1, 2)), ((4, 1), (16, 1))
# Buffers are kept for this many shapes per thread, unless they are as large as an offline model's window.
CACHED_SHAPE_COUNT, MAX_CACHED_VALUE_COUNT = 48, 2**17


class Buffers:
    """A graph's inputs or outputs: `values`, and the state `tensors`, which are parts of the vector `state`."""

    def __init__(self, shape: Sequence[int], state_shapes: Sequence[Sequence[int]]) -> None:
        bounds = list(accumulate(map(math.prod, state_shapes), initial=0))
        self.values, self.state = np.zeros(shape, np.float32), np.zeros(bounds[-1], np.float32)
        parts = zip(pairwise(bounds), state_shapes, strict=True)
        self.tensors = [self.state[start:stop].reshape(tensor_shape) for (start, stop), tensor_shape in parts]


class Backend(Protocol):
    """Runs a graph that maps `(values, *state)` to `(values, *state)`, all float32, on the calling thread."""

    def __init__(self, graph: bytes) -> None: ...

    def get_state_shapes(self) -> list[list[int]]:
        """Return the shapes of all inputs but the first, for a graph without a batch axis."""

    def round_batch_size(self, batch_size: int) -> int:
        """Return the size of the call for `batch_size` streams. It pads them, or leaves some for another call."""

    def create_sibling(self) -> Self:
        """Return a back end of the same graph that can run at the same time as this one."""

    def bind_buffers(self, inputs: Buffers, outputs: Buffers) -> Callable[[], object]:
        """Return a function that computes `outputs` from `inputs` in place. The caller keeps both alive."""


class GraphCall:
    """The bound input and output buffers for values of one `shape`, which saves converting each tensor per call."""

    def __init__(
        self, backend: Backend, bin_count: int | None, state_shapes: list[list[int]], shape: tuple[int, ...]
    ) -> None:
        batch_size, graph_shape = shape[0], (*shape[:2], 2, bin_count) if bin_count else shape
        if batch_size > 1:
            state_shapes = [[first, batch_size * second, *rest] for first, second, *rest in state_shapes]
        self.inputs, self.outputs = Buffers(graph_shape, state_shapes), Buffers(graph_shape, state_shapes)
        self.run_graph = backend.bind_buffers(self.inputs, self.outputs)
        self.flat_tensors = [tensor.reshape(-1) for tensor in self.inputs.tensors]
        # For each runner, its part of each output tensor.
        self.next_parts = list(zip(*(tensor.reshape(batch_size, -1) for tensor in self.outputs.tensors), strict=True))
        if bin_count:
            self.input_parts, self.output_parts = (
                tuple(np.moveaxis(buffers.values[..., : shape[2]], 2, 0)) for buffers in (self.inputs, self.outputs)
            )

    def __call__(self, runners: Sequence[GraphRunner], values: np.ndarray) -> np.ndarray:
        """Run the graph on `values` and the state of `runners`, update that, and return a new array."""
        if len(runners) == 1:
            self.inputs.state[...] = runners[0].state
            output = self.transform_values(values)
            runners[0].state[...] = self.outputs.state
            return output
        for tensor, parts in zip(
            self.flat_tensors, zip(*(runner.parts for runner in runners), strict=True), strict=True
        ):
            np.concatenate(parts, out=tensor)
        output = self.transform_values(values)
        for runner, parts in zip(runners, self.next_parts, strict=bool(self.next_parts)):
            np.concatenate(parts, out=runner.state)
        return output

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Run the graph on `values`, and return a new array."""
        if values.ndim == 2:
            self.inputs.values[...] = values
            self.run_graph()
            return self.outputs.values.copy()
        real, imaginary = self.input_parts
        real[...], imaginary[...] = values.real, values.imag
        self.run_graph()
        enhanced = np.empty(values.shape, np.complex64)
        enhanced.real, enhanced.imag = self.output_parts
        return enhanced


class GraphNetwork:
    """The serialized `graph` on `backend_type`. Its runners hold only their state, and share buffers.

    Args:
        backend_type: The class of the back end.
        graph: The ONNX model, whose initial state is zero.
        bin_count: Bins per frame of a spectral model, or None for a graph of `process_blocks`.
        batch_state_shapes: As in `ModelSettings`. None for a graph without a batch axis.
    """

    def __init__(
        self,
        backend_type: type[Backend],
        graph: bytes,
        bin_count: int | None = None,
        batch_state_shapes: list[list[int]] | None = None,
    ) -> None:
        self.arguments, self.bin_count = (backend_type, graph, bin_count, batch_state_shapes), bin_count
        self.backend = backend_type(graph)
        self.state_shapes = self.backend.get_state_shapes() if batch_state_shapes is None else batch_state_shapes
        self.state_offsets = list(accumulate(map(math.prod, self.state_shapes), initial=0))
        # A thread borrows a cache of calls. The tokens limit their number to that of the cores.
        self.idle_caches = [self.create_cache(self.backend)]
        self.tokens: SimpleQueue[None] = SimpleQueue()
        for _ in range(os.process_cpu_count() or 1):
            self.tokens.put(None)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return GraphNetwork, self.arguments

    def create_cache(self, backend: Backend) -> Any:
        """Return a cached function from the shape of the values to a `GraphCall` on `backend`."""
        return lru_cache(CACHED_SHAPE_COUNT)(partial(GraphCall, backend, self.bin_count, self.state_shapes))

    def create_runner(self) -> GraphRunner:
        """Return a runner with the initial state."""
        return GraphRunner(self)

    def run_batch(self, runners: Sequence[GraphRunner], values: np.ndarray) -> np.ndarray:
        """Give each row of `values` to its runner, in one call if the back end has that batch size."""
        if (count := len(runners)) > 1 and (size := self.backend.round_batch_size(count)) != count:
            if size < count:
                parts = (slice(size), slice(size, None))
                return np.concatenate([self.run_batch(runners[part], values[part]) for part in parts])
            padded = np.concatenate([values, np.zeros((size - count, *values.shape[1:]), values.dtype)])
            return self.run_batch([*runners, *[self.create_runner()] * (size - count)], padded)[:count]
        self.tokens.get()
        try:
            try:
                get_call = self.idle_caches.pop()
            except IndexError:
                get_call = self.create_cache(self.backend.create_sibling())
            call = (get_call if values.size <= MAX_CACHED_VALUE_COUNT else get_call.__wrapped__)(values.shape)
            output = call(runners, values)
            self.idle_caches.append(get_call)
            return output
        finally:
            self.tokens.put(None)


class GraphRunner:
    """The state of one channel, as one vector. `parts` are its tensors, flattened."""

    def __init__(self, network: GraphNetwork) -> None:
        self.network, self.state = network, np.zeros(network.state_offsets[-1], np.float32)
        self.parts = [self.state[start:stop] for start, stop in pairwise(network.state_offsets)]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map the next `values`, a batch of 1, to a new array of the same shape and type."""
        return self.network.run_batch((self,), values)

    def get_state_value(self, index: int) -> float:
        """Return the one element of the model's state tensor `index`."""
        return self.parts[index].item()

    def set_state_value(self, index: int, value: float) -> None:
        """Overwrite the one element of the model's state tensor `index`."""
        self.parts[index][...] = value
