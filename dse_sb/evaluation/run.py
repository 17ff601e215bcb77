"""The two evaluations, of directories and of a training run's mixtures, and the files that they write."""

import json
import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dse_sb.conditions import read_conditions
from dse_sb.errors import CorpusError, SettingError
from dse_sb.evaluation.directories import CLEAN, MAX_SAMPLE_COUNT, match_files, name_systems
from dse_sb.evaluation.parallel import score_recordings
from dse_sb.evaluation.scoring import ENHANCED, NOISY, FileScores, Recording
from dse_sb.evaluation.summary import summarize_problems, summarize_results
from dse_sb.evaluation.tables import PRINTED_PROBLEM_COUNT, write_scores
from dse_sb.files import write_atomically

if TYPE_CHECKING:
    from dse_sb.data.mixtures import Mixture
    from dse_sb.inference import Enhancer

logger = logging.getLogger(__name__)

SCORES_NAME, SUMMARY_NAME, REPORT_NAME = "scores.csv", "summary.json", "report.html"
VOICEBANK_DIRECTORY_NAME, VOICEBANK_LOG_NAME = "noisy_testset_wav", "log_testset.txt"


def load_enhancer(model_directory: str | Path, trust_model_code: bool) -> Enhancer:
    """Load a model that uses one thread a call, since several files are enhanced at a time."""
    from dse_sb.inference import Enhancer

    return Enhancer.from_pretrained(model_directory, thread_count=1, trust_model_code=trust_model_code)


def check_any_scored(file_count: int, skipped: dict[str, str]) -> None:
    """Raise `CorpusError`, with the first reasons in `skipped`, if `file_count` is 0."""
    if not file_count:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(skipped.items())[:PRINTED_PROBLEM_COUNT])
        raise CorpusError(f"no file can be evaluated; {len(skipped)} skipped{reasons}")


def evaluate_recordings(
    load_recording: Callable[[int], Recording],
    get_name: Callable[[int], str],
    recording_count: int,
    output_directory: Path,
    *,
    skipped: dict[str, str],
    adjusted: Sequence[tuple[str, str]] = (),
    history: Sequence[dict[str, Any]] | None = None,
    max_loaded_count: int | None = None,
) -> dict[str, Any]:
    """Score each recording, write the output files and return the summary."""
    from dse_sb.evaluation.report import render_report, select_examples

    check_any_scored(recording_count, skipped)
    output_directory.mkdir(parents=True, exist_ok=True)
    outcomes = dict(enumerate(score_recordings(load_recording, recording_count, max_loaded_count)))
    scored = {index: outcome for index, outcome in outcomes.items() if isinstance(outcome, FileScores)}
    skipped = skipped | {get_name(index): str(error) for index, error in outcomes.items() if index not in scored}
    check_any_scored(len(scored), skipped)

    results = list(scored.values())
    has_reference = "si_sdr" in results[0].scores[NOISY]
    summary = summarize_results(results) if has_reference else summarize_problems(results)
    for key, entries in (("skipped", skipped.items()), ("adjusted", adjusted)):
        summary[key] = [{"file": name, "reason": reason} for name, reason in entries]
    if has_reference:
        write_scores(output_directory / SCORES_NAME, results)
        with write_atomically(output_directory / SUMMARY_NAME) as path:
            path.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
    elif (output_directory / SUMMARY_NAME).exists():
        logger.warning("%s and %s in %s are from an earlier evaluation.", SCORES_NAME, SUMMARY_NAME, output_directory)
    examples = ((label, scored[index], load_recording(index)) for label, index in select_examples(scored).items())
    with write_atomically(output_directory / REPORT_NAME) as path:
        path.write_text(render_report(summary, examples, history or ()), "utf-8", "backslashreplace")
    return summary


