"""The STFT of `ComplexSpectrumExtractor` as two stateful NumPy stages, for use without torch.

Each has a step with state and one without, so that the frames of many streams can share one FFT call.
"""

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
    """Return `scale` times the square root of a periodic Hann window, `[1, 1, 2 * hop_samples]`, like one frame."""
    return (scale * np.sin(np.pi * np.arange(2 * hop_samples) / (2 * hop_samples))).astype(np.float32)[None, None]


class Analyzer:
    """Computes half-overlapping frames, scaled as if the hop were `scale_samples`. The first is centered on time 0."""

    def __init__(self, channel_count: int, hop_samples: int, scale_samples: int) -> None:
        self.hop_samples, self.window = hop_samples, create_window(hop_samples, 2 * scale_samples)
        self.history = np.zeros((channel_count, hop_samples), np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """`[channels, time]` -> the frames that are now complete, complex `[channels, frames, hop_samples + 1]`."""
        return self.transform_frames(self.split_frames(samples))

    def split_frames(self, samples: np.ndarray) -> np.ndarray:
        """`[channels, time]` -> the frames that are now complete, `[channels, frames, 2 * hop_samples]`."""
        hop_samples, (channel_count, history_samples) = self.hop_samples, self.history.shape
        extended = np.empty((channel_count, history_samples + samples.shape[1]), np.float32)
        np.concatenate((self.history, samples), 1, extended)
        frame_count = extended.shape[1] // hop_samples - 1
        self.history = extended[:, frame_count * hop_samples :]
        strides = (extended.strides[0], 4 * hop_samples, 4)
        return np.ndarray((channel_count, frame_count, 2 * hop_samples), np.float32, extended, 0, strides)

    def transform_frames(self, frames: np.ndarray) -> np.ndarray:
        """`[rows, frames, 2 * hop_samples]` -> complex `[rows, frames, hop_samples + 1]`."""
        spectrum = np.empty((*frames.shape[:2], self.hop_samples + 1), np.complex64)
        # Without a normalization, NumPy converts to float64 and back, which takes up to seven times as long.
        return np.fft.rfft(frames * self.window, norm="forward", out=spectrum) if frames.size else spectrum


class Synthesizer:
    """Inverts `Analyzer`, without delay: the first output sample is the one at time 0."""

    def __init__(self, hop_samples: int, scale_samples: int) -> None:
        self.hop_samples, self.window = hop_samples, create_window(hop_samples, hop_samples / scale_samples)
        self.tail: np.ndarray | None = None

    def __call__(self, spectrum: np.ndarray) -> np.ndarray:
        """Complex `[channels, frames, bins]` -> `[channels, time]`."""
        return self.add_frames(self.invert_spectrum(spectrum))

    def invert_spectrum(self, spectrum: np.ndarray) -> np.ndarray:
        """`[rows, frames, bins]`, cropped or zero-padded to `hop_samples + 1` -> `[rows, frames, 2 * hop_samples]`."""
        frames = np.empty((*spectrum.shape[:2], 2 * self.hop_samples), np.float32)
        if frames.size:
            np.fft.irfft(spectrum, 2 * self.hop_samples, out=frames)
            frames *= self.window
        return frames

    def add_frames(self, frames: np.ndarray) -> np.ndarray:
        """Overlap-add `[channels, frames, 2 * hop_samples]`, and return the samples that are now complete."""
        hop_samples, (channel_count, frame_count, _) = self.hop_samples, frames.shape
        if not frame_count:
            return np.empty((channel_count, 0), np.float32)
        previous, self.tail = self.tail, frames[:, -1, hop_samples:]
        if frame_count == 1 and previous is not None:
            return frames[:, 0, :hop_samples] + previous
        samples = np.empty((channel_count, frame_count, hop_samples), np.float32)
        np.add(frames[:, 1:, :hop_samples], frames[:, :-1, hop_samples:], samples[:, 1:])
        if previous is None:
            return samples[:, 1:].reshape(channel_count, -1)
        np.add(frames[:, 0, :hop_samples], previous, samples[:, 0])
        return samples.reshape(channel_count, -1)
