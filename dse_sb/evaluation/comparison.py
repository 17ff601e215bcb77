"""One table of several runs: the settings that differ, and each score's mean and deviation over seeds."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from dse_sb.errors import SettingError
from dse_sb.evaluation.metrics import METRICS
from dse_sb.evaluation.recordings import ENHANCED, NOISY
from dse_sb.evaluation.run import SUMMARY_NAME
from dse_sb.evaluation.tables import align_columns, escape_unprintable, write_csv, write_text

RUN_RECORD_NAME, TEST_DIRECTORY_NAME, OUTPUT_STEM = "run.json", "test", "comparison"
SEED_KEY, MISSING = "seed", "n/a"
# The heading, the divisor and the decimal count of each entry of a summary's `models`.
COST_COLUMNS = {
    "parameter_count": ("Parameters (k)", 1e3, 1),
    "macs_per_second": ("MAC/s (M)", 1e6, 1),
    "latency_ms": ("Latency (ms)", 1, 1),
}
LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"}
)


@dataclass
class RunResult:
    """The test stage of one run. `scores` and `noisy_scores` hold means, and `scores` also the model's cost."""

    name: str
    settings: dict[str, Any]
    seed: Any
    scores: dict[str, float | None]
    noisy_scores: dict[str, float | None]
    metrics: dict[str, Any]
    file_count: int


