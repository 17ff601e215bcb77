"""The base classes of the feature extractors."""

from abc import ABC, abstractmethod
from collections.abc import Generator

import numpy as np
import torch
from torch import Tensor, nn

from dse_sb.data.checks import check_positive_integers, convert_waveform
from dse_sb.data.noise import DEMANDNoiseDataset, mix_pair
from dse_sb.errors import AudioError, SettingError

Sample = Tensor
Label = Tensor
SNRS_DB = (0, 5, 10)


def convert_sample(sample: np.ndarray) -> Tensor:
    """Return a float32 copy, `[time]`, of a finite mono waveform."""
    sample = convert_waveform(sample, "sample")
    if not np.isfinite(sample).all():
        raise AudioError("sample holds NaN or infinity")
    return torch.from_numpy(sample.copy())


class BaseExtractor(ABC):
    """What `LibriSpeechDataset` needs of an extractor. A subclass sets `sample_shape`, the shape of one feature."""

    sample_shape: tuple[int, ...]

    @abstractmethod
    def __call__(self, sample: np.ndarray) -> Generator[tuple[Sample, Label]]:
        """Yield a `(feature, label)` pair, each of `sample_shape`, per non-overlapping window of `sample`, `[time]`."""


class TrainableExtractor(BaseExtractor, nn.Module):
    """An extractor that a recipe can train on, because it also turns enhanced features back into a waveform.

    Args:
        sampling_rate: Sample rate in Hz.
        sample_shape: Shape of one feature.
        window_samples: Number of samples that one feature is computed from.
        block_samples: Number of samples between consecutive features of `extract_features`.
        noise: Noise that a call mixes into the feature side at 0, 5 or 10 dB. Recipes do their own mixing.
    """

    def __init__(
        self,
        sampling_rate: int,
        sample_shape: tuple[int, ...],
        window_samples: int,
        block_samples: int,
        noise: DEMANDNoiseDataset | None = None,
    ) -> None:
        super().__init__()
        check_positive_integers(sampling_rate=sampling_rate, window_samples=window_samples, block_samples=block_samples)
        if noise is not None and getattr(noise, "fs", sampling_rate) != sampling_rate:
            raise SettingError(
                f"noise is at {noise.fs} Hz but sampling_rate is {sampling_rate} Hz: "
                f"create the noise dataset with sample_rate={sampling_rate}"
            )
        self.sampling_rate, self.sample_shape, self.noise = sampling_rate, sample_shape, noise
        self.block_samples, self.delay_samples = block_samples, window_samples - block_samples

    @property
    def fs(self) -> int:
        """The sample rate in Hz."""
        return self.sampling_rate

    @abstractmethod
    def extract_features(self, waveform: Tensor) -> Tensor:
        """`[batch, delay_samples + n * block_samples]` -> `[batch, n, *sample_shape]`."""

    @abstractmethod
    def synthesize_waveform(self, features: Tensor, waveform: Tensor) -> Tensor:
        """Return the waveform of enhanced `features`, in the shape of the noisy `waveform` that they came from.

        Its first and last `delay_samples` are partial sums of an overlap-add.
        """

    def extract_windows(self, waveform: Tensor) -> Tensor:
        """Return what a call yields for one utterance, as one tensor: `[time]` -> `[windows, *sample_shape]`."""
        if len(waveform) < self.delay_samples + self.block_samples:
            return waveform.new_zeros(0, *self.sample_shape)
        sample_count = len(waveform) - (len(waveform) - self.delay_samples) % self.block_samples
        return self.extract_features(waveform[None, :sample_count])[0]

    def __call__(self, sample: np.ndarray) -> Generator[tuple[Sample, Label]]:
        """Yield `(noisy, clean)` per window of `sample`, `[time]`, or `(clean, clean)` if `noise` is None.

        The noise offset and the SNR come from torch's generator, which a DataLoader seeds per worker and epoch.
        """
        if self.noise is None or len(sample) == 0:
            clean = self.extract_windows(convert_sample(sample))
            # A copy, so that an in-place change of a feature leaves its label as it is.
            noisy = clean.clone()
        else:
            snr_db = SNRS_DB[int(torch.randint(len(SNRS_DB), ()))]
            # `mix_pair` rejects NaN. Its second result can be `sample` itself, which no feature may be a view of.
            mixture, signal = mix_pair(sample, draw_noise_segment(self.noise.noise, len(sample)), snr_db)
            noisy, clean = (self.extract_windows(torch.from_numpy(waveform)) for waveform in (mixture, signal.copy()))
        yield from zip(noisy.unbind(), clean.unbind(), strict=True)


def draw_noise_segment(noise: np.ndarray, sample_count: int) -> np.ndarray:
    """Return at most `sample_count` samples of the loop `noise` from a random offset, skipping digital silence."""
    start = int(torch.randint(max(len(noise), 1), ()))
    segment = noise[start : start + sample_count]
    if not (segment[:1].any() or segment.any()) and noise.any():
        nonzero_indices = np.flatnonzero(noise)
        start = int(nonzero_indices[int(torch.randint(len(nonzero_indices), ()))])
        segment = noise[start : start + sample_count]
    if len(segment) == sample_count:
        return segment
    return np.concatenate([segment, noise[: min(start, sample_count - len(segment))]])
