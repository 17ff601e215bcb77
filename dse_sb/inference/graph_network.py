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
MAX_BATCH_SIZE, SLICE_FRAME_COUNT = 16, 64
# The batch size and frame count of the calls that one live stream makes, and that many make together.
STREAM_CALL_SHAPES, BATCH_CALL_SHAPES = ((1, 1), (1, 2)), ((4, 1), (MAX_BATCH_SIZE, 1))
# Buffers are kept for this many shapes per thread, unless they are as large as an offline model's window.
CACHED_SHAPE_COUNT, MAX_CACHED_VALUE_COUNT = 48, 2**17


class Backend(Protocol):
    """Runs a graph that maps `(values, *state)` to `(values, *state)`, all float32, on the calling thread."""

    def __init__(self, graph: bytes) -> None: ...

    def get_state_shapes(self) -> list[list[int]]:
        """Return the shapes of all inputs but the first, for a graph without a batch axis."""

    def round_batch_size(self, batch_size: int) -> int:
        """Return the size to which a batch of `batch_size` should be padded."""

    def create_sibling(self) -> Self:
        """Return a back end of the same graph that can run at the same time as this one."""

    def bind_arrays(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], object]:
        """Return a function that computes `outputs` from `inputs` in place. The caller keeps both alive."""


class GraphCall:
    """The bound input and output buffers for values of one `shape`, which saves converting each tensor per call."""

    def __init__(
        self, backend: Backend, bin_count: int | None, state_shapes: list[list[int]], shape: tuple[int, ...]
    ) -> None:
        batch_size = shape[0]
        bounds = list(accumulate((batch_size * math.prod(item) for item in state_shapes), initial=0))
        self.input, self.output = np.zeros((2, *shape[:2], *((2, bin_count) if bin_count else ())), np.float32)
        self.state, self.next_state = np.zeros((2, bounds[-1]), np.float32)
        # Each state tensor, with one row per runner.
        self.tensors, self.next_tensors = (
            [flat[start:stop].reshape(batch_size, -1) for start, stop in pairwise(bounds)]
            for flat in (self.state, self.next_state)
        )
        self.next_rows = (
            [[self.next_state]]
            if batch_size == 1
            else [[tensor[index] for tensor in self.next_tensors] for index in range(batch_size)]
        )
        shapes = state_shapes if batch_size == 1 else [[item[0], -1, *item[2:]] for item in state_shapes]
        self.run_graph = backend.bind_arrays(
            [self.input, *map(np.reshape, self.tensors, shapes, strict=True)],
            [self.output, *map(np.reshape, self.next_tensors, shapes, strict=True)],
        )
        if bin_count:
            self.input_parts, self.output_parts = (
                (array[:, :, 0, : shape[2]], array[:, :, 1, : shape[2]]) for array in (self.input, self.output)
            )

    def load_state(self, runners: Sequence[GraphRunner]) -> None:
        """Copy the state of `runners` to the graph's inputs."""
        if len(runners) == 1:
            self.state[...] = runners[0].state
            return
        for tensor, parts in zip(self.tensors, zip(*(runner.tensors for runner in runners), strict=True), strict=True):
            np.concatenate(parts, out=tensor)

    def store_state(self, runners: Sequence[GraphRunner]) -> None:
        """Copy the graph's outputs to the state of `runners`."""
        for runner, parts in zip(runners, self.next_rows, strict=True):
            if parts:
                np.concatenate(parts, out=runner.state)

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Run the graph on `values` and `state`, and return a new array."""
        if values.ndim == 2:
            self.input[...] = values
            self.run_graph()
            return self.output.copy()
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
        """Give each row of `values` to its runner, in one call."""
        if len(runners) > 1 and (padding_count := self.backend.round_batch_size(len(runners)) - len(runners)):
            padded = np.concatenate([values, np.zeros((padding_count, *values.shape[1:]), values.dtype)])
            return self.run_batch([*runners, *[self.create_runner()] * padding_count], padded)[: len(runners)]
        self.tokens.get()
        try:
            try:
                get_call = self.idle_caches.pop()
            except IndexError:
                get_call = self.create_cache(self.backend.create_sibling())
            call = (get_call if values.size <= MAX_CACHED_VALUE_COUNT else get_call.__wrapped__)(values.shape)
            call.load_state(runners)
            output = call.transform_values(values)
            call.store_state(runners)
            self.idle_caches.append(get_call)
            return output
        finally:
            self.tokens.put(None)


class GraphRunner:
    """The state of one channel, as one vector. `tensors` are its parts, each `[1, size]`."""

    def __init__(self, network: GraphNetwork) -> None:
        self.network, self.state = network, np.zeros(network.state_offsets[-1], np.float32)
        self.tensors = [self.state[None, start:stop] for start, stop in pairwise(network.state_offsets)]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map the next `values`, a batch of 1, to a new array of the same shape and type."""
        return self.network.run_batch((self,), values)

    def get_state_value(self, index: int) -> float:
        """Return the one element of the model's state tensor `index`."""
        return self.tensors[index].item()

    def set_state_value(self, index: int, value: float) -> None:
        """Overwrite the one element of the model's state tensor `index`."""
        self.tensors[index][...] = value
