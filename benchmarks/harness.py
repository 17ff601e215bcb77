"""Times a case beside its baseline, and measures the peak memory of both."""

import argparse
import contextlib
import gc
import importlib
import multiprocessing
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

# A first call may include imports and compilation, so it stands alone only if it takes SINGLE_CALL_SECONDS.
# Otherwise it is repeated for REPEAT_SECONDS.
SINGLE_CALL_SECONDS, REPEAT_SECONDS, MAX_REPEAT_COUNT = 4.0, 0.3, 50
MEMORY_INTERVAL_SECONDS, CHILD_INTERVAL_SECONDS = 0.005, 0.1
TABLE_HEADER = """| Area | Case | Input | Time | Peak memory | Baseline | Its time | Its memory | Speed-up | Note |
|---|---|--:|--:|--:|---|--:|--:|--:|---|"""


@dataclass(frozen=True)
class Context:
    """The inputs of an area. `work_directory` is empty, and `scale` is 1 for the small input and 10 for the large."""

    speech_directory: Path
    noise_directory: Path
    work_directory: Path
    scale: int


@dataclass(frozen=True)
class Case:
    """`run` and `run_baseline` do the same job, and can be called repeatedly.

    `limit_note` explains a low ratio. If there is a `run_limit`, it makes only the library calls that `run` cannot
    avoid, `limit_note` names them, and the table states their share of the time of `run`.
    """

    name: str
    run: Callable[[], object]
    baseline_name: str
    run_baseline: Callable[[], object]
    limit_note: str | None = None
    run_limit: Callable[[], object] | None = None


@dataclass(frozen=True)
class Measurement:
    """The best wall-clock time of a function, and the peak growth in resident memory during its first call."""

    seconds: float
    peak_bytes: int


def read_resident_bytes(processes: list[psutil.Process]) -> int:
    """Return the total resident memory of those `processes` that still run."""
    total_bytes = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total_bytes += process.memory_info().rss
    return total_bytes


def run_python(*arguments: object) -> str:
    """Run a Python process and return its output."""
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def time_call(function: Callable[[], object]) -> float:
    """Return the wall-clock seconds of one call."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_first_call(function: Callable[[], object]) -> Measurement:
    """Call `function` while a thread samples the resident memory of this process and its descendants."""
    gc.collect()
    root, is_finished = psutil.Process(), threading.Event()
    samples = [read_resident_bytes([root, *root.children(recursive=True)])]

    def sample_memory() -> None:
        children, listing_time = [], 0.0
        while not is_finished.wait(MEMORY_INTERVAL_SECONDS):
            if time.monotonic() > listing_time + CHILD_INTERVAL_SECONDS:
                children, listing_time = root.children(recursive=True), time.monotonic()
                # Between fork and exec, a child reports the memory of its parent.
                continue
            samples.append(read_resident_bytes([root, *children]))

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        seconds = time_call(function)
    finally:
        is_finished.set()
        sampler.join()
    return Measurement(seconds, max(*samples, read_resident_bytes([root])) - samples[0])


def measure_case(case: Case) -> list[Measurement]:
    """Return the measurements of the case, its baseline and its limit, if it has one. Their repetitions alternate."""
    functions = [function for function in (case.run, case.run_baseline, case.run_limit) if function]
    with contextlib.redirect_stdout(sys.stderr):
        first_calls = [measure_first_call(function) for function in functions]
        times = [[first_call.seconds] for first_call in first_calls]
        for _ in range(MAX_REPEAT_COUNT):
            for function, seconds in zip(functions, times, strict=True):
                if seconds[0] < SINGLE_CALL_SECONDS and sum(seconds[1:]) < REPEAT_SECONDS:
                    seconds.append(time_call(function))
    return [Measurement(min(seconds), first.peak_bytes) for seconds, first in zip(times, first_calls, strict=True)]


def format_row(
    area: str, scale: int, case: Case, ours: Measurement, baseline: Measurement, limit: Measurement | None = None
) -> str:
    """Return one row of the Markdown table under `TABLE_HEADER`."""

    def format_cells(measurement: Measurement) -> tuple[str, str]:
        seconds = measurement.seconds
        return (
            f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms",
            f"{measurement.peak_bytes / 1e6:.0f} MB",
        )

    cells: tuple[str, ...] = (
        area,
        case.name,
        f"{scale}x",
        *format_cells(ours),
        case.baseline_name,
        *format_cells(baseline),
    )
    note = f"{limit.seconds / ours.seconds:.0%} {case.limit_note}" if limit else case.limit_note or ""
    cells += (f"{baseline.seconds / ours.seconds:.2f}", note)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def run_area(area: str, arguments: argparse.Namespace) -> None:
    """Print one row for each selected case of `area` at each scale."""
    multiprocessing.set_start_method(None, force=True)  # The platform's default, which users get.
    module = importlib.import_module(f"benchmarks.{area}")
    directories = (arguments.speech_directory.absolute(), arguments.noise_directory.absolute())
    for scale in arguments.scales:
        with tempfile.TemporaryDirectory(prefix="dse-sb-benchmark-") as work_directory:
            for case in module.create_cases(Context(*directories, Path(work_directory), scale)):
                if arguments.match.lower() in case.name.lower():
                    print(format_row(area, scale, case, *measure_case(case)), flush=True)
