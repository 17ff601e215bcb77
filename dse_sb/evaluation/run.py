"""The two evaluations, of files and of a training run's mixtures, and the files that they write."""

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dse_sb.errors import CorpusError, SettingError
from dse_sb.evaluation.file_groups import match_directories, match_manifest, name_systems
from dse_sb.evaluation.labels import add_conditions, add_transcripts
from dse_sb.evaluation.metrics import DEFAULT_NAMES, QUICK_NAMES, Metric, MetricSpec, create_wer_metric, select_metrics
from dse_sb.evaluation.pool import score_recordings
from dse_sb.evaluation.recordings import CLEAN, ENHANCED, NOISY, Audio, FileScores, RecordingLoader, RecordingVersions
from dse_sb.evaluation.scoring import AlignedVersions
from dse_sb.evaluation.statistics import summarize_results
from dse_sb.evaluation.tables import PRINTED_PROBLEM_COUNT, write_scores, write_text
from dse_sb.evaluation.waveforms import WaveformStore, iterate_blocks, remove_scratch_directories

if TYPE_CHECKING:
    from dse_sb.data.mixtures import Mixture

SCORES_NAME, SUMMARY_NAME, REPORT_NAME = "scores.csv", "summary.json", "report.html"
RECOGNIZED_REFERENCE_NOTE = "There are no transcripts, so WER is against the words recognized in the clean audio."


class ModelSystems:
    """The models that enhance each recording, from `sources` by system name."""

    def __init__(self, sources: Mapping[str, str | Path], trust_model_code: bool, **options: Any) -> None:
        self.sources, self.trust_model_code, self.enhancers = sources, trust_model_code, {}
        for system, source in sources.items():
            from dse_sb.inference import Enhancer

            # Several files are enhanced at a time.
            self.enhancers[system] = Enhancer.from_pretrained(
                source, thread_count=1, trust_model_code=trust_model_code, **options
            )

    def add_outputs(self, recording: RecordingVersions, store: WaveformStore) -> RecordingVersions:
        """Add each model's output to `recording`, and return it."""
        channels, sample_rate = recording.audio[NOISY]
        for system, enhancer in self.enhancers.items():
            blocks = enhancer.enhance_blocks(iterate_blocks(channels), sample_rate, len(channels))
            recording.audio[system] = Audio(store.collect_channels(blocks, len(channels)), sample_rate)
        return recording

    def measure_costs(self) -> dict[str, Any]:
        """Return the summary's `models`."""
        if not self.sources:
            return {}
        from dse_sb.evaluation.model_cost import measure_model_cost

        return {
            system: measure_model_cost(source, self.enhancers[system], self.trust_model_code)
            for system, source in self.sources.items()
        }


def check_any_scored(file_count: int, skipped: Mapping[str, str]) -> None:
    """Raise `CorpusError`, with the first reasons in `skipped`, if `file_count` is 0."""
    if not file_count:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(skipped.items())[:PRINTED_PROBLEM_COUNT])
        raise CorpusError(f"no file can be evaluated; {len(skipped)} skipped{reasons}")


