"""Means, paired differences and bootstrap confidence intervals: the content of `summary.json`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from dse_sb.evaluation.quality import NOT_INSTALLED_REASON
from dse_sb.evaluation.scoring import ENHANCED, METRICS, NOISY, FileScores

CONFIDENCE_LEVEL, RESAMPLE_COUNT, INDICES_PER_CHUNK = 0.95, 2000, 1 << 18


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


def summarize_group(results: Sequence[FileScores]) -> dict[str, Any]:
    """Return each system's means, and the paired differences between all systems, over `results`."""
    names = list(results[0].scores)
    pairs = list(combinations(range(len(names)), 2))
    systems: dict[str, dict[str, Any]] = {name: {} for name in names}
    differences: list[dict[str, Any]] = [{"system": names[second], "baseline": names[first]} for first, second in pairs]
    scored_file_counts = {}
    for metric in METRICS:
        rows = [row for result in results if (row := get_common_scores(result, metric))]
        scored_file_counts[metric] = len(rows)
        if not rows:
            for entry in (*systems.values(), *differences):
                entry[metric] = {"mean": None, "interval": None}
            continue
        values = np.array(rows).T.copy()
        # Column 0 is the mean itself, so that one subtraction gives a difference and its resamples.
        means = np.column_stack([values.mean(axis=1), resample_means(values)])
        statistics = [*means, *(means[second] - means[first] for first, second in pairs)]
        for entry, statistic in zip((*systems.values(), *differences), statistics, strict=True):
            interval = compute_interval(statistic[1:]) if len(rows) > 1 else None
            entry[metric] = {"mean": float(statistic[0]), "interval": interval}
    return {
        "file_count": len(results),
        "scored_file_counts": scored_file_counts,
        "systems": systems,
        "differences": differences,
    }


def summarize_by_condition(results: Sequence[FileScores], attribute: str) -> dict[str, Any]:
    """Return `summarize_group` for each known value of `attribute`, "snr_db" or "noise_type"."""
    groups = defaultdict(list)
    for result in results:
        if (value := getattr(result, attribute)) is not None:
            groups[value].append(result)
    return {key if isinstance(key, str) else f"{key:g}": summarize_group(groups[key]) for key in sorted(groups)}


def list_unscored(results: Sequence[FileScores]) -> list[dict[str, Any]]:
    """Return one entry per file and reason, with the metrics and systems that it applies to."""
    entries = []
    for result in results:
        failures = defaultdict(list)
        for system, scores in result.scores.items():
            for metric in METRICS:
                if isinstance(reason := scores.get(metric), str):
                    failures[reason].append((system, metric))
        for reason, keys in failures.items():
            systems, metrics = (list(dict.fromkeys(column)) for column in zip(*keys, strict=True))
            entries.append({"file": result.name, "systems": systems, "metrics": metrics, "reason": reason})
    return entries


def summarize_problems(results: Sequence[FileScores]) -> dict[str, Any]:
    """Return the summary's `file_count`, `unscored` and `delays`, which need no reference."""
    delays = [
        {"file": result.name, "system": system, "delay_ms": delay_ms}
        for result in results
        for system, delay_ms in result.delays_ms.items()
    ]
    return {"file_count": len(results), "unscored": list_unscored(results), "delays": delays}


def summarize_results(results: Sequence[FileScores]) -> dict[str, Any]:
    """Return the summary of `results`. `ENHANCED` holds the means of the first system after `NOISY`."""
    group = summarize_group(results)
    means = [{metric: entry[metric]["mean"] for metric in METRICS} for entry in group["systems"].values()]
    return {
        "file_count": len(results),
        **dict(zip((NOISY, ENHANCED), means, strict=False)),
        "confidence_level": CONFIDENCE_LEVEL,
        "not_computed": {} if "pesq" in results[0].scores[NOISY] else {"pesq": NOT_INSTALLED_REASON},
        **group,
        "by_snr_db": summarize_by_condition(results, "snr_db"),
        "by_noise_type": summarize_by_condition(results, "noise_type"),
        **summarize_problems(results),
    }
