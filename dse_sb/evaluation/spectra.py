"""NumPy spectra for the metrics and the report. The scoring processes do not import torch."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FRAMES_PER_CHUNK = 256
MEL_SAMPLE_RATE, MEL_FFT_SIZE, MEL_HOP_SAMPLES, MEL_BAND_COUNT, MEL_POWER_FLOOR = 16000, 512, 128, 40, 1e-8


def iterate_power_spectra(frames: np.ndarray, window: np.ndarray, fft_size: int) -> Iterator[np.ndarray]:
    """Yield the power spectra `[chunk, bins]` of `frames`, `[frames, samples]`, in chunks that fit the CPU cache."""
    for start in range(0, len(frames), FRAMES_PER_CHUNK):
        spectra = np.fft.rfft(frames[start : start + FRAMES_PER_CHUNK] * window, fft_size)
        yield spectra.real**2 + spectra.imag**2


def iterate_stft_power(waveform: np.ndarray, fft_size: int, hop_samples: int) -> Iterator[np.ndarray]:
    """Yield chunks `[chunk, bins]` of the centered, zero-padded power STFT of `waveform`, with a periodic Hann."""
    frames = sliding_window_view(np.pad(waveform, fft_size // 2), fft_size)[::hop_samples]
    return iterate_power_spectra(frames, np.hanning(fft_size + 1)[:-1], fft_size)


@cache
def create_mel_filters() -> np.ndarray:
    """Return Slaney's area-normalized mel filters, `[bands, bins]`: linear up to 1 kHz (15 mel), then logarithmic."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(MEL_SAMPLE_RATE / 2000) / log_step, MEL_BAND_COUNT + 2)
    edges_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))
    frequencies_hz = np.fft.rfftfreq(MEL_FFT_SIZE, 1 / MEL_SAMPLE_RATE)
    triangles = sliding_window_view(edges_hz, 3)
    return np.array([np.interp(frequencies_hz, edges, [0, 2 / (edges[2] - edges[0]), 0]) for edges in triangles])


def compute_log_mel_db(waveform: np.ndarray) -> np.ndarray:
    """Return the mel power spectrum in dB, `[frames, bands]`, of `waveform`, `[time]` at `MEL_SAMPLE_RATE`."""
    # vecdot, unlike matmul, starts no BLAS threads, which would compete with the other scoring processes.
    chunks = iterate_stft_power(waveform, MEL_FFT_SIZE, MEL_HOP_SAMPLES)
    mel_power = np.concatenate([np.vecdot(power[:, None], create_mel_filters()) for power in chunks])
    return 10 * np.log10(mel_power + MEL_POWER_FLOOR)
