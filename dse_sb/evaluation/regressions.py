"""The files that a system made worse."""

import math
from collections.abc import Sequence
from typing import Any

from dse_sb.evaluation.metrics import Metric
from dse_sb.evaluation.recordings import NOISY, FileScores

# One lost phrase is damage, however small a fraction of a long file it is.
MIN_DAMAGE_SECONDS = 0.6
# The severity of an output that has no score, as a silent one, where the input has. Other severities count tolerances.
UNSCORABLE_SEVERITY = 10


def find_regression(result: FileScores, system: str, metrics: Sequence[Metric]) -> dict[str, Any] | None:
    """Return how `system` made the file worse than the noisy input, or None if it did not."""
    findings: dict[str, float] = {}
    for metric in metrics:
        before, after = (result.scores[name].get(metric.name) for name in (NOISY, system))
        if not isinstance(before, float) or after is None or math.isinf(metric.tolerance):
            continue
        if isinstance(after, str):
            findings[after] = UNSCORABLE_SEVERITY
        elif (decline := before - after if metric.is_higher_better else after - before) > metric.tolerance:
            findings[f"{metric.name} {before:z.2f} to {after:z.2f}"] = decline / metric.tolerance
    spans = result.damage_spans.get(system, [])
    longest_seconds = max((stop - start for start, stop in spans), default=0)
    if longest_seconds >= MIN_DAMAGE_SECONDS and not any(reason.startswith("speech_loss") for reason in findings):
        findings[f"{longest_seconds:.1f} s of speech lost"] = 1
    if not findings:
        return None
    return {
        "file": result.name,
        "system": system,
        "severity": sum(findings.values()),
        "reasons": sorted(findings, key=findings.__getitem__, reverse=True),
        "damage_seconds": [list(span) for span in spans],
    }


def list_regressions(results: Sequence[FileScores], metrics: Sequence[Metric]) -> list[dict[str, Any]]:
    """Return `find_regression` of each file and system that has one, the most severe first."""
    entries = (find_regression(result, system, metrics) for result in results for system in list(result.scores)[1:])
    return sorted(filter(None, entries), key=lambda entry: -entry["severity"])
