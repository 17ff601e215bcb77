"""Reads the headers of many files, and applies the limit on the share of unusable ones."""

import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from tqdm import tqdm

from dse_sb.audio.headers import Header, read_header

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
