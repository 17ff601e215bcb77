"""STOI (Taal et al., 2011) and ESTOI (Jensen and Taal, 2016), from one analysis of the reference.

The results equal pystoi's. Both scores of any number of estimates share the resampling and the band envelopes.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dse_sb.evaluation.metrics.inputs import Reference, UnscorableError, check_signal
from dse_sb.evaluation.metrics.polyphase import ResampledWaveform
from dse_sb.evaluation.waveforms import Waveform, compute_power_spectra, iterate_frames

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


def resample_for_stoi(waveform: Waveform, sample_rate: int) -> Waveform:
    """Convert `waveform` to 10 kHz: an array at once, and a scratch file on access."""
    resampled = ResampledWaveform(waveform, sample_rate, SAMPLE_RATE, design_resampling_filter)
    return resampled[:] if isinstance(waveform, np.ndarray) else resampled


def iterate_windowed_frames(waveform: Waveform) -> Iterator[np.ndarray]:
    """Yield chunks `[frames, FRAME_SAMPLES]`. A frame that ends on the last sample is not part of STOI."""
    frame_count = (len(waveform) - 1 - FRAME_SAMPLES) // HOP_SAMPLES + 1
    if frame_count <= SEGMENT_FRAMES:
        raise UnscorableError(TOO_SHORT_REASON)
    return (frames * WINDOW for frames in iterate_frames(waveform, FRAME_SAMPLES, HOP_SAMPLES, frame_count))


def compute_envelope_segments(waveform: Waveform, is_speech: np.ndarray) -> np.ndarray:
    """Overlap-add the frames that `is_speech` selects, and return band magnitudes `[segments, bands, frames]`."""
    envelopes = np.empty((len(BAND_EDGES) - 1, is_speech.sum() - 1))
    frames, input_index, output_index = np.zeros((1, FRAME_SAMPLES)), 0, 0
    for chunk in iterate_windowed_frames(waveform):
        frames = np.concatenate([frames[-2:], chunk[is_speech[input_index : input_index + len(chunk)]]])
        hops = frames[1:, :HOP_SAMPLES] + frames[:-1, HOP_SAMPLES:]
        power = compute_power_spectra(np.hstack([hops[:-1], hops[1:]]) * WINDOW, FFT_SIZE)
        band_power = np.add.reduceat(power, BAND_EDGES, axis=1)[:, :-1]
        envelopes[:, output_index : output_index + len(power)] = np.sqrt(band_power).T
        input_index, output_index = input_index + len(chunk), output_index + len(power)
    return sliding_window_view(envelopes, SEGMENT_FRAMES, axis=1).swapaxes(0, 1)


def compute_norms(values: np.ndarray) -> np.ndarray:
    """Return the Euclidean norms along the last axis, which is kept."""
    return np.sqrt(np.einsum("...i,...i->...", values, values))[..., None]


def standardize_rows(values: np.ndarray) -> np.ndarray:
    """Return `values` with zero mean and unit norm along the last axis. A constant row becomes zero."""
    centered = values - np.einsum("...i->...", values)[..., None] / values.shape[-1]
    centered *= 1 / (compute_norms(centered) + EPSILON)
    return centered


class IntelligibilityScorer:
    """Scores `stoi` and `estoi`. Raises `UnscorableError` if the reference has too little speech."""

    def __init__(self, reference: Reference) -> None:
        self.sample_rate = reference.sample_rate
        clean = resample_for_stoi(reference.get_clean(), self.sample_rate)
        power = np.concatenate([np.vecdot(frames, frames) for frames in iterate_windowed_frames(clean)])
        self.is_speech = power > SPEECH_POWER_RATIO * power.max()
        if self.is_speech.sum() <= SEGMENT_FRAMES:
            raise UnscorableError(TOO_SHORT_REASON)
        self.segments = compute_envelope_segments(clean, self.is_speech)

    def __call__(self, estimate: Waveform) -> dict[str, float]:
        """Return the scores of `estimate`."""
        check_signal(estimate)
        segments = compute_envelope_segments(resample_for_stoi(estimate, self.sample_rate), self.is_speech)
        stoi_sum = estoi_sum = 0.0
        for start in range(0, len(segments), SEGMENTS_PER_CHUNK):
            clean, degraded = (values[start : start + SEGMENTS_PER_CHUNK] for values in (self.segments, segments))
            clean_rows = standardize_rows(clean)
            scaled = degraded * (compute_norms(clean) / (compute_norms(degraded) + EPSILON))
            stoi_sum += (standardize_rows(np.minimum(scaled, CLIPPING_FACTOR * clean)) * clean_rows).sum()
            degraded_columns = standardize_rows(standardize_rows(degraded).swapaxes(1, 2))
            estoi_sum += (degraded_columns * standardize_rows(clean_rows.swapaxes(1, 2))).sum()
        segment_count, band_count, _ = segments.shape
        return {
            "stoi": float(stoi_sum / (segment_count * band_count)),
            "estoi": float(estoi_sum / (segment_count * SEGMENT_FRAMES)),
        }
