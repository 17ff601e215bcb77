"""One tick of many streams, which share their FFT and network calls."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dse_sb.errors import AudioError, SettingError
from dse_sb.inference.spectral_filter import SpectralFilter
from dse_sb.inference.stream import Stream

# The activations of a larger call leave the processor's cache, which costs more than the call saves.
MAX_BATCH_FRAME_COUNT = 32


class Job(NamedTuple):
    """A stream whose input `rows` have completed the STFT frames `frames`, and the index of its result."""

    result_index: int
    stream: Stream
    stage: SpectralFilter
    rows: np.ndarray
    frames: np.ndarray


def process_frames(streams: Sequence[Stream], frames: Sequence[Any]) -> list[Any]:
    """Implement `Enhancer.process_frames`."""
    if len(streams) != len(frames):
        raise SettingError(f"expected one frame per stream, not {len(frames)} frames for {len(streams)} streams")
    if len(set(streams)) < len(streams):
        raise SettingError("streams holds the same stream twice: pass its frames in separate calls, or join them")
    results: list[Any] = [None] * len(streams)
    groups: dict[tuple[Any, ...], list[Job]] = defaultdict(list)
    for index, (stream, frame) in enumerate(zip(streams, frames, strict=True)):
        if frame is None:
            continue
        try:
            rows = stream.accept_input(frame, "process_frame")
        except AudioError as error:
            results[index] = error
            continue
        if (stage := stream.pipeline.batch_filter) is None or rows.shape[1] > stream.slice_samples:
            results[index] = stream.finish_frame(stream.enhance_rows(rows), rows)
            continue
        stft_frames = stage.analyzer.split_frames(rows)
        groups[stream.pipeline.network, stft_frames.shape].append(Job(index, stream, stage, rows, stft_frames))
    for jobs in groups.values():
        batch_count = max(math.ceil(len(jobs) * jobs[0].frames.shape[1] / MAX_BATCH_FRAME_COUNT), 1)
        batch_size = math.ceil(len(jobs) / batch_count)
        for start in range(0, len(jobs), batch_size):
            batch = jobs[start : start + batch_size]
            for (index, stream, stage, rows, _), enhanced in zip(batch, enhance_jobs(batch)[:, None], strict=True):
                results[index] = stream.finish_frame(stage.synthesizer.add_frames(enhanced), rows)
    return results


def enhance_jobs(jobs: Sequence[Job]) -> np.ndarray:
    """Return the enhanced STFT frames, `[jobs, frames, 2 * hop]`, of `jobs`, which have one network and one shape."""
    stage, frames = jobs[0].stage, np.concatenate([job.frames for job in jobs])
    if not frames.size:
        return frames
    noisy = stage.analyzer.transform_frames(frames)
    runners = [job.stream.pipeline.runners[0] for job in jobs]
    enhanced = jobs[0].stream.pipeline.network.run_batch(runners, noisy[..., : stage.bin_count])
    return stage.synthesizer.invert_spectrum(stage.complete_spectrum(enhanced, noisy))
