"""What the log-mel, power and log-magnitude extractors share: the STFT, and resynthesis by a gain."""

from abc import abstractmethod
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.data.checks import check_positive_integers
from dse_sb.data.features.base import TrainableExtractor
from dse_sb.data.framing import ShortTimeFourierTransform, compute_bin_power
from dse_sb.data.noise import DEMANDNoiseDataset
from dse_sb.errors import SettingError

# Total size of the frames that are transformed at a time, so that intermediate tensors stay in the processor's cache.
SLICE_SAMPLES = 2**18


@cache
def create_cpu_transform(window_length: int, hop_length: int, dtype: torch.dtype) -> ShortTimeFourierTransform:
    """Return a Hann STFT that stays on the CPU, because not every device has float64."""
    return ShortTimeFourierTransform(torch.hann_window(window_length, dtype=dtype, device="cpu"), hop_length)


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
        self.window_length, self.hop_length, self.band_count = window_length, hop_length, shape[0] // frame_count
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
        # In float32, the logarithm of a bin 80 dB below the peak has an error above 1e-3.
        dtype = torch.float32 if self.feature_scale == "power" else torch.float64
        stft = create_cpu_transform(self.window_length, self.hop_length, dtype)
        frame_count = 1 + (len(waveform) - self.window_length % 2) // self.hop_length if len(waveform) else 0
        padded = F.pad(waveform.cpu(), (self.window_length // 2, self.window_length))[None]
        slice_frames = max(SLICE_SAMPLES // self.window_length, 1)
        frames = torch.empty(frame_count, self.band_count, device=self.stft.window.device)
        for start in range(0, frame_count, slice_frames):
            last = min(start + slice_frames, frame_count) - 1
            samples = padded[:, start * self.hop_length : last * self.hop_length + self.window_length]
            power = compute_bin_power(stft.compute_spectrum(samples.to(dtype)).float())
            frames[start : last + 1] = self.convert_power(power[0].to(frames.device))
        return frames

    def extract_windows(self, waveform: Tensor) -> Tensor:
        """`[time]` -> `[frames, bins]`."""
        return self.compute_spectrogram(waveform)

    def extract_features(self, waveform: Tensor) -> Tensor:
        """`[batch, delay_samples + n * block_samples]` -> `[batch, n, *sample_shape]`."""
        return self.group_frames(self.convert_power(compute_bin_power(self.stft.compute_spectrum(waveform))))

    def synthesize_waveform(self, features: Tensor, waveform: Tensor) -> Tensor:
        """Filter the noisy `waveform` by the ratio of the enhanced `features` to its own."""
        if self.hop_length >= self.window_length:
            raise SettingError(f"resynthesis needs hop_length={self.hop_length} < window_length={self.window_length}")
        spectrum = self.stft.compute_spectrum(waveform)
        noisy = self.group_frames(self.convert_power(compute_bin_power(spectrum)))
        gains = self.compute_gains(features, noisy)
        # ONNX Runtime is slow to broadcast along a last axis of size 2.
        return self.stft.invert_spectrum(torch.stack([part * gains for part in spectrum.unbind(-1)], -1))
