"""The scores of one recording: its versions are converted and aligned, and each analysis runs on its executor."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from functools import cache, cached_property
from statistics import fmean

from dse_sb.evaluation.alignment import estimate_delay
from dse_sb.evaluation.metrics.definition import Analysis, Metric
from dse_sb.evaluation.metrics.inputs import DetailedScore, Reference, UnscorableError
from dse_sb.evaluation.recordings import CLEAN, NOISY, FileScores, RecordingVersions, Score
from dse_sb.evaluation.waveforms import Waveform, WaveformStore, crop_waveform

type SystemScores = dict[str, Mapping[str, Score | DetailedScore]]


class AlignedVersions:
    """The channels of a recording's versions at the reference's rate, of one length, and aligned if `remove_delays`."""

    def __init__(self, recording: RecordingVersions, store: WaveformStore, remove_delays: bool) -> None:
        self.recording, self.store, self.remove_delays = recording, store, remove_delays
        self.sample_rate, self.channel_indices = recording.reference.sample_rate, recording.list_active_channels()
        self.waveforms: dict[tuple[str, int | None, int, bool], Waveform] = {}
        self.sample_count = min(len(self.get_original(role, self.channel_indices[0])) for role in recording.audio)

    @cached_property
    def delays(self) -> dict[str, int]:
        """The lag in samples of each system behind the reference."""
        channels = {
            role: crop_waveform(self.get_original(role, self.channel_indices[0]), 0, self.sample_count)
            for role in self.recording.audio
        }
        reference = channels.pop(CLEAN if CLEAN in channels else NOISY)
        return {role: estimate_delay(reference, channel, self.sample_rate) for role, channel in channels.items()}

    def get_original(self, role: str, channel_index: int | None, sample_rate: int | None = None) -> Waveform:
        """Return a channel, or for None the mean of all, at `sample_rate` (default: the reference's)."""
        channels, source_rate = self.recording.audio[role]
        sample_rate = sample_rate or self.sample_rate
        if (key := (role, 0 if len(channels) == 1 else channel_index, sample_rate, False)) not in self.waveforms:
            waveform = self.store.mix_channels(channels) if channel_index is None else channels[channel_index]
            self.waveforms[key] = self.store.resample_waveform(waveform, source_rate, sample_rate)
        return self.waveforms[key]

    def get_aligned(self, role: str, channel_index: int | None, sample_rate: int | None = None) -> Waveform:
        """Return what `get_original` returns, aligned with the reference and of the common length."""
        sample_rate = sample_rate or self.sample_rate
        if (key := (role, channel_index, sample_rate, True)) not in self.waveforms:
            if self.remove_delays and (delay := self.delays.get(role, 0)):
                # At another rate, the delay is no whole number of samples.
                shifted = crop_waveform(self.get_original(role, channel_index), delay, self.sample_count)
                waveform = self.store.resample_waveform(shifted, self.sample_rate, sample_rate)
            else:
                waveform = self.get_original(role, channel_index, sample_rate)
            self.waveforms[key] = crop_waveform(
                waveform, 0, int(self.sample_count * sample_rate / self.sample_rate + 0.5)
            )
        return self.waveforms[key]


def run_analysis(analysis: Analysis, reference: Reference, estimates: dict[str, Waveform]) -> SystemScores:
    """Return the scores of each system's channel in `estimates`, or the reasons why it has none."""
    get_scorer, scores = cache(lambda: analysis.create_scorer(reference)), {}
    for system, estimate in estimates.items():
        try:
            scores[system] = get_scorer()(estimate)
        except UnscorableError as error:
            scores[system] = dict.fromkeys(reference.metric_names, str(error))
    return scores


def submit_analysis(
    executor: Executor, analysis: Analysis, names: list[str], versions: AlignedVersions, systems: Sequence[str]
) -> list[Future[SystemScores]]:
    """Submit a task for each channel of `versions`, and one for each system if these share no work."""
    recording, sample_rate = versions.recording, analysis.sample_rate or versions.sample_rate
    selections: dict[str, Sequence[int | None]] = {
        "each": versions.channel_indices,
        "first": versions.channel_indices[:1],
        "mean": [None],
    }
    futures = []
    for channel_index in selections[analysis.channels]:
        if analysis.is_standalone:
            for system in systems:
                own_rate = analysis.sample_rate or recording.audio[system].sample_rate
                waveform = versions.get_original(system, channel_index, own_rate)
                reference = Reference(own_rate, None, waveform, None, names)
                futures.append(executor.submit(run_analysis, analysis, reference, {system: waveform}))
            continue
        aligned = {role: versions.get_aligned(role, channel_index, sample_rate) for role in recording.audio}
        reference = Reference(sample_rate, aligned.get(CLEAN), aligned[NOISY], recording.transcript, names)
        futures.append(executor.submit(run_analysis, analysis, reference, {name: aligned[name] for name in systems}))
    return futures


def record_score(result: FileScores, system: str, name: str, channel_scores: list[Score | DetailedScore]) -> None:
    """Store in `result` the mean of `channel_scores`, or the first reason if a channel has no score."""
    details = [
        item if isinstance(item, tuple) else DetailedScore(item) for item in channel_scores if not isinstance(item, str)
    ]
    if len(details) < len(channel_scores):
        result.scores[system][name] = next(item for item in channel_scores if isinstance(item, str))
        return
    mean = fmean(item.value for item in details)
    result.scores[system][name] = mean if math.isfinite(mean) else f"the metric returned {mean}"
    if details[0].weight is not None:
        result.weights[name] = details[0].weight
    for start, stop in sorted(span for item in details for span in item.damage_spans):
        spans = result.damage_spans.setdefault(system, [])
        if spans and start <= spans[-1][1]:
            start, stop = spans[-1][0], max(stop, spans.pop()[1])
        spans.append((start, stop))


def score_recording(
    versions: AlignedVersions, metrics: Sequence[Metric], executors: Mapping[str, Executor], systems: Sequence[str]
) -> FileScores:
    """Compute `metrics` for `systems`. `executors` has an entry for each value of `Analysis.executor`."""
    analyses = defaultdict(list)
    for metric in metrics:
        analyses[metric.analysis].append(metric.name)
    futures = [
        future
        for analysis, names in analyses.items()
        for future in submit_analysis(executors[analysis.executor], analysis, names, versions, systems)
    ]
    channel_scores = defaultdict(list)
    for future in futures:
        for system, scores in future.result().items():
            for name, score in scores.items():
                channel_scores[system, name].append(score)
    recording = versions.recording
    result = FileScores(recording.name, {system: {} for system in systems}, recording.conditions)
    result.adjustments = recording.adjustments
    # Validation, which scores one system in each epoch, reports no delays.
    if len(systems) > 1 or versions.remove_delays:
        result.delays_ms = {role: 1000 * lag / versions.sample_rate for role, lag in versions.delays.items() if lag}
    for system in systems:
        for metric in metrics:
            if (system, metric.name) in channel_scores:
                record_score(result, system, metric.name, channel_scores[system, metric.name])
    return result
