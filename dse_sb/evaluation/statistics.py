"""Means, paired differences and bootstrap confidence intervals: the content of `summary.json`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from dse_sb.evaluation.metrics import Metric
from dse_sb.evaluation.recordings import ENHANCED, NOISY, FileScores
from dse_sb.evaluation.regressions import list_regressions

CONFIDENCE_LEVEL, RESAMPLE_COUNT, INDICES_PER_CHUNK = 0.95, 2000, 1 << 18
# The conditions that have a key of their own in the summary, and a column in every `scores.csv`.
STANDARD_CONDITIONS = ("snr_db", "noise_type")


def resample_means(values: np.ndarray) -> np.ndarray:
    """Return the means `[series, RESAMPLE_COUNT]` of `values`, `[series, files]`, from one draw for all series."""
    generator, file_count = np.random.default_rng(0), values.shape[1]
    chunk_size = max(1, INDICES_PER_CHUNK // file_count)
    chunks = []
    for start in range(0, RESAMPLE_COUNT, chunk_size):
        indices = generator.integers(file_count, size=(min(chunk_size, RESAMPLE_COUNT - start), file_count))
        chunks.append([series[indices].mean(axis=1) for series in values])
    return np.concatenate(chunks, axis=1)


def compute_interval(resampled_values: np.ndarray) -> list[float]:
    """Return the `[low, high]` percentile interval of a statistic's `resampled_values`."""
    return np.quantile(resampled_values, [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]).tolist()


def get_common_scores(result: FileScores, metric: str) -> list[float] | None:
    """Return each system's `metric` for one file, or None unless all systems have one."""
    values = [score for scores in result.scores.values() if isinstance(score := scores.get(metric), float)]
    return values if len(values) == len(result.scores) else None


def summarize_group(results: Sequence[FileScores], metric_names: Sequence[str]) -> dict[str, Any]:
    """Return each system's means, and the paired differences between all systems, over `results`."""
    names = list(results[0].scores)
    pairs = list(combinations(range(len(names)), 2))
    systems: dict[str, dict[str, Any]] = {name: {} for name in names}
    differences: list[dict[str, Any]] = [{"system": names[second], "baseline": names[first]} for first, second in pairs]
    rows = {
        metric: [
            (result.weights.get(metric, 1), *row) for result in results if (row := get_common_scores(result, metric))
        ]
        for metric in metric_names
    }
    for metric in metric_names:
        if not rows[metric]:
            for entry in (*systems.values(), *differences):
                entry[metric] = {"mean": None, "interval": None}
            continue
        # Row 0 holds the weights, and the other rows the weighted scores.
        values = np.array(rows[metric], float).T.copy()
        values[1:] *= values[0]
        # Column 0 is the mean itself, so that one subtraction gives a difference and its resamples.
        means = np.column_stack([values.mean(axis=1), resample_means(values)])
        means = means[1:] / means[0]
        statistics = [*means, *(means[second] - means[first] for first, second in pairs)]
        for entry, statistic in zip((*systems.values(), *differences), statistics, strict=True):
            interval = compute_interval(statistic[1:]) if len(rows[metric]) > 1 else None
            entry[metric] = {"mean": float(statistic[0]), "interval": interval}
    return {
        "file_count": len(results),
        "scored_file_counts": {metric: len(rows[metric]) for metric in metric_names},
        "systems": systems,
        "differences": differences,
    }


def summarize_by_condition(results: Sequence[FileScores], condition: str, names: Sequence[str]) -> dict[str, Any]:
    """Return `summarize_group` of the metrics `names` for each known value of `condition`."""
    groups = defaultdict(list)
    for result in results:
        if (value := result.conditions.get(condition)) is not None:
            groups[value].append(result)
    return {key if isinstance(key, str) else f"{key:g}": summarize_group(groups[key], names) for key in sorted(groups)}


def list_conditions(results: Sequence[FileScores]) -> list[str]:
    """Return `STANDARD_CONDITIONS`, then the other conditions of `results`."""
    return list(dict.fromkeys([*STANDARD_CONDITIONS, *(key for result in results for key in result.conditions)]))


def list_unscored(results: Sequence[FileScores]) -> list[dict[str, Any]]:
    """Return one entry per file and reason, with the metrics and systems that it applies to."""
    entries = []
    for result in results:
        failures = defaultdict(list)
        for system, scores in result.scores.items():
            for metric, score in scores.items():
                if isinstance(score, str):
                    failures[score].append((system, metric))
        for reason, keys in failures.items():
            systems, metrics = (list(dict.fromkeys(column)) for column in zip(*keys, strict=True))
            entries.append({"file": result.name, "systems": systems, "metrics": metrics, "reason": reason})
    return entries


def summarize_results(
    results: Sequence[FileScores], metrics: Sequence[Metric], delays_removed: bool = False
) -> dict[str, Any]:
    """Return the summary of `results`, without those of `metrics` that are available but apply to no file."""
    not_computed = {metric.name: reason for metric in metrics if (reason := metric.get_unavailable_reason())}
    present = {name for result in results for scores in result.scores.values() for name in scores}
    metrics = [metric for metric in metrics if metric.name in present or metric.name in not_computed]
    names = [metric.name for metric in metrics]
    group = summarize_group(results, names)
    means = {system: {name: entry[name]["mean"] for name in names} for system, entry in group["systems"].items()}
    groups = {condition: summarize_by_condition(results, condition, names) for condition in list_conditions(results)}
    return {
        "file_count": len(results),
        NOISY: means.pop(NOISY),
        ENHANCED: means.get(ENHANCED, next(iter(means.values()), None)),
        "confidence_level": CONFIDENCE_LEVEL,
        "metrics": {
            metric.name: {key: getattr(metric, key) for key in ("label", "is_higher_better", "decimal_count")}
            for metric in metrics
        },
        "not_computed": not_computed,
        **group,
        **{f"by_{condition}": groups.pop(condition) for condition in STANDARD_CONDITIONS},
        "by_condition": groups,
        "regressions": list_regressions(results, metrics),
        "unscored": list_unscored(results),
        "delays_removed": delays_removed,
        "delays": [
            {"file": result.name, "system": system, "delay_ms": delay_ms}
            for result in results
            for system, delay_ms in result.delays_ms.items()
        ],
        "adjusted": [{"file": result.name, "reason": reason} for result in results for reason in result.adjustments],
    }
