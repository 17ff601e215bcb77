"""The STFT of `ComplexSpectrumExtractor` as two stateful NumPy stages, for use without torch."""

from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

try:
    # The ufuncs behind `np.fft`, whose Python layer costs a tenth of the time of a live chunk.
    from numpy.fft._pocketfft_umath import irfft, rfft_n_even
except ImportError:

    def rfft_n_even(frames: np.ndarray, scale: Any, output: np.ndarray) -> None:
        """Store `scale` times the real FFT of `frames` in `output`."""
        output[...] = scale * np.fft.rfft(frames)

    def irfft(spectrum: np.ndarray, scale: Any, output: np.ndarray) -> None:
        """Store `scale` times the unnormalized inverse real FFT of `spectrum` in `output`."""
        output[...] = scale * np.fft.irfft(spectrum, output.shape[-1], norm="forward")


FAST_FACTORS = 2 * 3 * 5 * 7


def find_fast_size(size: float) -> int:
    """Return the integer nearest to `size` whose prime factors are at most 7, for which an FFT is fast."""
    sizes = (round(size) + sign * distance for distance in count() for sign in (-1, 1))
    return next(size for size in sizes if size > 0 and pow(FAST_FACTORS, size.bit_length(), size) == 0)


@lru_cache(maxsize=32)
def create_window(hop_samples: int) -> np.ndarray:
    """Return the square root of a periodic Hann window, `[1, 1, 2 * hop_samples]`, so one frame needs no broadcast."""
    return np.sin(np.pi * np.arange(2 * hop_samples) / (2 * hop_samples)).astype(np.float32)[None, None]


class Analyzer:
    """Computes half-overlapping frames, scaled as if the hop were `scale_samples`. The first is centered on time 0."""

    def __init__(self, channel_count: int, hop_samples: int, scale_samples: int) -> None:
        self.hop_samples, self.window = hop_samples, create_window(hop_samples)
        self.scale = np.array(scale_samples / hop_samples, np.float32)
        self.history = np.zeros((channel_count, hop_samples), np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """`[channels, time]` -> the frames that are now complete, complex `[channels, frames, hop_samples + 1]`."""
        hop_samples, (channel_count, history_samples) = self.hop_samples, self.history.shape
        extended = np.empty((channel_count, history_samples + samples.shape[1]), np.float32)
        extended[:, :history_samples], extended[:, history_samples:] = self.history, samples
        frame_count = extended.shape[1] // hop_samples - 1
        self.history = extended[:, frame_count * hop_samples :]
        spectrum = np.empty((channel_count, frame_count, hop_samples + 1), np.complex64)
        if frame_count:
            strides = (extended.strides[0], 4 * hop_samples, 4)
            frames = np.ndarray((channel_count, frame_count, 2 * hop_samples), np.float32, extended, 0, strides)
            rfft_n_even(frames * self.window, self.scale, spectrum)
        return spectrum


class Synthesizer:
    """Inverts `Analyzer`, without delay: the first output sample is the one at time 0."""

    def __init__(self, hop_samples: int, scale_samples: int) -> None:
        self.hop_samples, self.window = hop_samples, create_window(hop_samples)
        self.scale = np.array(0.5 / scale_samples, np.float32)
        self.tail: np.ndarray | None = None

    def __call__(self, spectrum: np.ndarray) -> np.ndarray:
        """`[channels, frames, bins]`, cropped or zero-padded to `hop_samples + 1` bins -> `[channels, time]`."""
        hop_samples, (channel_count, frame_count, _) = self.hop_samples, spectrum.shape
        if not frame_count:
            return np.empty((channel_count, 0), np.float32)
        frames = np.empty((channel_count, frame_count, 2 * hop_samples), np.float32)
        irfft(spectrum, self.scale, frames)
        frames *= self.window
        heads, tails, previous = frames[..., :hop_samples], frames[..., hop_samples:], self.tail
        self.tail = tails[:, -1:]
        if previous is None:
            heads, previous = heads[:, 1:], tails[:, :-1]
        elif frame_count > 1:
            previous = np.concatenate([previous, tails[:, :-1]], 1)
        return (heads + previous).reshape(channel_count, -1)
