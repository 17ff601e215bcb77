"""Reads the headers of many files, and applies the limit on the share of unusable ones."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from tqdm import tqdm

from dse_sb.audio.headers import Header, read_header
from dse_sb.errors import CorpusError

MAX_BAD_FILE_SHARE, TOLERATED_BAD_FILE_COUNT = 0.2, 4
CHUNK_FILE_COUNT, PROBE_FILE_COUNT, CACHED_HEADER_SECONDS, MAX_THREAD_COUNT = 64, 16, 150e-6, 8


def choose_thread_count(paths: list[str]) -> int:
    """Time a sample of `paths`. Threads overlap waits for storage and decoders, but slow down reads from the cache."""
    probes = paths[:: len(paths) // PROBE_FILE_COUNT + 1]
    start_time = time.perf_counter()
    for path in probes:
        read_header(path)
    return MAX_THREAD_COUNT if time.perf_counter() - start_time > CACHED_HEADER_SECONDS * len(probes) else 1


def read_headers(paths: list[str]) -> pd.DataFrame:
    """Return one row per path with the fields of `Header`."""
    headers: list[Header] = []
    executor = ThreadPoolExecutor(choose_thread_count(paths) if len(paths) > CHUNK_FILE_COUNT else 1)
    try:
        with tqdm(total=len(paths), desc="Reading headers", unit="file", leave=False, disable=None) as progress:
            chunks = (paths[i : i + CHUNK_FILE_COUNT] for i in range(0, len(paths), CHUNK_FILE_COUNT))
            for chunk_headers in executor.map(lambda chunk: list(map(read_header, chunk)), chunks):
                headers += chunk_headers
                progress.update(len(chunk_headers))
    finally:
        executor.shutdown(cancel_futures=True)
    return pd.DataFrame(headers, columns=Header._fields)


def check_bad_files(source: object, errors: dict[str, str], file_count: int) -> None:
    """Raise if `errors`, a reason for each skipped path, covers too many of the `file_count` files of `source`."""
    if len(errors) == file_count or len(errors) > max(TOLERATED_BAD_FILE_COUNT, MAX_BAD_FILE_SHARE * file_count):
        examples = "".join(f"\n  {path}: {error}" for path, error in itertools.islice(errors.items(), 10))
        raise CorpusError(
            f"{source}: {len(errors)} of {file_count} files are unusable, over the limit of {MAX_BAD_FILE_SHARE:.0%}; "
            f"repair or remove them. They include:{examples}"
        )
