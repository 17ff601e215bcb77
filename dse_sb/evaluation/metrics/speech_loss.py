"""The fraction of the input's speech that an enhancer removed, and the times at which it did."""

import numpy as np

from dse_sb.evaluation.metrics.inputs import WIDE_BAND_RATE, DetailedScore, Reference, Scorer, check_signal
from dse_sb.evaluation.metrics.voice_activity import FRAME_SAMPLES, analyze_frames, detect_voice, sum_neighbors
from dse_sb.evaluation.recordings import TimeSpan
from dse_sb.evaluation.waveforms import Waveform

# Levels are compared over 0.3 s. Removing all noise at an SNR of -10 dB lowers them by less than the first attenuation,
# from which a frame's loss rises linearly to 1 at the second.
SMOOTHING_FRAMES, ATTENUATION_RANGE_DB = 9, (12, 24)
# The attenuation of the best-preserved frames is the system's gain, up to this limit.
GAIN_QUANTILE, MAX_GAIN_REDUCTION_DB = 0.1, 15
# A recording counts as having at least 1 s of speech, so that a false detection in noise alone is no total loss.
MIN_VOICE_FRAMES = 31
# Lost frames form one span across gaps of up to 0.5 s. A span has at least 0.25 s of them.
MAX_GAP_FRAMES, MIN_SPAN_FRAMES = 16, 8


def find_spans(frame_indices: np.ndarray, duration_seconds: float) -> list[TimeSpan]:
    """Return the times of the runs in the sorted `frame_indices`."""
    runs = np.split(frame_indices, np.flatnonzero(np.diff(frame_indices) > MAX_GAP_FRAMES) + 1)
    frame_seconds = FRAME_SAMPLES / WIDE_BAND_RATE
    return [
        (round(int(run[0]) * frame_seconds, 2), round(min(int(run[-1] + 1) * frame_seconds, duration_seconds), 2))
        for run in runs
        if len(run) >= MIN_SPAN_FRAMES
    ]


def create_speech_loss_scorer(reference: Reference) -> Scorer:
    """Return the scorer of `speech_loss`, which is 0 for an input without a voice."""
    check_signal(reference.noisy, "input", allow_silence=True)
    is_voice, noisy_power = detect_voice(reference.noisy)

    def compute_levels_db(power: np.ndarray) -> np.ndarray:
        return 10 * np.log10(sum_neighbors(power * is_voice, SMOOTHING_FRAMES)[is_voice] + 1e-30)

    def score_estimate(estimate: Waveform) -> dict[str, DetailedScore]:
        check_signal(estimate, allow_silence=True)
        if estimate is reference.noisy or not is_voice.any():
            return {"speech_loss": DetailedScore(0.0)}
        attenuation_db = compute_levels_db(noisy_power) - compute_levels_db(analyze_frames(estimate)[0])
        attenuation_db -= min(np.quantile(attenuation_db, GAIN_QUANTILE), MAX_GAIN_REDUCTION_DB)
        losses = np.interp(attenuation_db, ATTENUATION_RANGE_DB, (0, 1))
        spans = find_spans(np.flatnonzero(is_voice)[losses > 0.5], len(estimate) / WIDE_BAND_RATE)
        loss = float(losses.sum() / max(len(losses), MIN_VOICE_FRAMES))
        return {"speech_loss": DetailedScore(loss, damage_spans=spans)}

    return score_estimate