def evaluate_recordings(
    load_recording: RecordingLoader,
    names: Sequence[str],
    output_directory: Path,
    metrics: Sequence[Metric],
    *,
    remove_delays: bool = False,
    skipped: Mapping[str, str] | None = None,
    history: Sequence[dict[str, Any]] | None = None,
    **summary_fields: Any,
) -> dict[str, Any]:
    """Score the recording of each of `names`, write the output files and return the summary."""
    from dse_sb.evaluation.report import create_example, render_report, select_examples

    skipped = dict(skipped or {})
    check_any_scored(len(names), skipped)
    output_directory.mkdir(parents=True, exist_ok=True)
    available = [metric for metric in metrics if not metric.get_unavailable_reason()]
    # At the start, these are a killed evaluation's. After an error, their removal stops the threads that read them.
    remove_scratch_directories(output_directory)
    try:
        outcomes = score_recordings(
            load_recording, len(names), available, remove_delays=remove_delays, scratch_directory=output_directory
        )
    finally:
        remove_scratch_directories(output_directory)
    scored = {index: outcome for index, outcome in enumerate(outcomes) if isinstance(outcome, FileScores)}
    skipped |= {names[index]: str(error) for index, error in enumerate(outcomes) if index not in scored}
    check_any_scored(len(scored), skipped)

    results = list(scored.values())
    summary = summarize_results(results, metrics, remove_delays) | summary_fields
    summary["skipped"] = [{"file": name, "reason": reason} for name, reason in skipped.items()]
    if not summary["metrics"]:
        raise SettingError(f"{', '.join(metric.name for metric in metrics)}: no reference has a band above 8 kHz")
    write_scores(output_directory / SCORES_NAME, results, summary)
    write_text(output_directory / SUMMARY_NAME, json.dumps(summary, indent=2, allow_nan=False) + "\n")
    examples = []
    for choice in select_examples(scored, summary):
        with WaveformStore(output_directory) as store:
            versions = AlignedVersions(load_recording(choice.file_index, store), store, remove_delays)
            examples.append(create_example(choice, scored[choice.file_index], versions))
    write_text(output_directory / REPORT_NAME, render_report(summary, examples, history or ()))
    return summary


def evaluate_mixtures(
    mixtures: Sequence[Mixture],
    model_directory: str | Path,
    output_directory: str | Path,
    *,
    history: Sequence[dict[str, Any]] | None = None,
    trust_model_code: bool = False,
    metrics: Iterable[MetricSpec] | None = None,
    baseline_models: Mapping[str, str | Path] | None = None,
    dereverb: float | None = None,
) -> dict[str, Any]:
    """Enhance and score `mixtures`, write `scores.csv`, `summary.json` and `report.html`, and return the summary.

    Args:
        mixtures: Noisy and clean float32 waveforms `[time]` at the model's sample rate.
        model_directory: A model directory, or the name of a shipped model.
        output_directory: Receives the three files.
        history: One dictionary per epoch for the learning curves: `epoch`, `train_loss` and `valid_*` values.
        trust_model_code: Whether the model directories may name classes from outside `dse_sb`.
        metrics: Names and functions, as for `select_metrics`. The default is those that run no network.
        baseline_models: Further models by system name, with which the model is compared.
        dereverb: The amount of dereverberation of every model, from 0 to 1.
    """
    selected = select_metrics(metrics, QUICK_NAMES)
    options = {} if dereverb is None else {"dereverb": dereverb}
    models = ModelSystems({**(baseline_models or {}), ENHANCED: model_directory}, trust_model_code, **options)
    # The sequence caches decoded audio and is not thread-safe.
    sample_rate, lock = models.enhancers[ENHANCED].sample_rate, threading.Lock()

    def load_recording(index: int, store: WaveformStore) -> RecordingVersions:
        with lock:
            mixture = mixtures[index]
        recording = RecordingVersions.from_arrays(
            mixture.name, {CLEAN: mixture.clean, NOISY: mixture.noisy}, sample_rate
        )
        recording.conditions = {"snr_db": mixture.snr_db, "noise_type": mixture.noise_type}
        recording.conditions |= getattr(mixture, "conditions", None) or {}
        return models.add_outputs(recording, store)

    return evaluate_recordings(
        load_recording,
        [f"mixture {index}" for index in range(len(mixtures))],
        Path(output_directory),
        selected,
        history=history,
        models=models.measure_costs(),
        notes=[RECOGNIZED_REFERENCE_NOTE for metric in selected if metric.name == "wer"],
    )


