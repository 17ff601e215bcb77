"""Wide-band PESQ (ITU-T P.862.2) of audio of any length, from the optional `pesq` package.

Its C code holds 50 utterances in fixed arrays and writes past them, which corrupts the score or aborts the process.
"""

import importlib.util
import math
from itertools import pairwise

import numpy as np

from dse_sb.audio import resample_audio
from dse_sb.evaluation.validity import UnscorableError, check_pair

SAMPLE_RATE, FRAME_SAMPLES, FRAMES_PER_SECOND = 16000, 64, 250
# An utterance and the pause after it span at least 97 frames, so 50 of them never fit into SEGMENT_FRAMES.
SEGMENT_FRAMES, WHOLE_FILE_FRAMES = 19 * FRAMES_PER_SECOND, 60 * FRAMES_PER_SECOND
PAUSE_FRAMES, MAX_PAUSE_COUNT = 50, 40
SPEECH_POWER_RATIO = 10 ** (-40 / 10)
NOT_INSTALLED_REASON = "the pesq package is not installed (pip install 'dse-sb[pesq]')"


def is_pesq_installed() -> bool:
    """Return whether the `pesq` package can be imported."""
    return importlib.util.find_spec("pesq") is not None


def compute_frame_power(waveform: np.ndarray) -> np.ndarray:
    """Return the energy of each complete 4 ms frame of `waveform`, `[time]` at 16 kHz."""
    frames = waveform[: len(waveform) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    return np.einsum("ft,ft->f", frames, frames, dtype=float)


def count_pauses(power: np.ndarray) -> int:
    """Return the largest number of 200 ms pauses that any plausible voice activity threshold finds in `power`."""
    thresholds = power.mean() * np.logspace(-5, 0, 21)
    return max(int((np.diff(np.flatnonzero(power > threshold)) > PAUSE_FRAMES).sum()) for threshold in thresholds)


def split_reference(clean: np.ndarray) -> list[tuple[slice, int]]:
    """Return the sample ranges of `clean` (16 kHz) that PESQ can score safely, each with its weight.

    A long reference is cut at its quietest points, and a segment's weight is its number of speech frames.
    """
    power = compute_frame_power(clean)
    if len(power) <= SEGMENT_FRAMES or (len(power) <= WHOLE_FILE_FRAMES and count_pauses(power) < MAX_PAUSE_COUNT):
        return [(slice(None), 1)]
    smoothed_power = np.convolve(power, np.ones(PAUSE_FRAMES), "same")
    boundaries = [0]
    while len(power) - boundaries[-1] > SEGMENT_FRAMES:
        first = boundaries[-1] + SEGMENT_FRAMES // 3
        last = min(boundaries[-1] + SEGMENT_FRAMES, len(power) - SEGMENT_FRAMES // 3)
        boundaries.append(first + int(smoothed_power[first:last].argmin()))
    is_speech = power > SPEECH_POWER_RATIO * power.max()
    return [
        (slice(start * FRAME_SAMPLES, stop * FRAME_SAMPLES), speech_frame_count)
        for start, stop in pairwise([*boundaries, len(power)])
        if (speech_frame_count := int(is_speech[start:stop].sum()))
    ]


def compute_pesq(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """Return the wide-band PESQ (1.04 to 4.64) of `estimate` against `clean`, both `[time]` at `sample_rate` Hz.

    Other sample rates are converted to 16 kHz. Raises `UnscorableError` where the score is undefined.
    """
    try:
        import pesq
    except ModuleNotFoundError:
        raise UnscorableError(NOT_INSTALLED_REASON) from None
    check_pair(clean, estimate)
    clean, estimate = (resample_audio(waveform, sample_rate, SAMPLE_RATE) for waveform in (clean, estimate))
    if len(clean) < SAMPLE_RATE // 4:
        raise UnscorableError("the reference is shorter than 0.25 s")
    scores, weights = [], []
    for segment, weight in split_reference(clean):
        score = pesq.pesq(SAMPLE_RATE, clean[segment], estimate[segment], "wb", pesq.PesqError.RETURN_VALUES)
        if score == pesq.PesqError.NO_UTTERANCES_DETECTED:
            continue
        if math.isnan(score):
            raise UnscorableError("the signal is silent where the reference has speech")
        if score < 0:
            raise UnscorableError(f"pesq failed with error code {score}")
        scores.append(score)
        weights.append(weight)
    if not scores:
        raise UnscorableError("PESQ detects no utterance in the reference")
    return float(np.average(scores, weights=weights))
