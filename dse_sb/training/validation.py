"""Scores of the validation mixtures. The worker processes import this module, so it does not import torch."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

import numpy as np

from dse_sb.evaluation import metrics
from dse_sb.evaluation.parallel import MAX_PROCESS_COUNT
from dse_sb.evaluation.quality import is_pesq_installed
from dse_sb.processes import initialize_worker

logger = logging.getLogger(__name__)

# With fewer processes, their start-up time exceeds the gain.
MIN_PROCESS_COUNT, PAIRS_PER_PROCESS = 3, 4


def select_metric(valid_metric: str) -> str:
    """Return `valid_metric`, or "si_sdr" if it is "pesq" and that package is not installed."""
    if valid_metric == "pesq" and not is_pesq_installed():
        logger.warning("pesq is not installed, so SI-SDR selects the best checkpoint.")
        return "si_sdr"
    return valid_metric


def score_pair(metric: str, sample_rate: int, pair: tuple[np.ndarray, np.ndarray]) -> float:
    """Return `metric` for `(clean, enhanced)`, or NaN if the metric cannot score them."""
    if not np.isfinite(pair[1]).all():
        return math.nan
    try:
        return getattr(metrics, f"compute_{metric}")(*pair, sample_rate)
    except metrics.UnscorableError:
        return math.nan


def score_pairs(
    metric: str, sample_rate: int, pairs: Sequence[tuple[np.ndarray, np.ndarray]], core_count: int
) -> Iterator[float]:
    """Yield `score_pair` for each pair, from up to `core_count` processes if the metric is slow."""
    score = partial(score_pair, metric, sample_rate)
    process_count = min(core_count, len(pairs) // PAIRS_PER_PROCESS, MAX_PROCESS_COUNT)
    if metric == "si_sdr" or process_count < MIN_PROCESS_COUNT:
        yield from map(score, pairs)
        return
    executor = ProcessPoolExecutor(process_count, initializer=initialize_worker)
    try:
        yield from executor.map(score, pairs)
    finally:
        executor.shutdown(cancel_futures=True)


def compute_finite_mean(values: Sequence[float]) -> float | None:
    """Return the mean of the finite `values`, or None if there is none."""
    finite_values = [value for value in values if math.isfinite(value)]
    return fmean(finite_values) if finite_values else None


def compute_selection_score(values: dict[str, list[float]], metric: str) -> tuple[float, ...] | None:
    """Return the tuple that orders checkpoints, or None for a model without any finite validation loss.

    The number of scored utterances comes first, so that a model gains nothing by making one unscorable. SI-SDR
    decides where `metric` scores no utterance.
    """
    loss = compute_finite_mean(values["loss"])
    if loss is None:
        return None
    score: list[float] = []
    for name in (metric, "si_sdr"):
        score += [sum(map(math.isfinite, values[name])), compute_finite_mean(values[name]) or 0.0]
    return (*score, -loss)
