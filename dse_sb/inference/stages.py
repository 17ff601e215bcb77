"""Stateful NumPy stages around a network's runner.

A stage maps `[channels, n, ...]` to `[channels, m, ...]`. Its outputs, concatenated, are aligned with its inputs and
do not depend on how those were divided. It returns what is complete so far, so `m` may differ from `n` or be 0.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Semaphore

import numpy as np

from dse_sb.inference.network import Runner
from dse_sb.inference.stft import Analyzer, Synthesizer

Stage = Callable[[np.ndarray], np.ndarray]
MAX_PENDING_CALL_COUNT = 4


class DelayLine:
    """A first-in, first-out buffer along axis 1."""

    def __init__(self) -> None:
        self.pending: np.ndarray | None = None

    def exchange_items(self, items: np.ndarray, count: int) -> np.ndarray:
        """Append `items`, then remove and return the oldest `count` items."""
        if self.pending is not None:
            items, self.pending = np.concatenate([self.pending, items], 1), None
        if count == items.shape[1]:
            return items
        self.pending = items[:, count:].copy()
        return items[:, :count]


class WaveformModel:
    """Enhances one channel's samples with a runner of `process_blocks`, and removes its delay."""

    def __init__(self, runner: Runner, block_samples: int, delay_samples: int) -> None:
        self.runner, self.block_samples, self.remaining_delay = runner, block_samples, delay_samples
        self.buffer, self.buffered_samples = DelayLine(), 0

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """`[1, n]` -> `[1, m]`."""
        block_count, self.buffered_samples = divmod(self.buffered_samples + samples.shape[1], self.block_samples)
        blocks = self.buffer.exchange_items(samples.astype(np.float32, copy=False), block_count * self.block_samples)
        if not block_count:
            return blocks
        output = self.runner(blocks)[:, self.remaining_delay :].copy()
        self.remaining_delay = max(self.remaining_delay - blocks.shape[1], 0)
        return output


class SpectralModel:
    """Enhances one channel's complex frames with a runner that takes `bin_count` real and imaginary parts."""

    def __init__(self, runner: Runner, bin_count: int) -> None:
        self.runner, self.bin_count = runner, bin_count

    def __call__(self, spectrum: np.ndarray) -> np.ndarray:
        """`[1, n, bins]` -> `[1, n, bins]`, where `bins` is at most `bin_count`."""
        _, frame_count, bin_count = spectrum.shape
        if not frame_count:
            return spectrum
        if bin_count < self.bin_count:
            padded = np.zeros((1, frame_count, self.bin_count), np.complex64)
            padded[..., :bin_count] = spectrum
            return self(padded)[..., :bin_count]
        enhanced = np.empty(spectrum.shape, np.complex64)
        enhanced[..., None].view(np.float32).mT[...] = self.runner(spectrum[..., None].view(np.float32).mT)
        return enhanced


class ResampledModel:
    """Enhances one channel's complex frames, of any sample rate, with a waveform stage whose hop is `hop_samples`.

    Synthesizing the frames at another size resamples them, with a fixed latency and with no fractional delay.
    """

    def __init__(self, model: Stage, hop_samples: int) -> None:
        self.synthesize, self.model = Synthesizer(hop_samples, hop_samples), model
        self.analyze = Analyzer(1, hop_samples, hop_samples)

    def __call__(self, spectrum: np.ndarray) -> np.ndarray:
        """`[1, n, bins]` -> `[1, m, bins]`, where `bins` is at most `hop_samples`."""
        return self.analyze(self.model(self.synthesize(spectrum)))[..., : spectrum.shape[2]]


def combine_channels(stages: Sequence[Stage], thread_count: int) -> Stage:
    """Return a stage that gives each channel to its own stage in `stages`, `thread_count` of them at a time."""
    if thread_count > 1:
        return ConcurrentChannels(stages, thread_count)
    if len(stages) == 1:
        return stages[0]
    return lambda items: np.concatenate([stage(row) for stage, row in zip(stages, items[:, None], strict=True)])


class ConcurrentChannels:
    """Runs each channel's stage on a thread of its own, and returns the result of an earlier call.

    The caller thus decodes, transforms and encodes while the networks run. An empty input collects all results.
    """

    def __init__(self, stages: Sequence[Stage], thread_count: int) -> None:
        # An executor's thread ends when the executor is garbage-collected.
        self.channels = [(ThreadPoolExecutor(1), stage) for stage in stages]
        self.semaphore = Semaphore(thread_count)
        self.calls: deque[list[Future[np.ndarray]]] = deque()

    def __call__(self, items: np.ndarray) -> np.ndarray:
        """`[channels, n, ...]` -> `[channels, m, ...]`. The caller must not change `items` afterwards."""
        rows = zip(self.channels, items[:, None], strict=True)
        self.calls.append([executor.submit(self.run_stage, stage, row) for (executor, stage), row in rows])
        results = []
        while len(self.calls) > (MAX_PENDING_CALL_COUNT if items.size else 0):
            results.append(np.concatenate([future.result() for future in self.calls.popleft()]))
        return np.concatenate(results, 1) if results else items[:, :0]

    def run_stage(self, stage: Stage, row: np.ndarray) -> np.ndarray:
        """Run `stage` as soon as fewer than `thread_count` others are running."""
        with self.semaphore:
            return stage(row)
