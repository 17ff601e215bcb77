"""Stateful NumPy stages around a network's runners."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Semaphore
from typing import Protocol

import numpy as np

from dse_sb.inference.network import Runner
from dse_sb.inference.stft import Analyzer, Synthesizer

MAX_PENDING_CALL_COUNT = 4


class Stage(Protocol):
    """A filter whose outputs, concatenated, are aligned with its inputs and do not depend on how those were divided."""

    def __call__(self, items: np.ndarray, is_final: bool = False, /) -> np.ndarray:
        """Map `[channels, n, ...]` to what is complete so far, `[channels, m, ...]`, where `m` may be 0.

        `is_final` marks the last call, which also returns all that threads and windows still hold.
        """


class DelayLine:
    """A first-in, first-out buffer along axis 1, which initially holds `pending`."""

    def __init__(self, pending: np.ndarray | None = None) -> None:
        self.pending = pending

    def exchange_items(self, items: np.ndarray, count: int) -> np.ndarray:
        """Append `items`, then remove and return the oldest `count` items."""
        if self.pending is None and count == items.shape[1]:
            return items
        items = items.copy() if self.pending is None else np.concatenate((self.pending, items), 1)
        self.pending = items[:, count:] if count < items.shape[1] else None
        return items[:, :count]


class BlockModel:
    """Enhances one channel with a `runner` that takes multiples of `block_items`, and removes its `delay_items`."""

    def __init__(self, runner: Runner, block_items: int, delay_items: int) -> None:
        self.runner, self.block_items, self.remaining_delay = runner, block_items, delay_items
        self.buffer, self.buffered_items = DelayLine(), 0

    def __call__(self, items: np.ndarray, is_final: bool = False) -> np.ndarray:
        """`[1, n, ...]` -> `[1, m, ...]`."""
        if self.block_items > 1:
            block_count, self.buffered_items = divmod(self.buffered_items + items.shape[1], self.block_items)
            items = self.buffer.exchange_items(items, block_count * self.block_items)
        if not items.shape[1]:
            return items
        output = self.runner(items)
        if delay := self.remaining_delay:
            output, self.remaining_delay = output[:, delay:], max(delay - items.shape[1], 0)
        return output


class ResampledModel:
    """Enhances complex frames, of any sample rate, with a waveform stage whose hop is `hop_samples`.

    Synthesizing the frames at another size resamples them, with a fixed latency and with no fractional delay.
    """

    def __init__(self, model: Stage, channel_count: int, hop_samples: int) -> None:
        self.synthesizer, self.model = Synthesizer(hop_samples, hop_samples), model
        self.analyzer = Analyzer(channel_count, hop_samples, hop_samples)

    def __call__(self, spectrum: np.ndarray, is_final: bool = False) -> np.ndarray:
        """`[channels, n, bins]` -> `[channels, m, bins]`, where `bins` is at most `hop_samples`."""
        return self.analyzer(self.model(self.synthesizer(spectrum), is_final))[..., : spectrum.shape[2]]


def combine_channels(stages: Sequence[Stage], thread_count: int) -> Stage:
    """Return a stage that gives each channel to its own stage in `stages`, `thread_count` of them at a time."""

    def run_channels(items: np.ndarray, is_final: bool = False) -> np.ndarray:
        return np.concatenate([stage(row, is_final) for stage, row in zip(stages, items[:, None], strict=True)])

    if thread_count > 1:
        return ConcurrentChannels(stages, thread_count)
    return stages[0] if len(stages) == 1 else run_channels


class ConcurrentChannels:
    """Runs each channel's stage on a thread of its own, and returns the result of an earlier call.

    The caller thus decodes, transforms and encodes while the networks run.
    """

    def __init__(self, stages: Sequence[Stage], thread_count: int) -> None:
        # An executor's thread ends when the executor is garbage-collected.
        self.channels = [(ThreadPoolExecutor(1), stage) for stage in stages]
        self.semaphore = Semaphore(thread_count)
        self.calls: deque[list[Future[np.ndarray]]] = deque()

    def __call__(self, items: np.ndarray, is_final: bool = False) -> np.ndarray:
        """`[channels, n, ...]` -> `[channels, m, ...]`."""
        rows = zip(self.channels, items[:, None].copy(), strict=True)
        self.calls.append([executor.submit(self.run_stage, stage, row, is_final) for (executor, stage), row in rows])
        results = []
        while len(self.calls) > (0 if is_final else MAX_PENDING_CALL_COUNT):
            results.append(np.concatenate([future.result() for future in self.calls.popleft()]))
        return np.concatenate(results, 1) if results else items[:, :0]

    def run_stage(self, stage: Stage, row: np.ndarray, is_final: bool) -> np.ndarray:
        """Run `stage` as soon as fewer than `thread_count` others are running."""
        with self.semaphore:
            return stage(row, is_final)
