"""The stage that runs an offline model in overlapping windows."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from dse_sb.inference.network import Runner

# Consecutive windows share this fraction of their length, so the model does 2 / 13 more work than in one pass.
OVERLAP_FRACTION = 2 / 15
# The cross-fade is this fraction of the overlap, in its middle. The rest is context, on either side of it.
FADE_FRACTION = 1 / 4
# A shorter input is zero-padded to this fraction of the overlap, since convolution and pooling need a minimum length.
MIN_LENGTH_FRACTION = 1 / 4


def count_window_blocks(window_seconds: float, block_seconds: float) -> tuple[int, int]:
    """Return the number of blocks in a window, and in the overlap of two."""
    overlap_blocks = math.ceil(round(OVERLAP_FRACTION * window_seconds / block_seconds, 6))
    return max(round(window_seconds / block_seconds), 2 * overlap_blocks), overlap_blocks


class WindowedModel:
    """Enhances each window of each channel from the initial state, and cross-fades the results.

    The windows start at fixed indices, so the result depends neither on the chunks nor on `thread_count`.

    Args:
        create_runner: Returns a runner with the initial state.
        block_items: The runner takes multiples of this many frames or samples.
        delay_items: Items by which the runner's output lags its input.
        window_blocks: Blocks per window.
        overlap_blocks: Blocks that consecutive windows share.
        thread_count: Number of windows that run at once.
    """

    def __init__(
        self,
        create_runner: Callable[[], Runner],
        block_items: int,
        delay_items: int,
        window_blocks: int,
        overlap_blocks: int,
        thread_count: int,
    ) -> None:
        self.create_runner, self.block_items, self.delay_items = create_runner, block_items, delay_items
        self.window_items, self.overlap_items = window_blocks * block_items, overlap_blocks * block_items
        self.thread_count, self.executor = thread_count, ThreadPoolExecutor(thread_count) if thread_count > 1 else None
        self.chunks: list[np.ndarray] = []
        self.buffered_items = 0
        # For each window that has started, the functions that return its channels' results.
        self.pending_windows: deque[list[Callable[[], np.ndarray]]] = deque()
        self.tail: np.ndarray | None = None

    def __call__(self, items: np.ndarray, is_final: bool = False) -> np.ndarray:
        """`[channels, n, ...]` -> `[channels, m, ...]`."""
        self.chunks.append(items.copy())
        self.buffered_items += items.shape[1]
        if self.buffered_items > self.window_items or is_final:
            buffered = np.concatenate(self.chunks, 1)
            # Only a window that has a successor starts here, so the last one is always longer than the overlap.
            while buffered.shape[1] > self.window_items:
                self.start_window(buffered[:, : self.window_items])
                buffered = buffered[:, self.window_items - self.overlap_items :]
            self.chunks, self.buffered_items = [buffered], buffered.shape[1]
            if is_final and self.buffered_items:
                self.start_window(buffered)
        max_pending_count = math.ceil(self.thread_count / len(items)) if self.executor and not is_final else 0
        outputs = [items[:, :0]]
        while len(self.pending_windows) > max_pending_count:
            outputs.append(self.join_window(np.concatenate([get_row() for get_row in self.pending_windows.popleft()])))
        if is_final and self.tail is not None:
            outputs.append(self.tail)
        return np.concatenate(outputs, 1)

    def start_window(self, window: np.ndarray) -> None:
        """Queue each channel of `window`."""
        jobs = [partial(self.enhance_row, row) for row in window[:, None]]
        self.pending_windows.append([self.executor.submit(job).result if self.executor else job for job in jobs])

    def enhance_row(self, row: np.ndarray) -> np.ndarray:
        """Enhance one channel of a window, `[1, n, ...]`."""
        stop = row.shape[1] + self.delay_items
        block_count = math.ceil(max(stop, MIN_LENGTH_FRACTION * self.overlap_items) / self.block_items)
        if padding_items := block_count * self.block_items - row.shape[1]:
            row = np.concatenate([row, np.zeros((1, padding_items, *row.shape[2:]), row.dtype)], 1)
        return self.create_runner()(row)[:, self.delay_items : stop]

    def join_window(self, enhanced: np.ndarray) -> np.ndarray:
        """Fade `enhanced` in over the previous window's tail, keep its own tail, and return the rest."""
        if self.tail is not None:
            positions = (np.arange(self.overlap_items, dtype=np.float32) + 0.5) / self.overlap_items - 0.5
            weights = np.sin(np.pi / 2 * np.clip(positions / FADE_FRACTION + 0.5, 0, 1)) ** 2
            head = enhanced[:, : self.overlap_items]
            head[...] = self.tail + weights.reshape(-1, *(1,) * (head.ndim - 2)) * (head - self.tail)
        self.tail = enhanced[:, -self.overlap_items :]
        return enhanced[:, : -self.overlap_items]
