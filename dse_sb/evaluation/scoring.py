"""All scores of one recording. These functions run in the scoring processes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from dse_sb.audio import resample_audio
from dse_sb.evaluation.alignment import estimate_delay
from dse_sb.evaluation.intelligibility import IntelligibilityReference
from dse_sb.evaluation.metrics import compute_pesq, compute_si_sdr
from dse_sb.evaluation.spectra import MEL_SAMPLE_RATE, compute_log_mel_db
from dse_sb.evaluation.validity import UnscorableError, check_pair

NOISY, ENHANCED = "noisy", "enhanced"
METRICS = ("pesq", "stoi", "estoi", "si_sdr", "noise_reduction", "speech_distortion")

# A score, or the reason why there is none.
Score = float | str


@dataclass
class Recording:
    """The versions of one file, all float32 `[time, channels]` of one shape at `sample_rate` Hz.

    `signals` maps each system's name to its output, and starts with `NOISY`, the unprocessed input. `clean` is None
    if there is no reference.
    """

    name: str
    sample_rate: int
    clean: np.ndarray | None
    signals: dict[str, np.ndarray]
    snr_db: float | None = None
    noise_type: str | None = None


@dataclass
class FileScores:
    """The result for one `Recording`: `scores[system][metric]`, and the delay in ms of each system that has one."""

    name: str
    snr_db: float | None
    noise_type: str | None
    scores: dict[str, dict[str, Score]]
    delays_ms: dict[str, float] = field(default_factory=dict)


def list_channels(reference: np.ndarray) -> list[int]:
    """Return the indices of the channels of `reference` that are not digital silence, or `[0]` if there is none."""
    return np.flatnonzero(reference.any(axis=0)).tolist() or [0]


def average_channels(scores: list[Score]) -> Score:
    """Return the mean of the channels' `scores`, or the first reason if a channel has no score."""
    reasons = [score for score in scores if isinstance(score, str)]
    return reasons[0] if reasons else fmean(map(float, scores))


def score_pesq(clean: np.ndarray, signal: np.ndarray, sample_rate: int) -> Score:
    """Return the mean PESQ over the channels of `signal` against `clean`, both `[time, channels]`."""
    try:
        return fmean(compute_pesq(clean[:, index], signal[:, index], sample_rate) for index in list_channels(clean))
    except UnscorableError as error:
        return str(error)


def score_intelligibility(
    clean: np.ndarray, signals: dict[str, np.ndarray], sample_rate: int
) -> Iterator[tuple[str, str, Score]]:
    """Yield `(system, metric, score)` for STOI and ESTOI of one channel."""
    reference = None
    for system, signal in signals.items():
        scores: tuple[Score, Score]
        try:
            reference = reference or IntelligibilityReference(clean, sample_rate)
            scores = reference.compute_scores(signal)
        except UnscorableError as error:
            scores = str(error), str(error)
        yield system, "stoi", scores[0]
        yield system, "estoi", scores[1]


def score_si_sdr(clean: np.ndarray, signals: dict[str, np.ndarray]) -> Iterator[tuple[str, str, Score]]:
    """Yield `(system, "si_sdr", score)` for one channel."""
    for system, signal in signals.items():
        try:
            yield system, "si_sdr", compute_si_sdr(clean, signal)
        except UnscorableError as error:
            yield system, "si_sdr", str(error)


def score_log_mel(
    references: dict[str, np.ndarray], signals: dict[str, np.ndarray], sample_rate: int
) -> Iterator[tuple[str, str, Score]]:
    """Yield `(system, metric, score)`: the mean absolute log-mel difference in dB from each metric's reference."""
    spectra: dict[int, np.ndarray] = {}

    def get_spectrum(waveform: np.ndarray) -> np.ndarray:
        if id(waveform) not in spectra:
            spectra[id(waveform)] = compute_log_mel_db(resample_audio(waveform, sample_rate, MEL_SAMPLE_RATE))
        return spectra[id(waveform)]

    for metric, reference in references.items():
        for system, signal in signals.items():
            try:
                check_pair(reference, signal)
                yield system, metric, float(np.abs(get_spectrum(signal) - get_spectrum(reference)).mean())
            except UnscorableError as error:
                yield system, metric, str(error)


def score_recording(recording: Recording) -> FileScores:
    """Compute the delays and each metric but PESQ. Without a reference, the only metric is the noise reduction."""
    sample_rate = recording.sample_rate
    reference = recording.signals[NOISY] if recording.clean is None else recording.clean
    channel_scores: dict[tuple[str, str], list[Score]] = defaultdict(list)
    for index in (channel_indices := list_channels(reference)):
        signals = {system: signal[:, index] for system, signal in recording.signals.items()}
        mel_references, entries = {"noise_reduction": signals[NOISY]}, []
        if recording.clean is not None:
            clean = mel_references["speech_distortion"] = recording.clean[:, index]
            entries = [*score_intelligibility(clean, signals, sample_rate), *score_si_sdr(clean, signals)]
        for system, metric, score in (*entries, *score_log_mel(mel_references, signals, sample_rate)):
            channel_scores[system, metric].append(score)

    result = FileScores(recording.name, recording.snr_db, recording.noise_type, {name: {} for name in signals})
    for (system, metric), scores in channel_scores.items():
        result.scores[system][metric] = average_channels(scores)
    for system, signal in recording.signals.items():
        pair = reference[:, channel_indices[0]], signal[:, channel_indices[0]]
        if len(reference) and np.isfinite(pair).all() and (delay_samples := estimate_delay(*pair, sample_rate)):
            result.delays_ms[system] = 1000 * delay_samples / sample_rate
    return result
