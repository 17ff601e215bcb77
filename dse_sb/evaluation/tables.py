"""The summary as rows of text, for the terminal and the report, and the scores as a CSV file."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from statistics import median
from typing import Any

from dse_sb.evaluation.recordings import FileScores
from dse_sb.evaluation.statistics import list_conditions
from dse_sb.files import write_atomically

FORMULA_PREFIXES = ("=", "+", "-", "@")
PRINTED_PROBLEM_COUNT, PRINTED_COLUMN_COUNT = 10, 4


def format_score(value: float | str | None, decimal_count: int, sign: str = "") -> str:
    """Return `value` with `decimal_count` decimals, or "n/a" if it is no number."""
    return f"{value:{sign}z.{decimal_count}f}" if isinstance(value, float) else "n/a"


def format_spans(spans: Iterable[Sequence[float]]) -> str:
    """Return time spans in seconds as text, which a spreadsheet does not take for a date."""
    return ", ".join(f"{start:.1f}-{stop:.1f} s" for start, stop in spans)


def format_cost(cost: dict[str, Any]) -> str:
    """Return an entry of a summary's `models` as text."""
    latency = "offline" if cost["latency_ms"] is None else f"latency {cost['latency_ms']:g} ms"
    return f"{cost['parameter_count']:,} parameters, {cost['macs_per_second'] / 1e6:,.1f} M MAC/s, {latency}"


def get_computed_metrics(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the descriptions of the summary's metrics, without those whose package is missing."""
    return {name: metric for name, metric in summary["metrics"].items() if name not in summary["not_computed"]}


def format_rows(group: dict[str, Any], metrics: dict[str, Any]) -> Iterator[tuple[str, dict[str, tuple[str, str]]]]:
    """Yield a label and `{metric: (mean, interval)}` for each system of `group`, then for each difference."""
    entries = [(name, entry, "") for name, entry in group["systems"].items()]
    entries += [(f"{entry['system']} - {entry['baseline']}", entry, "+") for entry in group["differences"]]
    for label, entry, sign in entries:
        cells = {}
        for name, metric in metrics.items():
            values = entry[name]["mean"], *(entry[name]["interval"] or ())
            mean, *bounds = (format_score(value, metric["decimal_count"], sign) for value in values)
            cells[name] = mean, f"[{', '.join(bounds)}]" if bounds else ""
        yield label, cells


def describe_problems(summary: dict[str, Any]) -> dict[str, list[str]]:
    """Return a heading and lines for each kind of problem that `summary` records."""
    problems, labels = defaultdict(list), defaultdict(list)
    for name, reason in summary["not_computed"].items():
        labels[reason].append(summary["metrics"][name]["label"] if name in summary["metrics"] else name)
    for reason, reason_labels in labels.items():
        problems["Not computed"].append(f"{', '.join(reason_labels)}: {reason}")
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
            f"median of {median(entry['delay_ms'] for entry in entries):g} ms; "
            + ("it was aligned before scoring" if summary["delays_removed"] else "the scores include this delay")
        )
        problems[heading] = [f"{entry['file']}: {entry['delay_ms']:g} ms" for entry in entries]
    return problems


def describe_regression(entry: dict[str, Any]) -> str:
    """Return an entry of a summary's `regressions` as one line."""
    times = f"; speech lost at {format_spans(entry['damage_seconds'][:3])}" if entry["damage_seconds"] else ""
    more = " and later" if len(entry["damage_seconds"]) > 3 else ""
    return f"{entry['file']}, {entry['system']}: {', '.join(entry['reasons'])}{times}{more}"


def align_columns(rows: Sequence[Sequence[str]], separator: str = "  ") -> list[str]:
    """Return `rows` as lines of left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [separator.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]


def escape_unprintable(text: str) -> str:
    """Escape the control characters, and the bytes that are not UTF-8, that a file name can hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_summary(summary: dict[str, Any]) -> str:
    """Return the means, intervals and problems in `summary`, as `evaluate_mixtures` returns it, for a terminal."""
    lines = [f"Files: {summary['file_count']}. Means with {summary['confidence_level']:.0%} confidence intervals."]
    metrics = get_computed_metrics(summary)
    rows = list(format_rows(summary, metrics))
    for names in batched(metrics, PRINTED_COLUMN_COUNT, strict=False):
        table = [[label, *(" ".join(cells[name]) for name in names)] for label, cells in rows]
        lines += align_columns([["", *(metrics[name]["label"] for name in names)], *table])
    lines += [f"Model {system}: {format_cost(cost)}" for system, cost in summary.get("models", {}).items()]
    lines += summary.get("notes", ())
    regressions = list(map(describe_regression, summary["regressions"]))
    sections = ({"Files that got worse": regressions} if regressions else {}) | describe_problems(summary)
    for heading, problems in sections.items():
        lines += [f"{heading}:", *(f"  {problem}" for problem in problems[:PRINTED_PROBLEM_COUNT])]
        if len(problems) > PRINTED_PROBLEM_COUNT:
            lines.append(f"  and {len(problems) - PRINTED_PROBLEM_COUNT} more, listed in report.html")
    return "\n".join(escape_unprintable(line.rstrip()) for line in lines)


def escape_cell(value: Any) -> Any:
    """Prefix text that a spreadsheet would evaluate as a formula with an apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_PREFIXES) else value


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Write `rows` atomically, so that a spreadsheet keeps their text as text."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file, quoting=csv.QUOTE_STRINGS).writerows(map(escape_cell, row) for row in rows)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8", "backslashreplace")


def write_scores(path: Path, results: Sequence[FileScores], summary: dict[str, Any]) -> None:
    """Write one CSV row per file. A cell without a score is empty, and the `unscored` column has the reason."""
    systems, conditions = list(results[0].scores), list_conditions(results)
    keys = [(system, metric) for metric in summary["metrics"] for system in systems]
    reasons = {(entry["file"], entry["system"]): "; ".join(entry["reasons"]) for entry in summary["regressions"]}

    def create_row(result: FileScores) -> dict[str, Any]:
        scores = {f"{system}_{metric}": result.scores[system].get(metric) for system, metric in keys}
        row: dict[str, Any] = {"file": result.name, **{name: result.conditions.get(name) for name in conditions}}
        row |= {column: score if isinstance(score, float) else None for column, score in scores.items()}
        row |= {f"{system}_delay_ms": result.delays_ms.get(system, 0) for system in systems}
        for system in systems[1:]:
            row[f"{system}_is_worse"] = int((result.name, system) in reasons)
            row[f"{system}_regressions"] = reasons.get((result.name, system), "")
            row[f"{system}_damage"] = format_spans(result.damage_spans.get(system, ()))
        row["unscored"] = "; ".join(f"{column}: {score}" for column, score in scores.items() if isinstance(score, str))
        return row

    write_csv(path, [create_row(results[0]).keys(), *(create_row(result).values() for result in results)])
