"""The summary as rows of text, for the terminal and the report, and the scores as a CSV file."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from dse_sb.evaluation.scoring import METRICS, FileScores
from dse_sb.files import write_atomically

METRIC_LABELS = {
    "pesq": "PESQ",
    "stoi": "STOI",
    "estoi": "ESTOI",
    "si_sdr": "SI-SDR (dB)",
    "noise_reduction": "Noise reduction (dB)",
    "speech_distortion": "Speech distortion (dB)",
}
DECIMAL_COUNTS = {"pesq": 3, "stoi": 3, "estoi": 3}
FORMULA_PREFIXES = ("=", "+", "-", "@")
PRINTED_PROBLEM_COUNT = 10


def format_score(value: float | str | None, metric: str, sign: str = "") -> str:
    """Return `value` at the precision of `metric`, or "n/a" if it is no number."""
    return f"{value:{sign}z.{DECIMAL_COUNTS.get(metric, 2)}f}" if isinstance(value, float) else "n/a"


def format_rows(group: dict[str, Any]) -> Iterator[tuple[str, dict[str, tuple[str, str]]]]:
    """Yield a label and `{metric: (mean, interval)}` for each system of `group`, then for each difference."""
    entries = [(name, entry, "") for name, entry in group["systems"].items()]
    entries += [(f"{entry['system']} - {entry['baseline']}", entry, "+") for entry in group["differences"]]
    for label, entry, sign in entries:
        cells = {}
        for metric in METRICS:
            bounds = ", ".join(format_score(bound, metric, sign) for bound in entry[metric]["interval"] or ())
            cells[metric] = format_score(entry[metric]["mean"], metric, sign), bounds and f"[{bounds}]"
        yield label, cells


def describe_problems(summary: dict[str, Any]) -> dict[str, list[str]]:
    """Return a heading and lines for each kind of problem that `summary` records."""
    problems = defaultdict(list)
    for metric, reason in summary.get("not_computed", {}).items():
        problems["Not computed"].append(f"{METRIC_LABELS[metric]}: {reason}")
    for key, heading in (("skipped", "Skipped files"), ("adjusted", "Files adjusted before scoring")):
        for entry in summary.get(key, ()):
            problems[heading].append(f"{entry['file']}: {entry['reason']}")
    for entry in summary["unscored"]:
        line = f"{entry['file']}: {', '.join(entry['metrics'])} of {', '.join(entry['systems'])}: {entry['reason']}"
        problems["Unscored files, left out of that metric's mean for all systems"].append(line)
    delays = defaultdict(list)
    for entry in summary["delays"]:
        delays[entry["system"]].append(entry)
    for system, entries in delays.items():
        heading = (
            f"{system} is delayed against its reference in {len(entries)} of {summary['file_count']} files, by a "
            f"median of {median(entry['delay_ms'] for entry in entries):g} ms; the scores include this delay"
        )
        problems[heading] = [f"{entry['file']}: {entry['delay_ms']:g} ms" for entry in entries]
    return problems


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `rows` as lines of left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def format_summary(summary: dict[str, Any]) -> str:
    """Return the means, intervals and problems in `summary`, as `evaluate_mixtures` returns it, for a terminal."""
    lines = [f"Files: {summary['file_count']}"]
    if "systems" in summary:
        lines[0] += f". Means with {summary['confidence_level']:.0%} confidence intervals."
        rows = list(format_rows(summary))
        for metrics in (METRICS[:4], METRICS[4:]):
            table = [[label, *(" ".join(cells[metric]) for metric in metrics)] for label, cells in rows]
            lines += align_columns([["", *(METRIC_LABELS[metric] for metric in metrics)], *table])
    for heading, problems in describe_problems(summary).items():
        lines += [f"{heading}:", *(f"  {problem}" for problem in problems[:PRINTED_PROBLEM_COUNT])]
        if len(problems) > PRINTED_PROBLEM_COUNT:
            lines.append(f"  and {len(problems) - PRINTED_PROBLEM_COUNT} more, listed in report.html")
    # A file name can hold control characters, and bytes that are not UTF-8.
    return "\n".join("".join(char if char.isprintable() else ascii(char)[1:-1] for char in line) for line in lines)


def escape_cell(value: Any) -> Any:
    """Prefix text that a spreadsheet would evaluate as a formula with an apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_PREFIXES) else value


def write_scores(path: Path, results: Sequence[FileScores]) -> None:
    """Write one CSV row per file. A cell without a score is empty, and the `unscored` column has the reason."""
    systems = list(results[0].scores)
    keys = [(system, metric) for metric in METRICS for system in systems]
    header = ["file", "snr_db", "noise_type", *(f"{system}_{metric}" for system, metric in keys)]
    rows: list[list[Any]] = [[*header, *(f"{system}_delay_ms" for system in systems), "unscored"]]
    for result in results:
        scores = {key: result.scores[key[0]].get(key[1]) for key in keys}
        reasons = [f"{'_'.join(key)}: {score}" for key, score in scores.items() if isinstance(score, str)]
        values = [score if isinstance(score, float) else None for score in scores.values()]
        delays_ms = [result.delays_ms.get(system, 0) for system in systems]
        rows.append([result.name, result.snr_db, result.noise_type, *values, *delays_ms, "; ".join(reasons)])
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file, quoting=csv.QUOTE_STRINGS).writerows(map(escape_cell, row) for row in rows)