@dataclass
class Comparison:
    """The table, as text cells for people and as `values` for programs. The first row of each is the header."""

    cells: list[list[str]]
    values: list[list[Any]]
    text_column_count: int
    notes: list[str]

    def format_markdown(self) -> str:
        """Return the table as Markdown, with aligned columns."""
        rows = [[re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_", r"\\\g<0>", cell) for cell in row] for row in self.cells]
        rule = ["---" if index < self.text_column_count else "--:" for index in range(len(rows[0]))]
        lines = [f"| {line} |" for line in align_columns([rows[0], rule, *rows[1:]], " | ")]
        return "\n\n".join(["\n".join(lines), *self.notes])

    def format_latex(self) -> str:
        """Return the table as a `tabular` environment, for the booktabs package."""
        header, *rows = (" & ".join(cell.translate(LATEX_ESCAPES) for cell in row) + r" \\" for row in self.cells)
        columns = ("l" * self.text_column_count).ljust(len(self.cells[0]), "r")
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join(
            [r"% Needs \usepackage{booktabs}.", *(f"% {note}" for note in self.notes), *lines, r"\end{tabular}"]
        )

    def write_files(self, directory: Path) -> list[Path]:
        """Write the table as Markdown, CSV and LaTeX, and return the three paths."""
        markdown_path, csv_path, latex_path = paths = [
            directory / f"{OUTPUT_STEM}.{end}" for end in ("md", "csv", "tex")
        ]
        write_text(markdown_path, self.format_markdown() + "\n")
        write_csv(csv_path, self.values)
        write_text(latex_path, self.format_latex() + "\n")
        return paths


def flatten_settings(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested dictionaries under dotted keys, in which a class's `arguments` take no level."""
    if not isinstance(value, dict) or not value:
        yield prefix, value
        return
    for key, child in value.items():
        yield from flatten_settings(child, prefix if key == "arguments" else f"{prefix}.{key}".removeprefix("."))


def read_run(directory: Path, ignored_keys: Collection[str]) -> RunResult:
    """Read the settings and the test scores of the run in `directory`."""
    record_path, summary_path = directory / RUN_RECORD_NAME, directory / TEST_DIRECTORY_NAME / SUMMARY_NAME
    if not record_path.is_file():
        raise SettingError(f"{directory} is not a run directory: it has no {RUN_RECORD_NAME}")
    if not summary_path.is_file():
        raise SettingError(
            f"{directory} has no {TEST_DIRECTORY_NAME}/{SUMMARY_NAME}: repeat its command to finish the run"
        )
    path = record_path
    try:
        settings = {
            key: value for key, value in json.loads(path.read_bytes())["settings"].items() if key not in ignored_keys
        }
        summary = json.loads((path := summary_path).read_bytes())
        # The summaries of 0.4.0 have no `metrics` and no `models`.
        metrics = summary.get("metrics") or {name: vars(METRICS[name]) for name in summary[ENHANCED]}
        scores = summary[ENHANCED] | summary.get("models", {}).get(ENHANCED, {})
        seed = settings.pop(SEED_KEY, None)
        flat_settings = dict(flatten_settings(settings))
        return RunResult(str(directory), flat_settings, seed, scores, summary[NOISY], metrics, summary["file_count"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SettingError(f"{path} is corrupt: {type(error).__name__}: {error}") from error


def format_setting(settings: Mapping[str, Any], key: str) -> str:
    """Return the value of `key` as text."""
    value = settings.get(key, MISSING)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def summarize_seeds(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    """Return the mean and the sample standard deviation of `values`. There is no mean if a run lacks its value."""
    numbers = [value for value in values if value is not None]
    if len(numbers) < len(values):
        return None, None
    return fmean(numbers), stdev(numbers) if len(numbers) > 1 else None


def compare_runs(
    directories: Sequence[Path], ignored_keys: Collection[str] = (), metric_names: Sequence[str] | None = None
) -> Comparison:
    """Compare the runs in `directories`. Those whose settings differ only in `seed` and `ignored_keys` share a row."""
    if len({directory.resolve() for directory in directories}) < len(directories):
        raise SettingError(f"a run directory is given twice: {', '.join(map(str, directories))}")
    runs = [read_run(directory, ignored_keys) for directory in directories]
    all_keys = dict.fromkeys(key for run in runs for key in run.settings)
    keys = [key for key in all_keys if len({format_setting(run.settings, key) for run in runs}) > 1]
    columns: dict[str, tuple[str, float, int]] = {
        name: (metric["label"], 1, metric["decimal_count"]) for run in runs for name, metric in run.metrics.items()
    }
    columns = {
        name: column
        for name, column in (columns | COST_COLUMNS).items()
        if any(run.scores.get(name) is not None for run in runs)
    }
    if unknown_names := [name for name in metric_names or () if name not in columns]:
        raise SettingError(f"no run has the metric {unknown_names[0]}; they have {', '.join(columns)}")
    columns = {name: columns[name] for name in metric_names or columns}

    groups, notes = defaultdict(list), []
    for run in runs:
        groups[tuple(format_setting(run.settings, key) for key in keys)].append(run)
    rows = []
    for settings, group in groups.items():
        scores = {name: summarize_seeds([run.scores.get(name) for run in group]) for name in columns}
        rows.append((", ".join(run.name for run in group), ", ".join(str(run.seed) for run in group), settings, scores))
        if len({str(run.seed) for run in group}) < len(group):
            notes.append("Runs in one row repeat a seed, so its deviation is too small.")
    # The unprocessed scores identify a test set.
    shared_names = [
        name for name in runs[0].noisy_scores if all(run.noisy_scores.get(name) is not None for run in runs)
    ]
    test_sets = defaultdict(list)
    for run in runs:
        test_sets[run.file_count, *(round(run.noisy_scores[name] or 0, 3) for name in shared_names)].append(run)
    for index, group in enumerate(test_sets.values()):
        label = NOISY if len(test_sets) == 1 else f"{NOISY} of {', '.join(run.name for run in group)}"
        means = {name: value for run in group for name, value in run.noisy_scores.items() if value is not None}
        rows.insert(index, (label, "", ("",) * len(keys), {name: (means.get(name), None) for name in columns}))
    if len(test_sets) > 1:
        notes.append("The runs were scored on different test sets: compare each with its own noisy row.")
    if len(groups) < len(runs):
        notes.append("Mean ± sample standard deviation over seeds.")

    cells = [["Run", "Seeds", *keys, *(label for label, _, _ in columns.values())]]
    values: list[list[Any]] = [["run", "seeds", *keys, *(key for name in columns for key in (name, f"{name}_std"))]]
    for label, seeds, settings, scores in rows:
        cells.append([label, seeds, *settings])
        values.append([label, seeds, *settings, *(value for pair in scores.values() for value in pair)])
        for name, (_, divisor, decimal_count) in columns.items():
            numbers = [value for value in scores[name][: 1 if name in COST_COLUMNS else 2] if value is not None]
            cells[-1].append(" ± ".join(f"{value / divisor:z.{decimal_count}f}" for value in numbers) or MISSING)
    return Comparison(
        [list(map(escape_unprintable, row)) for row in cells], values, 2 + len(keys), list(dict.fromkeys(notes))
    )
