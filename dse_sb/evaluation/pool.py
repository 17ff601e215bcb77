"""The one scoring pool, for evaluation and for the validation stage.

Threads load and enhance the recordings and run the networks, so torch and each model are loaded once. Processes run
the other metrics, because `pesq` holds the interpreter lock and has global state.
"""

import math
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from dse_sb.errors import AudioError, DseError
from dse_sb.evaluation.metrics import Metric, MetricSpec, select_metrics
from dse_sb.evaluation.recordings import CLEAN, ENHANCED, NOISY, FileScores, RecordingLoader, RecordingVersions
from dse_sb.evaluation.scoring import AlignedVersions, score_recording
from dse_sb.evaluation.waveforms import WaveformStore
from dse_sb.processes import count_local_cores, initialize_worker

# ProcessPoolExecutor accepts no more on Windows.
MAX_PROCESS_COUNT = 61
# Validation starts processes in each epoch. With fewer, their start-up time exceeds the gain.
MIN_VALIDATION_PROCESS_COUNT, UTTERANCES_PER_PROCESS = 3, 4


@contextmanager
def open_executors(metrics: Sequence[Metric], core_count: int, process_count: int) -> Iterator[dict[str, Executor]]:
    """Yield the executors that `metrics` name. If `process_count` is 1, a thread takes the place of the processes."""
    executors: dict[str, Executor] = dict.fromkeys(("serial", "process"), ThreadPoolExecutor(1))
    with ExitStack() as stack:
        if process_count > 1:
            if "forkserver" in multiprocessing.get_all_start_methods():
                # NumPy is then imported once, not once per process.
                multiprocessing.set_forkserver_preload(["__main__", __name__])
            executors["process"] = ProcessPoolExecutor(
                min(process_count, MAX_PROCESS_COUNT), initializer=initialize_worker
            )
        if any(metric.analysis.executor == "torch" for metric in metrics):
            import torch

            # Each thread's setting also becomes the default of later threads.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            executors["torch"] = ThreadPoolExecutor(core_count, initializer=torch.set_num_threads, initargs=(1,))
        is_complete = False
        try:
            yield executors
            is_complete = True
        finally:
            for executor in executors.values():
                if isinstance(executor, ProcessPoolExecutor) and not is_complete:
                    executor.terminate_workers()
                executor.shutdown(wait=is_complete, cancel_futures=True)


def score_recordings(
    load_recording: RecordingLoader,
    recording_count: int,
    metrics: Sequence[Metric],
    *,
    systems: Sequence[str] | None = None,
    remove_delays: bool = False,
    scratch_directory: Path | None = None,
    core_count: int | None = None,
    process_count: int | None = None,
    show_progress: bool = True,
) -> list[FileScores | AudioError]:
    """Return, for each index below `recording_count`, the scores of that recording or the error of loading it.

    Args:
        load_recording: At most one more recording than `core_count` is loaded at a time.
        recording_count: The number of recordings.
        metrics: The metrics, which must be available.
        systems: The roles to score (default: all but the clean reference).
        remove_delays: Whether each system is aligned with the reference. Delays are reported either way.
        scratch_directory: Holds long waveforms while they are scored.
        core_count: The number of threads that run networks (default: this process's cores).
        process_count: The number of processes for the other metrics (default: `core_count`).
        show_progress: Whether a terminal gets a progress bar.
    """
    from tqdm import tqdm

    core_count = core_count or count_local_cores()

    def score_index(index: int) -> FileScores | AudioError:
        with WaveformStore(scratch_directory) as store:
            try:
                recording = load_recording(index, store)
            except AudioError as error:
                # A traceback or a cause would keep the audio alive.
                return AudioError(str(error))
            try:
                versions = AlignedVersions(recording, store, remove_delays)
                return score_recording(versions, metrics, executors, systems or recording.systems)
            except BrokenExecutor as error:
                raise DseError(f"a scoring process was terminated while {recording.name} was in progress") from error

    loaders = ThreadPoolExecutor(core_count + 1)
    with open_executors(metrics, core_count, process_count or core_count) as executors:
        try:
            results = loaders.map(score_index, range(recording_count))
            is_hidden = None if show_progress else True
            return list(tqdm(results, "Scoring", recording_count, unit="file", leave=False, disable=is_hidden))
        finally:
            loaders.shutdown(wait=False, cancel_futures=True)


def score_waveforms(
    metrics: Sequence[MetricSpec],
    clean: Sequence[np.ndarray],
    noisy: Sequence[np.ndarray],
    enhanced: Sequence[np.ndarray],
    sample_rate: int,
    transcripts: Sequence[str | None] | None = None,
    core_count: int | None = None,
) -> dict[str, list[float]]:
    """Return by metric name the score of each of the `enhanced` waveforms, `[time]`, or NaN where it has none."""
    selected, core_count = select_metrics(metrics), core_count or count_local_cores()
    process_count = min(core_count, len(enhanced) // UTTERANCES_PER_PROCESS)
    if process_count < MIN_VALIDATION_PROCESS_COUNT or all(metric.name == "si_sdr" for metric in selected):
        process_count = 1

    def load_recording(index: int, _: WaveformStore) -> RecordingVersions:
        arrays = {CLEAN: clean[index], NOISY: noisy[index], ENHANCED: enhanced[index]}
        recording = RecordingVersions.from_arrays(f"utterance {index}", arrays, sample_rate)
        recording.transcript = transcripts[index] if transcripts else None
        return recording

    results = score_recordings(
        load_recording,
        len(enhanced),
        [metric for metric in selected if not metric.get_unavailable_reason()],
        systems=[ENHANCED],
        core_count=core_count,
        process_count=process_count,
        show_progress=False,
    )
    rows = [result.scores[ENHANCED] if isinstance(result, FileScores) else {} for result in results]
    return {
        metric.name: [score if isinstance(score := row.get(metric.name), float) else math.nan for row in rows]
        for metric in selected
    }