def evaluate_mixtures(
    mixtures: Sequence[Mixture],
    model_directory: str | Path,
    output_directory: str | Path,
    *,
    history: Sequence[dict[str, Any]] | None = None,
    trust_model_code: bool = False,
) -> dict[str, Any]:
    """Enhance and score `mixtures`, write `scores.csv`, `summary.json` and `report.html`, and return the summary.

    Args:
        mixtures: Noisy and clean float32 waveforms `[time]` at the model's sample rate.
        model_directory: A model directory, or "pretrained".
        output_directory: Receives the three files.
        history: One dictionary per epoch for the learning curves: `epoch`, `train_loss` and `valid_*` values.
        trust_model_code: Whether the model directory may name classes from outside `dse_sb`.
    """
    enhancer = load_enhancer(model_directory, trust_model_code)
    # The sequence caches decoded audio and is not thread-safe.
    sample_rate, lock = enhancer.sample_rate, threading.Lock()

    def load_recording(index: int) -> Recording:
        with lock:
            mixture = mixtures[index]
        noisy = mixture.noisy[:, None]
        signals = {NOISY: noisy, ENHANCED: enhancer.enhance_waveform(mixture.noisy, sample_rate)[:, None]}
        return Recording(mixture.name, sample_rate, mixture.clean[:, None], signals, mixture.snr_db, mixture.noise_type)

    return evaluate_recordings(
        load_recording, "mixture {}".format, len(mixtures), Path(output_directory), skipped={}, history=history
    )


def evaluate_directories(
    clean_directory: str | Path | None,
    noisy_directory: str | Path,
    output_directory: str | Path,
    *,
    enhanced_directories: Sequence[str | Path] = (),
    model_directory: str | Path | None = None,
    conditions_path: str | Path | None = None,
    trust_model_code: bool = False,
) -> dict[str, Any]:
    """Score files that have the same relative path in each directory, write the output files and return the summary.

    Args:
        clean_directory: The references. With None, only `report.html` is written, and the summary has no scores.
        noisy_directory: The unprocessed input.
        output_directory: Receives `scores.csv`, `summary.json` and `report.html`.
        enhanced_directories: Outputs of other tools. If there is none, a model enhances the noisy files.
        model_directory: That model (default: the shipped one).
        conditions_path: Lines of `name noise_type snr_db` (default: VoiceBank-DEMAND's log beside its test set).
        trust_model_code: Whether the model directory may name classes from outside `dse_sb`.
    """
    if enhanced_directories and model_directory is not None:
        raise SettingError("model_directory and enhanced_directories exclude each other")
    noisy_directory = Path(noisy_directory)
    directories = {} if clean_directory is None else {CLEAN: Path(clean_directory)}
    directories |= {NOISY: noisy_directory, **name_systems([Path(path) for path in enhanced_directories])}
    groups, skipped = match_files(directories)
    check_any_scored(len(groups), skipped)

    log_path = noisy_directory.parent / VOICEBANK_LOG_NAME
    if conditions_path is None and noisy_directory.name == VOICEBANK_DIRECTORY_NAME and log_path.is_file():
        conditions_path = log_path
    conditions = read_conditions(Path(conditions_path)) if conditions_path else {}
    group_conditions = [conditions.get(group.name) or conditions.get(group.name.rpartition(".")[0]) for group in groups]
    if conditions_path and not any(group_conditions):
        raise CorpusError(f"{conditions_path} names none of the evaluated files, such as {groups[0].name}")
    enhancer = None if enhanced_directories else load_enhancer(model_directory or "pretrained", trust_model_code)

    def load_recording(index: int) -> Recording:
        recording = groups[index].read_recording()
        recording.noise_type, recording.snr_db = group_conditions[index] or (None, None)
        if enhancer:
            recording.signals[ENHANCED] = enhancer.enhance_waveform(recording.signals[NOISY], recording.sample_rate)
        return recording

    return evaluate_recordings(
        load_recording,
        lambda index: groups[index].name,
        len(groups),
        Path(output_directory),
        skipped=skipped,
        adjusted=[(group.name, reason) for group in groups for reason in group.adjustments],
        max_loaded_count=MAX_SAMPLE_COUNT // max(group.sample_count for group in groups),
    )
