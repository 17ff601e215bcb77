"""Measures the files of a corpus, and finds those that are unusable or hold the same audio."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from dse_sb.audio.reading import DamagedAudioError, open_reader, read_audio, read_audio_end
from dse_sb.errors import AudioError

CHUNK_FILE_COUNT, MAX_PROCESS_COUNT = 64, 8
# In units of one WAV or FLAC file: a file that is decoded whole, and the work that repays starting processes.
DECODING_COST, MIN_PARALLEL_COST = 30, 10000
SIGNATURE_FRAME_COUNT = 128


class FileProperties(NamedTuple):
    """Files with the same audio have the same `signature`. `error` is the reason to skip the file, if there is one."""

    sample_rate: int = 0
    channel_count: int = 0
    frame_count: int = 0
    signature: str = ""
    error: str = ""


def compute_signature(path: str, frame_count: int, end_frames: np.ndarray) -> str | None:
    """Return a hash of the frames at the end of `path`, or if those are too uniform its middle, or else of all.

    Return None if every sample is zero.
    """
    digest, frames = hashlib.sha256(), end_frames
    if not is_distinctive(frames):
        frames = read_audio(path, frame_count // 2, frame_count // 2 + SIGNATURE_FRAME_COUNT)[0]
    if is_distinctive(frames):
        digest.update(frames)
    else:
        has_signal = False
        with open_reader(path) as (_, blocks):
            for block in blocks:
                digest.update(block.astype(np.float32))
                has_signal = has_signal or bool(block.any())
        if not has_signal:
            return None
    return f"{frame_count}:{digest.hexdigest()[:16]}"


def is_distinctive(frames: np.ndarray) -> bool:
    """Return whether `frames` vary too much for another recording to have them by chance."""
    return bool(np.count_nonzero(frames[1:] != frames[:-1]) >= len(frames) // 4 > 0)


def inspect_file(path: str) -> FileProperties:
    """Return the properties of `path`, or the reason why it is unusable."""
    try:
        path.encode()
        info, end_frames = read_audio_end(path, SIGNATURE_FRAME_COUNT)
        signature = compute_signature(path, info.frame_count, end_frames)
    except UnicodeEncodeError:
        return FileProperties(error="the path is not valid UTF-8; rename the file")
    except AudioError as error:
        cause = str(error).removeprefix(f"{path}: ")
        kind = "" if isinstance(error, DamagedAudioError) else "empty: " if " is empty " in cause else "unreadable: "
        return FileProperties(error=kind + cause)
    if signature is None:
        return FileProperties(error="silent: every sample is zero" if info.frame_count else "empty: no samples")
    return FileProperties(info.sample_rate, info.channel_count, info.frame_count, signature)


def inspect_chunk(paths: Sequence[str]) -> list[FileProperties]:
    """Return `inspect_file` of each of `paths`."""
    return list(map(inspect_file, paths))


def inspect_files(paths: list[str]) -> pd.DataFrame:
    """Return one row per path with the fields of `FileProperties`. A large corpus is read by several processes."""
    chunks = itertools.batched(paths, CHUNK_FILE_COUNT, strict=False)
    cost = sum(1 if path.lower().endswith((".wav", ".flac")) else DECODING_COST for path in paths)
    results: Iterable[list[FileProperties]] = map(inspect_chunk, chunks)
    if cost >= MIN_PARALLEL_COST:
        # Unlike `multiprocessing`, joblib does not run the caller's script again in each process.
        import joblib

        parallel = joblib.Parallel(min(joblib.cpu_count(), MAX_PROCESS_COUNT), return_as="generator")
        results = parallel(map(joblib.delayed(inspect_chunk), chunks))
    rows: list[FileProperties] = []
    with tqdm(total=len(paths), desc="Reading files", unit="file", leave=False, disable=None) as progress:
        for chunk_rows in results:
            rows += chunk_rows
            progress.update(len(chunk_rows))
    return pd.DataFrame(rows, columns=FileProperties._fields)
