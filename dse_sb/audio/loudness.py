"""Loudness measurement by ITU-R BS.1770, and normalization with a true-peak limit, through FFmpeg's filters."""

import logging
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, tee
from pathlib import Path
from typing import Any

import av
import av.filter
import numpy as np

from dse_sb.audio.resampling import resample_blocks
from dse_sb.audio.spool import open_spool

logger = logging.getLogger(__name__)

ABSOLUTE_GATE_LUFS = -70
# Margins to the promised -1 dBTP: true-peak meters differ, and lossy codecs raise the peaks of speech by over 1 dB.
LOSSLESS_CEILING_DB, LOSSY_CEILING_DB = -1.5, -2.5
OVERSAMPLING_FACTOR = 4
TOLERANCE_LU, WARNING_LU = 0.1, 0.5
MAX_PASS_COUNT = 6
# The most gain that makes up for the loudness that the limiter removes.
MAX_MAKEUP_DB = 12


def apply_filter(blocks: Iterable[np.ndarray], sample_rate: int, layout: str, name: str, options: str) -> Iterator[Any]:
    """Yield the frames that FFmpeg's filter `name` makes of `blocks`, `[time, channels]`."""
    graph, time_base, frame_index = av.filter.Graph(), Fraction(1, sample_rate), 0
    graph.threads = 1
    source = graph.add_abuffer(sample_rate=sample_rate, format="dbl", layout=layout, time_base=time_base)
    graph.link_nodes(source, graph.add(name, options), graph.add("abuffersink")).configure()
    for block in chain((block for block in blocks if len(block)), [None]):
        frame = None
        if block is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block, np.float64).reshape(1, -1), "dbl", layout)
            frame.sample_rate, frame.time_base, frame.pts = sample_rate, time_base, frame_index
            frame_index += len(block)
        graph.push(frame)
        try:
            while True:
                yield graph.pull()
        except av.BlockingIOError, av.EOFError:
            continue


def measure_loudness(blocks: Iterable[np.ndarray], sample_rate: int, layout: str = "mono") -> float:
    """Return the integrated loudness of `blocks` in LUFS, or -inf for silence and for audio shorter than 0.4 s.

    A block is `[time]` or `[time, channels]`. `layout` is FFmpeg's name of the channel layout.
    """
    loudness_lufs = -math.inf
    for frame in apply_filter(blocks, sample_rate, layout, "ebur128", "metadata=1"):
        loudness_lufs = float(frame.metadata.get("lavfi.r128.I", loudness_lufs))
    return loudness_lufs if loudness_lufs > ABSOLUTE_GATE_LUFS else -math.inf


def append_true_peaks(blocks: Iterable[np.ndarray], sample_rate: int, channel_count: int) -> Iterator[np.ndarray]:
    """Yield `blocks` with one more channel: the peak of all channels from each sample up to the next."""
    blocks, copies = tee(blocks)
    samples, peaks = np.zeros((0, channel_count), np.float32), np.zeros(0, np.float32)
    for oversampled in resample_blocks(copies, sample_rate, OVERSAMPLING_FACTOR * sample_rate, channel_count):
        peaks = np.concatenate([peaks, np.maximum.reduce(np.abs(oversampled.T, order="C"))])
        frame_count = len(peaks) // OVERSAMPLING_FACTOR
        while len(samples) < frame_count:
            samples = np.concatenate([samples, next(blocks)], dtype=np.float32)
        phases = peaks[: frame_count * OVERSAMPLING_FACTOR].reshape(-1, OVERSAMPLING_FACTOR).T
        yield np.column_stack([samples[:frame_count], np.maximum.reduce(np.ascontiguousarray(phases))])
        samples, peaks = samples[frame_count:], peaks[phases.size :]


def limit_true_peaks(
    blocks: Iterable[np.ndarray], sample_rate: int, channel_count: int, ceiling: float
) -> Iterator[np.ndarray]:
    """Limit the output of `append_true_peaks` to the amplitude `ceiling`, and remove its last channel.

    The limiter gives all channels one gain, so that channel makes it react to peaks between the samples.
    """
    options = f"limit={ceiling}:attack=5:release=50:level=0:latency=1"
    for frame in apply_filter(blocks, sample_rate, f"{channel_count + 1} channels", "alimiter", options):
        yield frame.to_ndarray().reshape(-1, channel_count + 1)[:, :-1]


def normalize_loudness(
    blocks: Iterable[np.ndarray],
    sample_rate: int,
    layout: str,
    loudness_lufs: float,
    name: str | Path,
    spool_directory: Path | None = None,
    is_lossy: bool = False,
) -> Iterator[np.ndarray]:
    """Yield `blocks` with the constant gain that gives `loudness_lufs`, and with true peaks below -1 dBTP.

    All blocks first go to an anonymous file in `spool_directory`. Warnings refer to the audio as `name`. If
    `is_lossy`, the peaks leave room for a lossy codec.
    """
    ceiling = 10 ** ((LOSSY_CEILING_DB if is_lossy else LOSSLESS_CEILING_DB) / 20)
    channel_count, true_peak = av.AudioLayout(layout).nb_channels, 0.0

    def write_spool() -> Iterator[np.ndarray]:
        nonlocal true_peak
        for block in spool.record_blocks(append_true_peaks(blocks, sample_rate, channel_count)):
            true_peak = max(true_peak, float(block[:, -1].max(initial=0)))
            yield block[:, :-1]

    def needs_limiter(gain_db: float) -> bool:
        return true_peak * 10 ** (gain_db / 20) > ceiling

    def read_spool(gain_db: float) -> Iterator[np.ndarray]:
        scaled = (block * 10 ** (gain_db / 20) for block in spool.read_blocks())
        if needs_limiter(gain_db):
            return limit_true_peaks(scaled, sample_rate, channel_count, ceiling)
        return (block[:, :-1] for block in scaled)

    with open_spool(spool_directory, channel_count + 1) as spool:
        gain_db = loudness_lufs - measure_loudness(write_spool(), sample_rate, layout)
        if math.isinf(gain_db):
            logger.warning("%s: the level is unchanged: silence and audio under 0.4 s have no loudness", name)
            yield from read_spool(0)
            return
        # The limiter and the absolute gate make loudness a nonlinear function of gain, which the secant method solves.
        max_gain_db, slope, step_db, error_lu = gain_db + MAX_MAKEUP_DB, 1.0, 0.0, 0.0
        for _ in range(MAX_PASS_COUNT):
            gain_db, previous_error_lu = gain_db + step_db, error_lu
            error_lu = loudness_lufs - measure_loudness(read_spool(gain_db), sample_rate, layout)
            slope = max((previous_error_lu - error_lu) / step_db, 0.1) if step_db else slope
            step_db = min(error_lu / slope, max_gain_db - gain_db)
            if abs(error_lu) <= TOLERANCE_LU or not step_db:
                break
        if abs(error_lu) > WARNING_LU:
            logger.warning(
                "%s: the true-peak limit allows %.1f LUFS, not %g", name, loudness_lufs - error_lu, loudness_lufs
            )
        yield from read_spool(gain_db)
