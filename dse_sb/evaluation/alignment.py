"""Detection of a constant delay between a signal and its reference."""

import numpy as np

from dse_sb.evaluation.waveforms import Waveform, compute_frame_energy

EXCERPT_SECONDS, MAX_DELAY_SECONDS, STEPS_PER_EXCERPT = 4, 1, 40
# A peak counts if it exceeds the RMS of the correlation, and the value at lag 0, by these factors.
PEAK_TO_RMS_RATIO, PEAK_TO_ORIGIN_RATIO = 12, 1.1
WHITENING_EXPONENT = 0.7


def find_loudest_excerpt(waveform: Waveform, sample_count: int) -> slice:
    """Return the range of at most `sample_count` samples of `waveform` with the most energy."""
    if len(waveform) <= sample_count:
        return slice(0, len(waveform))
    step = sample_count // STEPS_PER_EXCERPT
    start = step * int(np.convolve(compute_frame_energy(waveform, step), np.ones(STEPS_PER_EXCERPT), "valid").argmax())
    return slice(start, min(start + sample_count, len(waveform)))


def estimate_delay(reference: Waveform, signal: Waveform, sample_rate: int) -> int:
    """Return the samples by which `signal` lags `reference` (of equal length): negative if it leads, 0 if unclear.

    The cross-spectrum is partly whitened, so that pitch periods and low-frequency noise produce no false peak.
    """
    excerpt = find_loudest_excerpt(reference, EXCERPT_SECONDS * sample_rate)
    pair = np.array([reference[excerpt], signal[excerpt]])
    if not pair.size or not np.isfinite(pair).all():
        return 0
    sample_count = pair.shape[1]
    max_lag = min(MAX_DELAY_SECONDS * sample_rate, sample_count // 2)
    fft_size = 1 << (sample_count + max_lag).bit_length()
    # Without the taper, the common edges of the two excerpts correlate at lag 0.
    reference_spectrum, spectrum = np.fft.rfft(pair * np.minimum(1, 20 * np.bartlett(sample_count)), fft_size)
    cross_spectrum = spectrum * reference_spectrum.conj()
    cross_spectrum /= np.abs(cross_spectrum) ** WHITENING_EXPONENT + np.finfo(float).tiny
    lags = np.arange(-max_lag, max_lag + 1)
    correlation = np.abs(np.fft.irfft(cross_spectrum, fft_size)[lags])
    rms = np.sqrt(np.square(correlation).mean())
    threshold = max(PEAK_TO_RMS_RATIO * rms, PEAK_TO_ORIGIN_RATIO * correlation[max_lag])
    return int(lags[correlation.argmax()]) if correlation.max() > threshold else 0
