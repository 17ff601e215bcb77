"""One tick of many streams, which share their FFT and network calls."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from dse_sb.errors import AudioError, SettingError
from dse_sb.inference.graph_network import MAX_BATCH_SIZE
from dse_sb.inference.network import Network, Runner
from dse_sb.inference.samples import convert_from_float
from dse_sb.inference.spectral_filter import SpectralFilter
from dse_sb.inference.stream import Stream

# A stream whose frame is this many hops long fills a network call alone.
MAX_BATCHED_HOP_COUNT = 8


class Job(NamedTuple):
    """A stream whose input `rows` have completed the STFT `frames`, which are enhanced into `outputs` one by one."""

    result_index: int
    stream: Stream
    stage: SpectralFilter
    runner: Runner
    rows: np.ndarray
    frames: np.ndarray
    outputs: list[np.ndarray]


def process_frames(streams: Sequence[Stream], frames: Sequence[Any]) -> list[Any]:
    """Implement `Enhancer.process_frames`."""
    if len(streams) != len(frames):
        raise SettingError(f"expected one frame per stream, not {len(frames)} frames for {len(streams)} streams")
    if len(set(streams)) < len(streams):
        raise SettingError("streams holds the same stream twice: pass its frames in separate calls, or join them")
    results: list[Any] = [None] * len(streams)
    groups: dict[tuple[Network, int], list[Job]] = defaultdict(list)
    for index, (stream, frame) in enumerate(zip(streams, frames, strict=True)):
        if frame is None:
            continue
        try:
            rows = stream.accept_input(frame, "process_frame")
        except AudioError as error:
            results[index] = error
            continue
        pipeline = stream.pipeline
        if (stage := pipeline.batch_filter) and rows.shape[1] < MAX_BATCHED_HOP_COUNT * stage.analyzer.hop_samples:
            job = Job(index, stream, stage, pipeline.runners[0], rows, stage.analyzer.split_frames(rows), [])
            groups[pipeline.network, stage.analyzer.hop_samples].append(job)
        else:
            results[index] = stream.convert_output(stream.queue_output(stream.enhance_rows(rows), rows))
    for (network, _), jobs in groups.items():
        # Frames of 20 ms complete one or two hops of 16 ms. A call takes one hop of each stream, whatever its phase.
        pending_jobs, frame_index = jobs, 0
        while pending_jobs := [job for job in pending_jobs if job.frames.shape[1] > frame_index]:
            for batch in batched(pending_jobs, MAX_BATCH_SIZE, strict=False):
                enhance_frame(network, batch, frame_index)
            frame_index += 1
        write_results(jobs, results)
    return results


def write_results(jobs: Sequence[Job], results: list[Any]) -> None:
    """Store each job's output frame in `results`. Frames of one length and sample type are converted together."""
    groups: dict[tuple[int, np.dtype], list[tuple[int, Stream, np.ndarray]]] = defaultdict(list)
    for index, stream, _, _, rows, _, outputs in jobs:
        enhanced = outputs[0] if len(outputs) == 1 else np.concatenate(outputs, 1) if outputs else rows[:, :0]
        groups[rows.shape[1], stream.last_array.dtype].append((index, stream, stream.queue_output(enhanced, rows)))
    for (_, dtype), items in groups.items():
        converted = convert_from_float(np.concatenate([rows for _, _, rows in items]), dtype)
        for (index, stream, _), rows in zip(items, converted[:, None], strict=True):
            results[index] = stream.convert_output(rows)


def enhance_frame(network: Network, jobs: Sequence[Job], frame_index: int) -> None:
    """Enhance STFT frame `frame_index` of each of `jobs`, which have one hop, and append its samples to `outputs`."""
    stage = jobs[0].stage
    noisy = stage.analyzer.transform_frames(np.concatenate([job.frames[:, frame_index] for job in jobs])[:, None])
    enhanced = network.run_batch([job.runner for job in jobs], noisy[..., : stage.bin_count])
    frames = stage.synthesizer.invert_spectrum(stage.complete_spectrum(enhanced, noisy))
    for job, frame in zip(jobs, frames[:, None], strict=True):
        job.outputs.append(job.stage.synthesizer.add_frames(frame))
