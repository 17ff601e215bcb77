"""Detection of a constant delay between a signal and its reference."""

import numpy as np

EXCERPT_SECONDS, MAX_DELAY_SECONDS = 4, 1
# A peak counts if it exceeds the RMS of the correlation, and the value at lag 0, by these factors.
PEAK_TO_RMS_RATIO, PEAK_TO_ORIGIN_RATIO = 12, 1.1
WHITENING_EXPONENT = 0.7


def find_loudest_excerpt(waveform: np.ndarray, sample_count: int) -> slice:
    """Return the range of `sample_count` samples of `waveform`, `[time]` or `[time, channels]`, with most energy."""
    starts = range(0, max(1, len(waveform) - sample_count + 1), max(1, sample_count // 4))
    start = max(starts, key=lambda index: np.square(waveform[index : index + sample_count]).sum())
    return slice(start, start + sample_count)


def estimate_delay(reference: np.ndarray, signal: np.ndarray, sample_rate: int) -> int:
    """Return the samples by which `signal` lags `reference` (both `[time]`): negative if it leads, 0 if unclear.

    The cross-spectrum is partly whitened, so that pitch periods and low-frequency noise produce no false peak.
    """
    excerpt = find_loudest_excerpt(reference, EXCERPT_SECONDS * sample_rate)
    reference, signal = reference[excerpt], signal[excerpt]
    max_lag = min(MAX_DELAY_SECONDS * sample_rate, len(reference) // 2)
    fft_size = 1 << (len(reference) + max_lag).bit_length()
    # Without the taper, the common edges of the two excerpts correlate at lag 0.
    taper = np.minimum(1, 20 * np.bartlett(len(reference)))
    cross_spectrum = np.fft.rfft(signal * taper, fft_size) * np.fft.rfft(reference * taper, fft_size).conj()
    cross_spectrum /= np.abs(cross_spectrum) ** WHITENING_EXPONENT + np.finfo(float).tiny
    lags = np.arange(-max_lag, max_lag + 1)
    correlation = np.abs(np.fft.irfft(cross_spectrum, fft_size)[lags])
    rms = np.sqrt(np.square(correlation).mean())
    threshold = max(PEAK_TO_RMS_RATIO * rms, PEAK_TO_ORIGIN_RATIO * correlation[max_lag])
    return int(lags[correlation.argmax()]) if correlation.max() > threshold else 0
