"""The STFT of `ComplexSpectrumExtractor` as two stateful NumPy stages, for use without torch."""

from functools import lru_cache
from itertools import count

import numpy as np

FAST_FACTORS = 2 * 3 * 5 * 7


def find_fast_size(size: float) -> int:
    """Return the integer nearest to `size` whose prime factors are at most 7, for which an FFT is fast."""
    sizes = (round(size) + sign * distance for distance in count() for sign in (-1, 1))
    return next(size for size in sizes if size > 0 and pow(FAST_FACTORS, size.bit_length(), size) == 0)


@lru_cache(maxsize=32)
def create_window(hop_samples: int, scale: float) -> np.ndarray:
    """Return `scale` times the square root of a periodic Hann window of two hops."""
    return (scale * np.sin(np.pi * np.arange(2 * hop_samples) / (2 * hop_samples))).astype(np.float32)


class Analyzer:
    """Computes half-overlapping frames, scaled as if the hop were `scale_samples`. The first is centered on time 0."""

    def __init__(self, channel_count: int, hop_samples: int, scale_samples: int) -> None:
        self.hop_samples, self.window = hop_samples, create_window(hop_samples, 2 * scale_samples)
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
            # With the default norm, NumPy transforms float32 input in float64.
            np.fft.rfft(frames * self.window, norm="forward", out=spectrum)
        return spectrum


class Synthesizer:
    """Inverts `Analyzer`, without delay: the first output sample is the one at time 0."""

    def __init__(self, hop_samples: int, scale_samples: int) -> None:
        self.hop_samples, self.window = hop_samples, create_window(hop_samples, hop_samples / scale_samples)
        self.tail: np.ndarray | None = None

    def __call__(self, spectrum: np.ndarray) -> np.ndarray:
        """`[channels, frames, bins]`, cropped or zero-padded to `hop_samples + 1` bins -> `[channels, time]`."""
        hop_samples, (channel_count, frame_count, _) = self.hop_samples, spectrum.shape
        if not frame_count:
            return np.empty((channel_count, 0), np.float32)
        frames = np.empty((channel_count, frame_count, 2 * hop_samples), np.float32)
        np.fft.irfft(spectrum, 2 * hop_samples, out=frames)
        frames *= self.window
        heads, tails, previous = frames[..., :hop_samples], frames[..., hop_samples:], self.tail
        self.tail = tails[:, -1:]
        if previous is None:
            heads, previous = heads[:, 1:], tails[:, :-1]
        elif frame_count > 1:
            previous = np.concatenate([previous, tails[:, :-1]], 1)
        return (heads + previous).reshape(channel_count, -1)
