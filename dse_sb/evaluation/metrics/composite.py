"""CSIG, CBAK and COVL (Hu and Loizou, 2008) at 16 kHz, with the parameters of Loizou's reference implementation.

Each is linear in wide-band PESQ, the log-likelihood ratio (LLR) of linear predictors, Klatt's weighted spectral
slope (WSS) and the segmental SNR.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from dse_sb.evaluation.metrics.inputs import WIDE_BAND_RATE
from dse_sb.evaluation.waveforms import Waveform, compute_power_spectra, iterate_frames

# The constant, and the coefficients of PESQ, LLR, WSS and segmental SNR.
COMPOSITE_COEFFICIENTS = {
    "csig": (3.093, 0.603, -1.029, -0.009, 0),
    "cbak": (1.634, 0.478, 0, -0.007, 0.063),
    "covl": (1.594, 0.805, -0.512, -0.007, 0),
}
FRAME_SAMPLES, HOP_SAMPLES, FFT_SIZE, PREDICTOR_ORDER = 480, 120, 1024, 16
WINDOW = np.hanning(FRAME_SAMPLES + 2)[1:-1]
LAG_INDICES = np.abs(np.subtract.outer(*[np.arange(PREDICTOR_ORDER + 1)] * 2))
# LLR and WSS leave out the frames with the largest distances.
RETAINED_FRACTION = 0.95
SNR_RANGE_DB, BAND_POWER_FLOOR = (-10, 35), 1e-10
# The first critical band is centered at 50 Hz, and each center lies one bandwidth above the previous one.
BANDWIDTHS_HZ = np.array([
    70, 70, 70, 70, 70, 70, 70, 77.3724, 86.0056, 95.3398, 105.411, 116.256, 127.914, 140.423, 153.823, 168.154,
    183.457, 199.776, 217.153, 235.631, 255.255, 276.072, 298.126, 321.465, 346.136,
])  # fmt: skip
GLOBAL_PEAK_CONSTANT_DB, LOCAL_PEAK_CONSTANT_DB = 20, 1
EPSILON = np.finfo(float).eps


class FrameAnalysis(NamedTuple):
    """A chunk of windowed frames and what the three distances need of them. Axis 0 is the frame."""

    frames: np.ndarray
    autocorrelation: np.ndarray
    predictor: np.ndarray
    slopes_db: np.ndarray
    slope_weights: np.ndarray


@cache
def create_band_filters() -> np.ndarray:
    """Return the Gaussian critical-band filters `[bands, bins]`, without the bins above the highest band."""
    bin_hz = WIDE_BAND_RATE / FFT_SIZE
    center_bins = (50 + np.cumsum(BANDWIDTHS_HZ) - BANDWIDTHS_HZ) // bin_hz
    offsets = (np.arange(FFT_SIZE // 2) - center_bins[:, None]) * bin_hz / BANDWIDTHS_HZ[:, None]
    filters = np.exp(-11 * offsets**2) * BANDWIDTHS_HZ[0] / BANDWIDTHS_HZ[:, None]
    filters[filters <= np.exp(-30 / 4.606)] = 0
    return filters[:, : np.flatnonzero(filters[-1])[-1] + 1].copy()


def compute_slopes(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the level differences of adjacent critical bands, and weights that are largest at spectral peaks."""
    filters = create_band_filters()
    power = compute_power_spectra(frames, FFT_SIZE)[:, None, : filters.shape[1]]
    levels_db = 10 * np.log10(np.maximum(np.vecdot(power, filters), BAND_POWER_FLOOR))
    slopes_db = np.diff(levels_db)
    is_rising, indices = slopes_db > 0, np.arange(slopes_db.shape[1])
    # On a rising slope, the reference implementation takes the band before the peak.
    rise_ends = np.minimum.accumulate(np.where(is_rising, len(indices), indices)[:, ::-1], axis=1)[:, ::-1] - 1
    fall_starts = np.maximum.accumulate(np.where(is_rising, indices, -1), axis=1) + 1
    local_peaks_db = np.take_along_axis(levels_db, np.where(is_rising, rise_ends, fall_starts), axis=1)
    global_depth = (levels_db.max(axis=1, keepdims=True) - levels_db[:, :-1]) / GLOBAL_PEAK_CONSTANT_DB
    local_depth = (local_peaks_db - levels_db[:, :-1]) / LOCAL_PEAK_CONSTANT_DB
    return slopes_db, 1 / ((1 + global_depth) * (1 + local_depth))


def iterate_analyses(waveform: Waveform) -> Iterator[FrameAnalysis]:
    """Analyze `waveform` in chunks."""
    for chunk in iterate_frames(waveform, FRAME_SAMPLES, HOP_SAMPLES, (len(waveform) - FRAME_SAMPLES) // HOP_SAMPLES):
        frames = chunk * WINDOW
        lags = np.column_stack(
            [np.vecdot(frames[:, lag:], frames[:, : FRAME_SAMPLES - lag]) for lag in range(PREDICTOR_ORDER + 1)]
        )
        # A white floor keeps the matrix of a silent or band-limited frame invertible.
        lags[:, 0] += 1e-13 * lags[:, 0] + EPSILON**2
        matrices = lags[:, LAG_INDICES]
        predictor = np.ones_like(lags)
        predictor[:, 1:] = -np.linalg.solve(matrices[:, 1:, 1:], lags[:, 1:, None])[..., 0]
        yield FrameAnalysis(frames, matrices, predictor, *compute_slopes(frames))


def compute_distances(clean: FrameAnalysis, estimate: FrameAnalysis) -> np.ndarray:
    """Return the LLR, WSS and SNR of each frame, `[3, frames]`."""
    clean_residual, residual = (
        np.vecdot(np.matvec(clean.autocorrelation, predictor), predictor)
        for predictor in (clean.predictor, estimate.predictor)
    )
    wss = np.average((clean.slopes_db - estimate.slopes_db) ** 2, 1, clean.slope_weights + estimate.slope_weights)
    error = clean.frames - estimate.frames
    snr = np.vecdot(clean.frames, clean.frames) / (np.vecdot(error, error) + EPSILON)
    return np.array([np.log(residual / clean_residual), wss, np.clip(10 * np.log10(snr + EPSILON), *SNR_RANGE_DB)])


class CompositeReference:
    """The analysis of `clean`, which lasts at least 0.25 s. That of a long one is repeated for each estimate."""

    def __init__(self, clean: Waveform) -> None:
        self.clean = clean
        self.analyses = list(iterate_analyses(clean)) if len(clean) <= 30 * WIDE_BAND_RATE else None

    def compute_scores(self, estimate: Waveform, pesq: float) -> dict[str, float]:
        """Return the three scores, from 1 to 5, of `estimate`, whose wide-band PESQ is `pesq`."""
        analyses = self.analyses or iterate_analyses(self.clean)
        llr, wss, snr_db = np.hstack(list(map(compute_distances, analyses, iterate_analyses(estimate), strict=True)))
        retained_count = round(RETAINED_FRACTION * len(llr))
        terms = 1, pesq, np.sort(llr)[:retained_count].mean(), np.sort(wss)[:retained_count].mean(), snr_db.mean()
        return {name: float(np.clip(np.dot(row, terms), 1, 5)) for name, row in COMPOSITE_COEFFICIENTS.items()}
