"""The complex-spectrum extractor of the recurrent model."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.framing import ShortTimeFourierTransform


class ComplexSpectrumExtractor(nn.Module):
    """A square-root Hann STFT with half-overlapping frames, scaled as if the frame had 512 samples.

    With frames of 32 ms, bins are 31.25 Hz apart and have the same scale at every sample rate. The features are the
    lowest `bin_count` bins, zero-padded where the sample rate has fewer. Resynthesis multiplies any higher bin by the
    gain that the model applied between 75 % and 94 % of its bandwidth (6 to 7.5 kHz) in that frame.

    Args:
        sampling_rate: Sample rate in Hz.
        hop_seconds: Half the frame duration.
        bin_count: Number of bins that the model receives.
    """

    def __init__(self, sampling_rate: int, hop_seconds: float = 0.016, bin_count: int = 256) -> None:
        super().__init__()
        self.sampling_rate, self.bin_count = sampling_rate, bin_count
        self.sample_shape = (2, bin_count)
        self.block_samples = self.delay_samples = round(sampling_rate * hop_seconds)
        window = torch.hann_window(2 * self.block_samples).sqrt() * (bin_count / self.block_samples)
        self.stft = ShortTimeFourierTransform(window, self.block_samples)

    def extract_features(self, waveform: Tensor) -> Tensor:
        """`[batch, (n + 1) * block_samples]` -> `[batch, n, (real, imaginary), bin_count]`."""
        spectrum = self.stft.compute_spectrum(waveform).transpose(2, 3)
        return F.pad(spectrum, (0, self.bin_count - spectrum.shape[-1]))

    def invert_features(self, features: Tensor) -> Tensor:
        """Invert `extract_features`, with zeros in any bin above `bin_count`."""
        return self.stft.invert_spectrum(F.pad(features, (0, self.block_samples + 1 - self.bin_count)).mT)

    def synthesize_waveform(self, features: Tensor, waveform: Tensor) -> Tensor:
        """Invert `extract_features`. `waveform` is the noisy input, which supplies the bins above `bin_count`."""
        if self.block_samples <= self.bin_count:
            return self.invert_features(features)
        noisy = self.stft.compute_spectrum(waveform).mT
        band = slice(self.bin_count * 3 // 4, self.bin_count * 15 // 16)
        enhanced_power, noisy_power = (x[..., band].square().sum((2, 3), keepdim=True) for x in (features, noisy))
        gain = ((enhanced_power + 1e-20) / (noisy_power + 1e-20)).sqrt().clamp(max=1)
        return self.stft.invert_spectrum(torch.cat([features, gain * noisy[..., self.bin_count :]], -1).mT)