def evaluate_directories(
    clean_directory: str | Path | None,
    noisy_directory: str | Path | None,
    output_directory: str | Path,
    *,
    enhanced_directories: Sequence[str | Path] = (),
    model_directory: str | Path | Sequence[str | Path] | None = None,
    conditions_path: str | Path | None = None,
    trust_model_code: bool = False,
    manifest_path: str | Path | None = None,
    data_root: str | Path | None = None,
    metrics: Iterable[MetricSpec] | None = None,
    transcripts_path: str | Path | None = None,
    whisper_model: str | None = None,
    language: str | None = None,
    dereverb: float | None = None,
    remove_delays: bool = True,
) -> dict[str, Any]:
    """Score the files that match by name in each directory, write the output files and return the summary.

    Args:
        clean_directory: The references. With None, only the metrics that need none are computed.
        noisy_directory: The unprocessed input.
        output_directory: Receives `scores.csv`, `summary.json` and `report.html`.
        enhanced_directories: Outputs of other tools.
        model_directory: One or more models that enhance the noisy files (default: the shipped one, unless there are
            `enhanced_directories`).
        conditions_path: Lines of `name noise_type snr_db` (default: VoiceBank-DEMAND's log beside its test set).
        trust_model_code: Whether the model directories may name classes from outside `dse_sb`.
        manifest_path: A manifest of pairs, in place of `clean_directory` and `noisy_directory`.
        data_root: The value of `$data_root` in that manifest.
        metrics: Names and functions, as for `select_metrics`. The default is all that apply, and `wer` only if
            `transcripts_path`, `whisper_model` or `language` is given.
        transcripts_path: A directory or a file of transcripts (default: those beside the audio or in the manifest).
        whisper_model: The recognizer of `wer`: a Hugging Face repository or a directory.
        language: The code of the spoken language (default: detected in each file).
        dereverb: The amount of dereverberation of every model, from 0 to 1.
        remove_delays: Whether a version that lags or leads its reference is aligned before it is scored.
    """
    sources = [model_directory] if isinstance(model_directory, str | Path) else list(model_directory or ())
    sources = sources or ([] if enhanced_directories else ["pretrained"])
    has_wer_option = any(option is not None for option in (transcripts_path, whisper_model, language))
    selected = select_metrics(
        metrics, DEFAULT_NAMES + ("wer",) * has_wer_option, bool(clean_directory or manifest_path)
    )
    has_wer = any(metric.name == "wer" for metric in selected)
    for is_invalid, message in (
        (bool(noisy_directory) == bool(manifest_path), "give either --noisy or --manifest"),
        (clean_directory and manifest_path, "--manifest names the references, so it excludes --clean"),
        (data_root and not manifest_path, "--data-root applies only to --manifest"),
        (dereverb is not None and not sources, "--dereverb applies to models, but there is only --enhanced"),
        (has_wer_option and not has_wer, "--transcripts, --whisper-model and --language need wer in --metrics"),
    ):
        if is_invalid:
            raise SettingError(message)
    output_paths = {Path(output_directory, name).resolve() for name in (SCORES_NAME, SUMMARY_NAME, REPORT_NAME)}
    for path in filter(None, (manifest_path, conditions_path, transcripts_path)):
        if Path(path).resolve() in output_paths:
            raise SettingError(f"the results would replace the input {path}; choose another output directory")
    if whisper_model or language:
        selected = [create_wer_metric(whisper_model, language) if item.name == "wer" else item for item in selected]

    systems = name_systems([*enhanced_directories, *sources])
    directories = {system: Path(path) for system, path in zip(systems, enhanced_directories, strict=False)}
    inputs = {role: Path(path) for role, path in ((CLEAN, clean_directory), (NOISY, noisy_directory)) if path}
    if manifest_path:
        groups, skipped = match_manifest(Path(manifest_path), Path(data_root) if data_root else None, directories)
    else:
        groups, skipped = match_directories(inputs | directories)
    check_any_scored(len(groups), skipped)
    add_conditions(groups, skipped, Path(conditions_path) if conditions_path else None, inputs.get(NOISY))
    notes = []
    if has_wer and not add_transcripts(groups, Path(transcripts_path) if transcripts_path else None, inputs):
        notes.append(RECOGNIZED_REFERENCE_NOTE)
    options = {} if dereverb is None else {"dereverb": dereverb}
    models = ModelSystems(dict(zip(systems[len(directories) :], sources, strict=True)), trust_model_code, **options)
    return evaluate_recordings(
        lambda index, store: models.add_outputs(groups[index].read_recording(store), store),
        [group.name for group in groups],
        Path(output_directory),
        selected,
        remove_delays=remove_delays,
        skipped=skipped,
        models=models.measure_costs(),
        notes=notes,
    )
