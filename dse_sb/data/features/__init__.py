"""The four feature extractors: log-mel patches, power frames, log-magnitude frames and waveform windows."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.data.checks import check_positive_integers
from dse_sb.data.features.base import BaseExtractor, Label, Sample, TrainableExtractor, convert_sample
from dse_sb.data.features.spectral import SpectralExtractor
from dse_sb.data.framing import overlap_add, split_frames, sum_overlaps
from dse_sb.data.noise import DEMANDNoiseDataset
from dse_sb.errors import SettingError

__all__ = [
    "BaseExtractor",
    "Label",
    "LogMagnitudeSpectrumExtractor",
    "LogMelPowerSpectrumExtractor",
    "MagnitudePowerSpectrumExtractor",
    "MelPowerSpectrumExtractor",
    "PowerSpectrumExtractor",
    "RawWaveformExtractor",
    "Sample",
    "TrainableExtractor",
]

MEL_FLOOR, MAGNITUDE_FLOOR = 1e-8, 1e-10


def add_floor(values: Tensor, floor: float) -> Tensor:
    """Return `values + floor`. The ONNX exporter deletes the addition of a scalar up to 1e-8, but not of a vector."""
    return values + values.new_full(values.shape[-1:], floor)


class LogMelPowerSpectrumExtractor(SpectralExtractor):
    """Patches of `log(mel @ power + 1e-8)` with the Slaney filter bank, each flattened from `[n_mels, frames]`.

    Args:
        sampling_rate: Sample rate in Hz.
        window_length: STFT window and FFT size in samples.
        hop_length: STFT hop in samples.
        n_mels: Number of mel bands.
        chunks_per_feature: Frames per patch.
        noise: Noise that a call mixes in, or None for clean pairs.
        patch_hop_frames: Frames between the patches of `extract_features`; by default they do not overlap.
            Resynthesis averages the gains of overlapping patches. A call always yields non-overlapping ones.
    """

    feature_scale = "log_power"
    filter_bank: Tensor
    interpolation: Tensor
    frame_weights: Tensor

    def __init__(
        self,
        sampling_rate: int,
        window_length: int,
        hop_length: int,
        n_mels: int,
        chunks_per_feature: int,
        noise: DEMANDNoiseDataset | None = None,
        patch_hop_frames: int | None = None,
    ) -> None:
        from torchaudio.functional import melscale_fbanks

        hop_frames = chunks_per_feature if patch_hop_frames is None else patch_hop_frames
        check_positive_integers(n_mels=n_mels, chunks_per_feature=chunks_per_feature, patch_hop_frames=hop_frames)
        if hop_frames > chunks_per_feature:
            raise SettingError(f"patch_hop_frames={hop_frames} exceeds chunks_per_feature={chunks_per_feature}")
        feature_size = n_mels * chunks_per_feature
        super().__init__(sampling_rate, window_length, hop_length, noise, feature_size, chunks_per_feature, hop_frames)
        self.n_mels, self.chunks_per_feature, self.patch_hop_frames = n_mels, chunks_per_feature, hop_frames
        # torchaudio spaces its bins from 0 to half the rate, rounded down. Doubling both is exact for odd values too.
        bank = melscale_fbanks(window_length + 1, 0, sampling_rate / 2, n_mels, 2 * sampling_rate, "slaney", "slaney")
        self.register_buffer("filter_bank", bank[: 1 + window_length // 2].clone(), persistent=False)
        # No filter covers 0 Hz or the Nyquist frequency, which take the gain of the nearest band.
        weights = self.filter_bank.clone()
        weights[0, 0] = weights[-1, -1] = 1
        self.register_buffer("interpolation", F.normalize(weights, 1, 1).T.contiguous(), persistent=False)
        taper = torch.hann_window(chunks_per_feature + 2, periodic=False)[1:-1].sqrt()
        self.register_buffer("frame_weights", taper / sum_overlaps(taper, hop_frames), persistent=False)

    def convert_power(self, power: Tensor) -> Tensor:
        """`[..., frames, bins]` -> `[..., frames, n_mels]`."""
        return add_floor(power @ self.filter_bank, MEL_FLOOR).log()

    def describe_bands(self) -> tuple[Tensor, Tensor]:
        """Return each filter's center in Hz, and the factor that undoes its normalization."""
        areas = self.filter_bank.sum(0).clamp(min=1e-12)
        return super().describe_bands()[0] @ self.filter_bank / areas, self.interpolation.sum(1) / areas

    def group_frames(self, frames: Tensor, hop_frames: int | None = None) -> Tensor:
        """`[batch, frames, n_mels]` -> `[batch, n, n_mels * chunks_per_feature]`."""
        hop_size = (hop_frames or self.patch_hop_frames) * self.n_mels
        patches = split_frames(frames.flatten(1), self.sample_shape[0], hop_size)
        return patches.unflatten(2, (self.chunks_per_feature, self.n_mels)).mT.flatten(2)

    def compute_gains(self, enhanced: Tensor, noisy: Tensor) -> Tensor:
        """Average the patches' gains per frame, and interpolate them from bands to bins."""
        gains = (0.5 * (enhanced - noisy).clamp(max=0)).exp().unflatten(2, (self.n_mels, self.chunks_per_feature)).mT
        frames = overlap_add((gains * self.frame_weights[:, None]).flatten(2), self.patch_hop_frames * self.n_mels)
        return frames.unflatten(1, (-1, self.n_mels)) @ self.interpolation

    def extract_windows(self, waveform: Tensor) -> Tensor:
        """`[time]` -> `[patches, n_mels * chunks_per_feature]`, without an incomplete last patch."""
        frames = self.compute_spectrogram(waveform)
        if len(frames) < self.chunks_per_feature:
            return frames.new_zeros(0, *self.sample_shape)
        return self.group_frames(frames[None], self.chunks_per_feature)[0]

    def mel_power_spectrum(self, sample: np.ndarray) -> np.ndarray:
        """Return the log-mel patches of `sample`, `[time]`, as float32 `[patches, n_mels * chunks_per_feature]`."""
        return self.extract_windows(convert_sample(sample)).numpy(force=True)


