"""`report.html`: one self-contained page without scripts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np

from dse_sb.evaluation import tables
from dse_sb.evaluation.alignment import find_loudest_excerpt
from dse_sb.evaluation.recordings import CLEAN, ENHANCED, FileScores
from dse_sb.evaluation.report import media
from dse_sb.evaluation.scoring import AlignedVersions

EXCERPT_SECONDS, DAMAGE_LEAD_SECONDS, REGRESSION_EXAMPLE_COUNT = 15, 3, 3
# The first of these that scores any file ranks the examples. The others that do are printed beside each version.
RANKING_METRICS = ("pesq", "dnsmos_ovrl", "distill_mos", "stoi", "si_sdr")
CAPTION_METRICS = (*RANKING_METRICS, "speech_loss", "wer")


class ExampleChoice(NamedTuple):
    """Why the file `file_index` is shown: for the entry `regression` of the summary, or else for its rank."""

    file_index: int
    label: str
    regression: dict[str, Any] | None = None


@dataclass
class Example:
    """An excerpt of one file. `waveforms` holds `[time, channels]` for each system, then for the reference."""

    choice: ExampleChoice
    result: FileScores
    sample_rate: int
    start_seconds: float
    stop_seconds: float
    waveforms: dict[str, np.ndarray]
    spectrograms_db: dict[str, np.ndarray]

    def list_damage_marks(self, system: str) -> list[tuple[float, float]]:
        """Return the start and the width, in percent of the excerpt, of each visible span that `system` damaged."""
        spans = np.reshape(self.result.damage_spans.get(system, []), (-1, 2))
        bounds = np.interp(spans, (self.start_seconds, self.stop_seconds), (0, 100)).tolist()
        return [(start, stop - start) for start, stop in bounds if stop > start]


def select_examples(results: dict[int, FileScores], summary: dict[str, Any]) -> list[ExampleChoice]:
    """Return the files that got worst, then the best, median and worst of the others for the main system."""
    indices = {result.name: index for index, result in results.items()}
    regressions: dict[int, dict[str, Any]] = {}
    for entry in summary["regressions"]:
        regressions.setdefault(indices[entry["file"]], entry)
    choices = [ExampleChoice(index, "Worse", entry) for index, entry in regressions.items()][:REGRESSION_EXAMPLE_COUNT]
    system = ENHANCED if ENHANCED in summary["systems"] else list(summary["systems"])[1]
    for name in (name for name in (*RANKING_METRICS, *summary["metrics"]) if name in summary["metrics"]):
        scores = {index: result.scores[system].get(name) for index, result in results.items()}
        ranking = [
            (-score, key) for key, score in scores.items() if isinstance(score, float) and key not in regressions
        ]
        if ranking := sorted(ranking):
            first, last = ("Best", "Worst") if name in RANKING_METRICS else ("Highest", "Lowest")
            ranks, label = (
                {len(ranking) // 2: "Median", len(ranking) - 1: last} | {0: first},
                summary["metrics"][name]["label"],
            )
            return choices + [ExampleChoice(ranking[rank][1], f"{ranks[rank]} {label}") for rank in sorted(ranks)]
    return choices or [ExampleChoice(next(iter(results)), "Unscored file")]


def create_example(choice: ExampleChoice, result: FileScores, versions: AlignedVersions) -> Example:
    """Cut at most two channels at the longest damage or else where they are loudest, with one gain for all versions."""
    roles = sorted(versions.recording.audio, key=CLEAN.__eq__)
    channels = {role: [versions.get_aligned(role, index) for index in versions.channel_indices[:2]] for role in roles}
    sample_rate, sample_count = versions.sample_rate, min(EXCERPT_SECONDS * versions.sample_rate, versions.sample_count)
    if choice.regression and (spans := choice.regression["damage_seconds"]):
        start_seconds = max(spans, key=lambda span: span[1] - span[0])[0] - DAMAGE_LEAD_SECONDS
        start = min(max(round(start_seconds * sample_rate), 0), versions.sample_count - sample_count)
    else:
        start = find_loudest_excerpt(channels.get(CLEAN, channels[roles[0]])[0], sample_count).start
    stop = min(start + sample_count, versions.sample_count)
    waveforms = {
        role: np.nan_to_num(np.column_stack([channel[start:stop] for channel in channels[role]]), posinf=0, neginf=0)
        for role in roles
    }
    peak = max(np.abs(waveform).max(initial=1) for waveform in waveforms.values())
    waveforms = {role: waveform / peak for role, waveform in waveforms.items()}
    spectrograms_db = {role: media.compute_spectrogram_db(waveforms[role][:, 0], sample_rate) for role in roles}
    return Example(choice, result, sample_rate, start / sample_rate, stop / sample_rate, waveforms, spectrograms_db)


@cache
def load_template() -> jinja2.Template:
    """Compile the page template, with HTML escaping of every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja")


def render_report(summary: dict[str, Any], examples: Sequence[Example], history: Sequence[dict[str, Any]]) -> str:
    """Return the page for `summary`, its `examples` and a training run's `history`."""
    max_db = max(levels.max() for example in examples for levels in example.spectrograms_db.values())
    metrics = tables.get_computed_metrics(summary)
    return load_template().render(
        summary=summary,
        metrics=metrics,
        caption_metrics=[name for name in CAPTION_METRICS if name in metrics] or list(metrics)[:3],
        problems=tables.describe_problems(summary),
        history=history,
        worse_examples=[example for example in examples if example.choice.regression],
        ranked_examples=[example for example in examples if not example.choice.regression],
        # The lower bound keeps digital silence at the bottom of the scale.
        max_db=max(5 * math.ceil(max_db / 5), -100),
        tables=tables,
        media=media,
    )
