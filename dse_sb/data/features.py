"""The four feature extractors: log-mel patches, power frames, log-magnitude frames and waveform windows."""

from abc import abstractmethod
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.data.checks import check_positive_integers
from dse_sb.data.extractor import (
    BaseExtractor,
    Label,
    Sample,
    TrainableExtractor,
    convert_sample,
)
from dse_sb.data.framing import ShortTimeFourierTransform, overlap_add, split_frames, sum_overlaps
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
# Frames that are transformed at a time, so that the intermediate tensors stay in the processor's cache.
SLICE_SAMPLES = 2**17


@cache
def create_precise_transform(window_length: int, hop_length: int) -> ShortTimeFourierTransform:
    """Return a float64 Hann STFT. In float32, a bin 80 dB below the peak has a relative error above 1e-3."""
    return ShortTimeFourierTransform(torch.hann_window(window_length, dtype=torch.float64, device="cpu"), hop_length)


class SpectralExtractor(TrainableExtractor):
    """Features of a Hann STFT's power, resynthesized as a gain of at most 1 on the noisy STFT.

    Attributes:
        feature_scale: What a feature value is: "log_power", "log_magnitude" or "power".
    """

    feature_scale: str

    def __init__(
        self,
        sampling_rate: int,
        window_length: int,
        hop_length: int,
        noise: DEMANDNoiseDataset | None = None,
        feature_size: int | None = None,
        frame_count: int = 1,
        hop_frames: int = 1,
    ) -> None:
        check_positive_integers(window_length=window_length, hop_length=hop_length)
        shape, window_samples = (
            (feature_size or 1 + window_length // 2,),
            (frame_count - 1) * hop_length + window_length,
        )
        super().__init__(sampling_rate, shape, window_samples, hop_frames * hop_length, noise)
        self.window_length, self.hop_length = window_length, hop_length
        self.stft = ShortTimeFourierTransform(torch.hann_window(window_length), hop_length)

    @abstractmethod
    def convert_power(self, power: Tensor) -> Tensor:
        """Map power, `[..., frames, bins]`, to the features of each frame, `[..., frames, bands]`."""

    @abstractmethod
    def compute_gains(self, enhanced: Tensor, noisy: Tensor) -> Tensor:
        """Return the amplitude gains, `[batch, frames, bins]`, that turn `noisy` features into `enhanced` ones."""

    def describe_bands(self) -> tuple[Tensor, Tensor]:
        """Return each band's center in Hz, and the factor from its power to the total power of its bins."""
        frequencies = torch.fft.rfftfreq(self.window_length, 1 / self.sampling_rate)
        return frequencies, torch.ones_like(frequencies)

    def group_frames(self, frames: Tensor) -> Tensor:
        """`[batch, frames, bands]` -> `[batch, n, *sample_shape]`."""
        return frames

    def compute_spectrogram(self, waveform: Tensor) -> Tensor:
        """Return the features of a centered, zero-padded STFT: `[time]` -> `[frames, bands]`."""
        stft = create_precise_transform(self.window_length, self.hop_length)
        frame_count = 1 + (len(waveform) - self.window_length % 2) // self.hop_length if len(waveform) else 0
        padded = F.pad(waveform.cpu(), (self.window_length // 2, self.window_length))[None]
        slice_frames = max(SLICE_SAMPLES // self.window_length, 1)
        slices = []
        for start in range(0, max(frame_count, 1), slice_frames):
            last = min(start + slice_frames, max(frame_count, 1)) - 1
            samples = padded[:, start * self.hop_length : last * self.hop_length + self.window_length]
            power = compute_power(stft.compute_spectrum(samples.double()).float())
            slices.append(self.convert_power(power[0].to(self.stft.window.device)))
        return torch.cat(slices)[:frame_count]

    def extract_windows(self, waveform: Tensor) -> Tensor:
        """`[time]` -> `[frames, bins]`."""
        return self.compute_spectrogram(waveform)

    def extract_features(self, waveform: Tensor) -> Tensor:
        """`[batch, delay_samples + n * block_samples]` -> `[batch, n, *sample_shape]`."""
        return self.group_frames(self.convert_power(compute_power(self.stft.compute_spectrum(waveform))))

    def synthesize_waveform(self, features: Tensor, waveform: Tensor) -> Tensor:
        """Filter the noisy `waveform` by the ratio of the enhanced `features` to its own."""
        if self.hop_length >= self.window_length:
            raise SettingError(f"resynthesis needs hop_length={self.hop_length} < window_length={self.window_length}")
        spectrum = self.stft.compute_spectrum(waveform)
        noisy = self.group_frames(self.convert_power(compute_power(spectrum)))
        return self.stft.invert_spectrum(spectrum * self.compute_gains(features, noisy)[..., None])


def compute_power(spectrum: Tensor) -> Tensor:
    """`[..., (real, imaginary)]` -> `[...]`."""
    real, imaginary = (spectrum * spectrum).unbind(-1)
    return real + imaginary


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
        # The bank spans 0 to sampling_rate / 2; the last bin of an odd window lies below that.
        bin_count = 1 + window_length // 2
        bank = melscale_fbanks(window_length + 1, 0, sampling_rate / 2, n_mels, sampling_rate, "slaney", "slaney")[::2]
        self.register_buffer("filter_bank", bank[:bin_count].contiguous(), persistent=False)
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
        gains = (0.5 * (enhanced - noisy).clamp(max=0)).exp().unflatten(2, (self.n_mels, self.chunks_per_feature))
        frames = overlap_add((gains * self.frame_weights).mT.flatten(2), self.patch_hop_frames * self.n_mels)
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
