"""Scoring on all cores.

Threads load and enhance the recordings, so the model is loaded once. Processes score them, because `pesq` holds the
interpreter lock and has global state.
"""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

from dse_sb.errors import AudioError, DseError
from dse_sb.evaluation.quality import is_pesq_installed
from dse_sb.evaluation.scoring import FileScores, Recording, score_pesq, score_recording
from dse_sb.processes import initialize_worker

# ProcessPoolExecutor accepts no more on Windows.
MAX_PROCESS_COUNT = 61


def score_recordings(
    load_recording: Callable[[int], Recording], recording_count: int, max_loaded_count: int | None = None
) -> list[FileScores | AudioError]:
    """Return, for each index below `recording_count`, the scores of `load_recording(index)` or the error it raised.

    At most `max_loaded_count` recordings are in memory at a time (default: one more than there are cores).
    """
    from tqdm import tqdm

    if "forkserver" in multiprocessing.get_all_start_methods():
        # NumPy is then imported once, not once per process.
        multiprocessing.set_forkserver_preload(["__main__", __name__])
    process_count = min(os.process_cpu_count() or 1, MAX_PROCESS_COUNT)
    processes = ProcessPoolExecutor(process_count, initializer=initialize_worker)
    threads = ThreadPoolExecutor(min(process_count + 1, max_loaded_count or recording_count))
    has_pesq = is_pesq_installed()

    def score_index(index: int) -> FileScores | AudioError:
        try:
            recording = load_recording(index)
        except AudioError as error:
            return error.with_traceback(None)
        try:
            pesq_futures = {
                system: processes.submit(score_pesq, recording.clean, waveform, recording.sample_rate)
                for system, waveform in recording.signals.items()
                if has_pesq and recording.clean is not None
            }
            result = processes.submit(score_recording, recording).result()
            for system, future in pesq_futures.items():
                result.scores[system]["pesq"] = future.result()
        except BrokenExecutor as error:
            raise DseError(f"a scoring process was terminated while {recording.name} was in progress") from error
        return result

    try:
        results = threads.map(score_index, range(recording_count))
        return list(tqdm(results, "Scoring", recording_count, unit="file", leave=False, disable=None))
    except KeyboardInterrupt:
        processes.terminate_workers()
        raise
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        processes.shutdown(cancel_futures=True)
