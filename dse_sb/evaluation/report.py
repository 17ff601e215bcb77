"""`report.html`: one self-contained page without scripts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np

from dse_sb.evaluation import media
from dse_sb.evaluation.alignment import find_loudest_excerpt
from dse_sb.evaluation.directories import CLEAN
from dse_sb.evaluation.scoring import NOISY, FileScores, Recording, list_channels
from dse_sb.evaluation.tables import METRIC_LABELS, describe_problems, format_rows, format_score

EXCERPT_SECONDS = 15
# The first of these metrics that scores any file ranks the examples.
RANKING_LABELS = {
    "pesq": ("Best PESQ", "Median PESQ", "Worst PESQ"),
    "si_sdr": ("Best SI-SDR", "Median SI-SDR", "Worst SI-SDR"),
    "noise_reduction": ("Most noise reduction", "Median noise reduction", "Least noise reduction"),
}


@dataclass
class Example:
    """An excerpt of one file. `waveforms` holds `[time, channels]` for each system, then for the reference."""

    label: str
    result: FileScores
    sample_rate: int
    start_seconds: float
    stop_seconds: float
    waveforms: dict[str, np.ndarray]
    spectrograms_db: dict[str, np.ndarray]


def select_examples(results: dict[int, FileScores]) -> dict[str, int]:
    """Return the keys of the best, median and worst of `results` for the first system, by label, without repeats."""
    for metric, (best_label, median_label, worst_label) in RANKING_LABELS.items():
        scores = {key: list(result.scores.values())[1].get(metric) for key, result in results.items()}
        if ranking := sorted((-score, key) for key, score in scores.items() if isinstance(score, float)):
            positions = {len(ranking) // 2: median_label, len(ranking) - 1: worst_label} | {0: best_label}
            return {positions[position]: ranking[position][1] for position in sorted(positions)}
    return {"Unscored file": next(iter(results))}


def create_example(label: str, result: FileScores, recording: Recording) -> Example:
    """Cut the loudest excerpt of at most two channels, with one gain for all versions that prevents clipping."""
    waveforms = recording.signals | ({} if recording.clean is None else {CLEAN: recording.clean})
    sample_rate, reference = recording.sample_rate, waveforms.get(CLEAN, waveforms[NOISY])
    excerpt, channels = find_loudest_excerpt(reference, EXCERPT_SECONDS * sample_rate), list_channels(reference)[:2]
    waveforms = {
        name: np.nan_to_num(waveform[excerpt, channels], posinf=0, neginf=0) for name, waveform in waveforms.items()
    }
    peak = max(np.abs(waveform).max(initial=1) for waveform in waveforms.values())
    waveforms = {name: waveform / peak for name, waveform in waveforms.items()}
    spectrograms_db = {
        name: media.compute_spectrogram_db(audio[:, 0], sample_rate) for name, audio in waveforms.items()
    }
    start_seconds, stop_seconds = excerpt.start / sample_rate, min(excerpt.stop, len(reference)) / sample_rate
    return Example(label, result, sample_rate, start_seconds, stop_seconds, waveforms, spectrograms_db)


@cache
def load_template() -> jinja2.Template:
    """Compile the page template, with HTML escaping of every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dse_sb.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja")


def render_report(
    summary: dict[str, Any], recordings: Iterable[tuple[str, FileScores, Recording]], history: Sequence[dict[str, Any]]
) -> str:
    """Return the page for `summary`, the labeled example `recordings` and a training run's `history`."""
    examples = [create_example(*entry) for entry in recordings]
    max_db = max(levels.max() for example in examples for levels in example.spectrograms_db.values())
    return load_template().render(
        summary=summary,
        problems=describe_problems(summary),
        history=history,
        examples=examples,
        # The lower bound keeps digital silence at the bottom of the scale.
        max_db=max(5 * math.ceil(max_db / 5), -100),
        metric_labels=METRIC_LABELS,
        format_rows=format_rows,
        format_score=format_score,
        media=media,
    )
