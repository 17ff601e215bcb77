import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import harness
from benchmarks.__main__ import find_areas

ROOT_DIRECTORY = Path(__file__).parents[2]


def test_row_has_the_speed_up_and_the_share_of_the_limit():
    case = harness.Case("a|b", print, "peer", print, "FFT", print)
    measurements = (harness.Measurement(*values) for values in ((0.5, 3e6), (2.0, 0), (0.4, 0)))
    row = harness.format_row("area", 10, case, *measurements)
    assert row == r"| area | a\|b | 10x | 500 ms | 3 MB | peer | 2.00 s | 0 MB | 4.00 | 80% FFT |"


def test_repetitions_alternate_and_the_best_time_counts(monkeypatch):
    calls, durations = [], {"ours": iter([0.5, 0.2, 0.15]), "baseline": iter([0.9, 0.25, 0.6])}

    def time_call(function):
        calls.append(name := function())
        return next(durations[name])

    monkeypatch.setattr(harness, "time_call", time_call)
    measurements = harness.measure_case(harness.Case("case", lambda: "ours", "peer", lambda: "baseline"))
    assert calls == ["ours", "baseline"] * 3
    assert [measurement.seconds for measurement in measurements] == [0.15, 0.25]


def test_peak_memory_is_that_of_the_allocation():
    # A new process, whose allocator has no freed memory to reuse.
    script = """import numpy; from benchmarks.harness import measure_first_call
arrays = []
print(measure_first_call(lambda: arrays.append(numpy.ones(10**8, numpy.uint8))).peak_bytes)"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT_DIRECTORY)
    assert int(output) == pytest.approx(1e8, rel=0.1)


def test_command_prints_a_row_for_each_matching_case():
    assert {"augmentation", "enhancement", "epoch", "features", "startup"} <= set(find_areas())
    command = [sys.executable, "-m", "benchmarks", "features", "--scales", "1", "--match", "one tensor"]
    rows = subprocess.check_output(command, cwd=ROOT_DIRECTORY, text=True).splitlines()[2:]
    assert len(rows) == 4
    assert all(np.isfinite(float(row.split("|")[9])) for row in rows)
