"""What the experiment scripts share: their options, training runs in parallel, and a table of paired scores."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dse_sb.corpora import resolve_corpus
from dse_sb.data.mixtures import EvaluationMixtures, create_evaluation_mixtures
from dse_sb.errors import DseError, TrainingError
from dse_sb.evaluation.metrics import METRICS
from dse_sb.evaluation.statistics import compute_interval, resample_means
from dse_sb.evaluation.tables import format_score
from dse_sb.files import write_atomically

SAMPLE_RATE, SNRS_DB = 16000, (0, 5, 10)
MAIN_METRICS = ("pesq", "stoi", "si_sdr")


class Run(NamedTuple):
    """One training run. `name` is also its directory; `overrides` maps recipe keys to values."""

    name: str
    recipe: str
    epoch_count: int
    overrides: Mapping[str, Any] = {}


class Row(NamedTuple):
    """A table row. `directory` holds `scores.csv`; `baseline` is the label of the row that it is compared with."""

    label: str
    directory: Path
    baseline: str | None = None


def create_parser(description: str | None, has_noise_directory: bool = True) -> argparse.ArgumentParser:
    """Return a parser with the options of every experiment."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--data-directory", type=Path, required=True, help="the speech corpus")
    if has_noise_directory:
        parser.add_argument("--noise-directory", type=Path, required=True, help="the noise corpus")
    parser.add_argument("-o", "--output", type=Path, required=True, help="receives the runs and results.md")
    parser.add_argument("--job-count", type=int, default=1, help="runs at a time, each on one thread (default: 1)")
    parser.add_argument("--epoch-scale", type=float, default=1.0, help="multiplies every run's epochs (default: 1)")
    parser.add_argument("--only", nargs="+", metavar="RUN", help="train only the runs with these names")
    return parser


def run_script(main: Callable[[], None]) -> None:
    """Call `main`, and turn invalid input into a one-line message and the exit status 1."""
    try:
        main()
    except (DseError, OSError) as error:
        sys.exit(f"error: {error}")


def format_overrides(settings: Mapping[str, Any]) -> list[str]:
    """Return `settings` as arguments of `dse-sb train`."""
    return [f"--{key}={value}" for key, value in settings.items()]


def train_run(run: Run, arguments: argparse.Namespace, corpus_keys: Sequence[str]) -> Run:
    """Train `run` in a process with one thread, or continue it if its directory exists."""
    settings = {key: getattr(arguments, key) for key in corpus_keys} | {
        "output_directory": arguments.output / run.name,
        "number_of_epochs": max(1, round(run.epoch_count * arguments.epoch_scale)),
        "worker_count": 0,
        **run.overrides,
    }
    command = [sys.executable, "-m", "dse_sb", "train", run.recipe, *format_overrides(settings)]
    print(f"Training {run.name}: see {arguments.output / run.name / 'log.txt'}", file=sys.stderr)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise TrainingError(f"the run {run.name} failed with status {result.returncode}:\n{result.stderr[-2000:]}")
    return run


def train_runs(
    runs: Sequence[Run],
    arguments: argparse.Namespace,
    corpus_keys: Sequence[str] = ("data_directory", "noise_directory"),
) -> Iterator[Run]:
    """Yield each run as it finishes. `corpus_keys` name the `arguments` that are passed on as recipe keys.

    Raises:
        TrainingError: A run failed; the others are finished first.
    """
    names = [run.name for run in runs]
    if unknown_names := set(arguments.only or ()) - set(names):
        raise TrainingError(f"--only: {', '.join(sorted(unknown_names))} is not one of {', '.join(names)}")
    selected = [run for run in runs if run.name in (arguments.only or names)]
    with ThreadPoolExecutor(max(arguments.job_count, 1)) as executor:
        futures = [executor.submit(train_run, run, arguments, corpus_keys) for run in selected]
        try:
            yield from (future.result() for future in as_completed(futures) if not future.exception())
        finally:
            executor.shutdown(cancel_futures=True)
    for future in futures:
        future.result()


def create_test_mixtures(data_directory: Path, noise_directory: Path, manifest_directory: Path) -> EvaluationMixtures:
    """Return the mixtures that a run on these corpora is tested on."""
    corpus = resolve_corpus(
        data_directory=data_directory,
        noise_directory=noise_directory,
        manifest_directory=None,
        default_manifest_directory=manifest_directory,
        download=False,
        allow_demo=False,
    )
    return create_evaluation_mixtures(corpus, "test", sample_rate=SAMPLE_RATE, snrs_db=SNRS_DB)


def describe_training(directory: Path) -> list[str]:
    """Return the epochs and the minutes of the run in `directory`, or empty cells if there is none."""
    if not (directory / "history.csv").exists():
        return ["", ""]
    last_epoch = pd.read_csv(directory / "history.csv").iloc[-1]
    return [f"{last_epoch['epoch']:.0f}", f"{last_epoch['elapsed_seconds'] / 60:.1f}"]


def format_difference(values: pd.Series, baseline_values: pd.Series) -> str:
    """Return the mean difference over the files that have both scores, with its 95 % bootstrap interval."""
    differences = (values - baseline_values).dropna().to_numpy()
    if not len(differences):
        return ""
    low, high = compute_interval(resample_means(differences[None]))
    return f"{differences.mean():+.3f} [{low:+.3f}, {high:+.3f}]"


def write_table(path: Path, rows: Sequence[Row], metrics: Sequence[str] = MAIN_METRICS) -> None:
    """Write the finished `rows`, which share one test set, as a Markdown table."""
    rows = [row for row in rows if (row.directory / "summary.json").exists()]
    if not rows:
        return
    summaries = [json.loads((row.directory / "summary.json").read_text()) for row in rows]
    file_scores = {row.label: pd.read_csv(row.directory / "scores.csv", index_col="file") for row in rows}
    metrics = [metric for metric in metrics if summaries[0]["noisy"][metric] is not None]
    compared = f"enhanced_{metrics[0]}"

    def format_means(means: dict[str, float]) -> list[str]:
        return [format_score(means[metric], METRICS[metric].decimal_count) for metric in metrics]

    labels = [METRICS[metric].label for metric in metrics]
    header = ["System", "Epochs", "Minutes", *labels, "Compared with", f"{labels[0]} difference"]
    table = [header, ["---"] * len(header), ["noisy", "", "", *format_means(summaries[0]["noisy"]), "", ""]]
    for row, summary in zip(rows, summaries, strict=True):
        scores, baseline = file_scores[row.label], row.baseline if row.baseline in file_scores else None
        baseline_values = file_scores[baseline][compared] if baseline else scores[f"noisy_{metrics[0]}"]
        cells = [row.label, *describe_training(row.directory.parent), *format_means(summary["enhanced"])]
        table.append([*cells, baseline or "noisy", format_difference(scores[compared], baseline_values)])
    lines = "".join(f"| {' | '.join(cells)} |\n" for cells in table)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(f"{lines}\nMeans over {summaries[0]['file_count']} test files.\n")
    print(f"Updated {path}", file=sys.stderr)
