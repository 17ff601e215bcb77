"""Sample rate conversion."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr


def resample_audio(waveform: np.ndarray, source_rate: int, target_rate: int) -> np.ndarray:
    """Convert `waveform`, `[time]` or `[time, channels]`, from `source_rate` to `target_rate`."""
    return waveform if source_rate == target_rate else soxr.resample(waveform, source_rate, target_rate)


def resample_blocks(
    blocks: Iterable[np.ndarray], source_rate: int, target_rate: int, channel_count: int
) -> Iterator[np.ndarray]:
    """Convert consecutive `blocks`, `[time, channel_count]`, with the same result as for their concatenation."""
    if source_rate == target_rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(source_rate, target_rate, channel_count)
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block, np.float32))
    yield stream.resample_chunk(np.zeros((0, channel_count), np.float32), last=True)
