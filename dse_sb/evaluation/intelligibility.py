"""STOI (Taal et al., 2011) and ESTOI (Jensen and Taal, 2016), from one analysis of the reference.

The results equal pystoi's. Both scores of any number of estimates share the resampling and the band envelopes.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dse_sb.evaluation.spectra import iterate_power_spectra
from dse_sb.evaluation.validity import UnscorableError, check_pair, check_signal

SAMPLE_RATE, FRAME_SAMPLES, HOP_SAMPLES, FFT_SIZE = 10000, 256, 128, 512
SEGMENT_FRAMES, SEGMENTS_PER_CHUNK = 30, 128
SPEECH_POWER_RATIO = 10 ** (-40 / 10)
CLIPPING_FACTOR = 1 + 10 ** (15 / 20)
STOPBAND_DB = 60
WINDOW = np.hanning(FRAME_SAMPLES + 2)[1:-1]
# The FFT bins that bound 15 one-third octave bands, the first centered at 150 Hz.
BAND_EDGES = np.rint(150 * 2 ** ((np.arange(16) - 0.5) / 3) * FFT_SIZE / SAMPLE_RATE).astype(int)
EPSILON = np.finfo(float).eps
TOO_SHORT_REASON = f"the reference has under {SEGMENT_FRAMES * HOP_SAMPLES / SAMPLE_RATE:.1f} s of speech"


@lru_cache(maxsize=4)
def design_resampling_filter(up: int, down: int) -> np.ndarray:
    """Return the Kaiser low-pass filter of Octave's `resample`, which STOI's reference values were computed with."""
    cutoff = 0.5 / max(up, down)
    half_length = math.ceil((STOPBAND_DB - 8) / (2.8714 * cutoff))
    taps = np.sinc(2 * cutoff * np.arange(-half_length, half_length + 1))
    taps *= np.kaiser(len(taps), 0.1102 * (STOPBAND_DB - 8.7))
    return taps * (up / taps.sum())


def resample_for_stoi(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """Convert `waveform`, `[time]`, to 10 kHz. This is `scipy.signal.resample_poly` without its 0.7 s import."""
    if sample_rate == SAMPLE_RATE:
        return waveform.astype(float)
    divisor = math.gcd(SAMPLE_RATE, sample_rate)
    up, down = SAMPLE_RATE // divisor, sample_rate // divisor
    taps = design_resampling_filter(up, down)
    margin = len(taps) // up + 1
    padded = np.pad(waveform.astype(float), margin)
    output = np.empty(-(-len(waveform) * up // down))
    for phase in range(min(up, len(output))):
        last_index, first_tap = divmod(phase * down + len(taps) // 2, up)
        phase_taps, phase_output = taps[first_tap::up][::-1].copy(), output[phase::up]
        windows = sliding_window_view(padded, len(phase_taps))[margin + last_index + 1 - len(phase_taps) :: down]
        phase_output[:] = np.vecdot(windows[: len(phase_output)], phase_taps)
    return output


def split_frames(waveform: np.ndarray) -> np.ndarray:
    """Return a view `[frames, FRAME_SAMPLES]`. A frame that ends on the last sample is not part of STOI."""
    if len(waveform) <= FRAME_SAMPLES:
        raise UnscorableError(TOO_SHORT_REASON)
    return sliding_window_view(waveform[:-1], FRAME_SAMPLES)[::HOP_SAMPLES]


def compute_envelope_segments(frames: np.ndarray) -> np.ndarray:
    """Overlap-add the speech `frames`, and return their band magnitudes as `[segments, bands, SEGMENT_FRAMES]`."""
    speech = np.zeros((len(frames) + 1, HOP_SAMPLES))
    speech[:-1] = frames[:, :HOP_SAMPLES] * WINDOW[:HOP_SAMPLES]
    speech[1:] += frames[:, HOP_SAMPLES:] * WINDOW[HOP_SAMPLES:]
    chunks = iterate_power_spectra(split_frames(speech.ravel()), WINDOW, FFT_SIZE)
    band_power = np.concatenate([np.add.reduceat(power, BAND_EDGES, axis=1)[:, :-1] for power in chunks])
    envelopes = np.ascontiguousarray(np.sqrt(band_power).T)
    return sliding_window_view(envelopes, SEGMENT_FRAMES, axis=1).swapaxes(0, 1)


def compute_norms(values: np.ndarray) -> np.ndarray:
    """Return the Euclidean norms along the last axis, which is kept."""
    return np.sqrt(np.einsum("...i,...i->...", values, values))[..., None]


def standardize_rows(values: np.ndarray) -> np.ndarray:
    """Return `values` with zero mean and unit norm along the last axis. A constant row becomes zero."""
    centered = values - np.einsum("...i->...", values)[..., None] / values.shape[-1]
    centered *= 1 / (compute_norms(centered) + EPSILON)
    return centered


class IntelligibilityReference:
    """The analysis of `clean`, `[time]` at `sample_rate` Hz. Raises `UnscorableError` if it has too little speech."""

    def __init__(self, clean: np.ndarray, sample_rate: int) -> None:
        check_signal(clean, "reference")
        self.clean, self.sample_rate = clean, sample_rate
        frames = split_frames(resample_for_stoi(clean, sample_rate))
        power = np.einsum("ft,ft,t->f", frames, frames, WINDOW**2)
        self.is_speech = power > SPEECH_POWER_RATIO * power.max()
        if self.is_speech.sum() <= SEGMENT_FRAMES:
            raise UnscorableError(TOO_SHORT_REASON)
        self.segments = compute_envelope_segments(frames[self.is_speech])

    def compute_scores(self, estimate: np.ndarray) -> tuple[float, float]:
        """Return STOI and ESTOI of `estimate`, which has the shape and sample rate of the reference."""
        check_pair(self.clean, estimate)
        frames = split_frames(resample_for_stoi(estimate, self.sample_rate))
        segments = compute_envelope_segments(frames[self.is_speech])
        stoi_sum = estoi_sum = 0.0
        for start in range(0, len(segments), SEGMENTS_PER_CHUNK):
            clean, degraded = (values[start : start + SEGMENTS_PER_CHUNK] for values in (self.segments, segments))
            clean_rows = standardize_rows(clean)
            scaled = degraded * (compute_norms(clean) / (compute_norms(degraded) + EPSILON))
            stoi_sum += (standardize_rows(np.minimum(scaled, CLIPPING_FACTOR * clean)) * clean_rows).sum()
            degraded_columns = standardize_rows(standardize_rows(degraded).swapaxes(1, 2))
            estoi_sum += (degraded_columns * standardize_rows(clean_rows.swapaxes(1, 2))).sum()
        segment_count, band_count, _ = segments.shape
        return float(stoi_sum / (segment_count * band_count)), float(estoi_sum / (segment_count * SEGMENT_FRAMES))
