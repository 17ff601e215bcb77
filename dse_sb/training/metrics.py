"""Validation metrics by name."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dse_sb.errors import SettingError
from dse_sb.evaluation import metrics
from dse_sb.evaluation.quality import is_pesq_installed


class Metric(NamedTuple):
    """A score of a clean and an enhanced waveform."""

    name: str
    function: Callable[..., float]
    is_higher_better: bool = True

    def get_unavailable_reason(self) -> str | None:
        """Return why the metric cannot be computed."""
        return "pesq is not installed" if self.name == "pesq" and not is_pesq_installed() else None


METRICS = {name: Metric(name, getattr(metrics, f"compute_{name}")) for name in ("pesq", "stoi", "si_sdr")}


def resolve_metric(value: Any) -> Metric:
    """Return the metric for a name or a function."""
    if not callable(value) and value not in METRICS:
        raise SettingError(f"unknown metric {value!r}")
    return Metric(value.__name__, value) if callable(value) else METRICS[value]


def score_waveforms(selected: Any, clean: Any, noisy: Any, enhanced: Any, sample_rate: int, core_count: int) -> Any:
    """Return each metric's scores, NaN where there is none."""

    def score(metric: Metric, reference: np.ndarray, estimate: np.ndarray) -> float:
        try:
            return metric.function(reference, estimate, sample_rate) if np.isfinite(estimate).all() else math.nan
        except metrics.UnscorableError:
            return math.nan

    return {metric.name: [score(metric, *pair) for pair in zip(clean, enhanced, strict=True)] for metric in selected}
