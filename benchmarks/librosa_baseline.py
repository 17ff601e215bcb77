"""The plain way to get training pairs: librosa's features, and one dataset item per window."""

from collections.abc import Iterator, Sequence

import librosa
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from dse_sb.data import features
from dse_sb.data.features.base import SNRS_DB
from dse_sb.data.features.spectral import SpectralExtractor


def compute_windows(extractor: features.TrainableExtractor, waveform: np.ndarray) -> np.ndarray:
    """Compute with librosa, `[windows, size]`, the feature that `extractor` has the settings of."""
    if isinstance(extractor, features.RawWaveformExtractor):
        size = extractor.window_length
        padded = librosa.util.fix_length(waveform, size=len(waveform) + -len(waveform) % size)
        return librosa.util.frame(padded, frame_length=size, hop_length=size, axis=0).copy()
    assert isinstance(extractor, SpectralExtractor)
    magnitude = np.abs(librosa.stft(waveform, n_fft=extractor.window_length, hop_length=extractor.hop_length))
    if isinstance(extractor, features.LogMelPowerSpectrumExtractor):
        mel = librosa.feature.melspectrogram(S=magnitude**2, sr=extractor.sampling_rate, n_mels=extractor.n_mels)
        patch_count = mel.shape[1] // extractor.chunks_per_feature
        frames = np.log(mel[:, : patch_count * extractor.chunks_per_feature] + 1e-8)
        patches = frames.reshape(extractor.n_mels, patch_count, extractor.chunks_per_feature)
        return patches.transpose(1, 0, 2).reshape(patch_count, *extractor.sample_shape)
    return (magnitude**2 if isinstance(extractor, features.PowerSpectrumExtractor) else np.log(magnitude + 1e-10)).T


def generate_pairs(
    extractor: features.TrainableExtractor, waveform: np.ndarray, noise: np.ndarray
) -> Iterator[tuple[Tensor, Tensor]]:
    """Mix a random part of `noise` into `waveform`, and yield `(noisy, clean)` per window."""
    generator = np.random.default_rng()
    start = generator.integers(max(len(noise) - len(waveform), 1))
    excerpt = noise[start : start + len(waveform)]
    excerpt = excerpt if len(excerpt) == len(waveform) else np.resize(excerpt, len(waveform))
    power_ratio = np.mean(waveform**2) / np.mean(excerpt**2) / 10 ** (int(generator.choice(SNRS_DB)) / 10)
    mixture = waveform + np.sqrt(power_ratio) * excerpt
    if (peak := np.abs(mixture).max()) > 1:
        mixture /= peak
    for noisy, clean in zip(compute_windows(extractor, mixture), compute_windows(extractor, waveform), strict=True):
        yield torch.from_numpy(noisy), torch.from_numpy(clean)


class LibrosaDataset(IterableDataset[tuple[Tensor, Tensor]]):
    """Streams the pairs of `recordings`, each a path with a start and a duration in seconds (None for all)."""

    def __init__(
        self,
        recordings: Sequence[tuple[str, float, float | None]],
        extractor: features.TrainableExtractor,
        noise: np.ndarray,
    ) -> None:
        self.recordings, self.extractor, self.noise = recordings, extractor, noise

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for path, offset, duration in self.recordings:
            waveform, _ = librosa.load(path, sr=self.extractor.sampling_rate, offset=offset, duration=duration)
            yield from generate_pairs(self.extractor, waveform, self.noise)