class PowerSpectrumExtractor(SpectralExtractor):
    """Frames of `abs(STFT) ** 2`, each of `1 + window_length // 2` bins.

    Args:
        sampling_rate: Sample rate in Hz.
        window_length: STFT window and FFT size in samples.
        hop_length: STFT hop in samples.
        noise: Noise that a call mixes in, or None for clean pairs.
    """

    feature_scale = "power"

    def convert_power(self, power: Tensor) -> Tensor:
        """Return `power` as it is."""
        return power

    def compute_gains(self, enhanced: Tensor, noisy: Tensor) -> Tensor:
        """Return the square root of the power ratio, at most 1."""
        return (enhanced / noisy.clamp(min=MAGNITUDE_FLOOR**2)).clamp(MAGNITUDE_FLOOR**2, 1.0).sqrt()

    def magnitude_power_spectrum(self, sample: np.ndarray) -> np.ndarray:
        """Return the power spectrogram of `sample`, `[time]`, as float32 `[bins, frames]`."""
        return self.compute_spectrogram(convert_sample(sample)).numpy(force=True).T


class LogMagnitudeSpectrumExtractor(SpectralExtractor):
    """Frames of `log(abs(STFT) + 1e-10)`, each of `1 + window_length // 2` bins.

    Args:
        sampling_rate: Sample rate in Hz.
        window_length: STFT window and FFT size in samples.
        hop_length: STFT hop in samples.
        noise: Noise that a call mixes in, or None for clean pairs.
    """

    feature_scale = "log_magnitude"

    def convert_power(self, power: Tensor) -> Tensor:
        """Return the log-magnitude. The lower bound on `power` keeps the gradient finite on digital silence."""
        return add_floor(power.clamp(min=1e-30).sqrt(), MAGNITUDE_FLOOR).log()

    def compute_gains(self, enhanced: Tensor, noisy: Tensor) -> Tensor:
        """Return the magnitude ratio, at most 1."""
        return (enhanced - noisy).clamp(max=0).exp()

    def log_magnitude_power_spectrum(self, sample: np.ndarray) -> np.ndarray:
        """Return the log-magnitude spectrogram of `sample`, `[time]`, as float32 `[bins, frames]`."""
        return self.compute_spectrogram(convert_sample(sample)).numpy(force=True).T


class RawWaveformExtractor(TrainableExtractor):
    """Windows of the waveform itself.

    A call yields non-overlapping windows and zero-pads the last. The windows of `extract_features` overlap by half,
    and resynthesis cross-fades them, so that a model's output has no discontinuity at a window boundary.

    Args:
        sampling_rate: Sample rate in Hz.
        window_length: Samples per window.
        noise: Noise that a call mixes in, or None for clean pairs.
    """

    fade: Tensor

    def __init__(self, sampling_rate: int, window_length: int, noise: DEMANDNoiseDataset | None = None) -> None:
        check_positive_integers(window_length=window_length)
        super().__init__(sampling_rate, (window_length,), window_length, max(window_length // 2, 1), noise)
        self.window_length = window_length
        fade = torch.sin(torch.pi * (torch.arange(window_length) + 0.5) / window_length).square()
        self.register_buffer("fade", fade / sum_overlaps(fade, self.block_samples), persistent=False)

    def extract_windows(self, waveform: Tensor) -> Tensor:
        """`[time]` -> `[windows, window_length]`."""
        return F.pad(waveform, (0, -len(waveform) % self.window_length)).reshape(-1, self.window_length)

    def extract_features(self, waveform: Tensor) -> Tensor:
        """`[batch, delay_samples + n * block_samples]` -> `[batch, n, window_length]`."""
        return split_frames(waveform, self.window_length, self.block_samples)

    def synthesize_waveform(self, features: Tensor, waveform: Tensor) -> Tensor:
        """Cross-fade the enhanced windows. The noisy `waveform` is not needed."""
        return overlap_add(features * self.fade, self.block_samples)


MelPowerSpectrumExtractor = LogMelPowerSpectrumExtractor
MagnitudePowerSpectrumExtractor = PowerSpectrumExtractor
