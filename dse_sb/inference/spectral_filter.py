"""The stage that runs a model at any sample rate and channel count."""

import numpy as np

from dse_sb.inference.stages import DelayLine, Stage
from dse_sb.inference.stft import Analyzer, Synthesizer

POWER_FLOOR = 1e-20


class SpectralFilter:
    """Takes an STFT at the audio's own rate, has `model` enhance its lowest `bin_count` bins, and resynthesizes it.

    Args:
        model: Maps complex frames, `[channels, n, at most bin_count]`, to enhanced ones.
        channel_count: Number of channels.
        hop_samples: The hop at the audio's rate, which lasts as long as the model's hop.
        bin_count: Number of bins that the model covers. Higher bins get the gain that it applied to the range from
            75 % to 94 % of them in that frame.
        scale_samples: The hop of the STFT whose scale the model expects.
        link_channels: Whether all channels get the same filter.
    """

    def __init__(
        self,
        model: Stage,
        channel_count: int,
        hop_samples: int,
        bin_count: int,
        scale_samples: int,
        link_channels: bool,
    ) -> None:
        self.model, self.bin_count, self.is_linked = model, bin_count, link_channels and channel_count > 1
        self.has_high_band = hop_samples > bin_count
        self.reference_band = slice(bin_count * 3 // 4, bin_count * 15 // 16)
        self.analyzer = Analyzer(channel_count, hop_samples, scale_samples)
        self.synthesizer, self.noisy_frames = Synthesizer(hop_samples, scale_samples), DelayLine()

    def __call__(self, samples: np.ndarray, is_final: bool = False) -> np.ndarray:
        """`[channels, n]` -> `[channels, m]`."""
        frames = self.analyzer.split_frames(samples)
        if not (frames.size or is_final):
            return np.empty((len(samples), 0), np.float32)
        noisy = self.analyzer.transform_frames(frames)
        enhanced = self.model(noisy[..., : self.bin_count], is_final)
        if self.is_linked or self.has_high_band:
            enhanced = self.complete_spectrum(enhanced, self.noisy_frames.exchange_items(noisy, enhanced.shape[1]))
        return self.synthesizer(enhanced)

    def complete_spectrum(self, enhanced: np.ndarray, noisy: np.ndarray) -> np.ndarray:
        """Link the channels of the model's result `enhanced`, and append the higher bins of `noisy` with their gain."""
        if self.is_linked:
            enhanced = apply_common_filter(enhanced, noisy[..., : self.bin_count])
        if not self.has_high_band:
            return enhanced
        enhanced_band = enhanced[..., self.reference_band].view(np.float32)
        noisy_band = noisy[..., self.reference_band].view(np.float32)
        enhanced_power, noisy_power = np.vecdot(enhanced_band, enhanced_band), np.vecdot(noisy_band, noisy_band)
        if self.is_linked:
            enhanced_power, noisy_power = enhanced_power.sum(0), noisy_power.sum(0)
        gains = np.sqrt(np.minimum(enhanced_power, noisy_power) / (noisy_power + POWER_FLOOR))
        spectrum = (noisy.view(np.float32) * gains[..., None]).view(np.complex64)
        spectrum[..., : self.bin_count] = enhanced
        return spectrum


def apply_common_filter(enhanced: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """Multiply all channels of `noisy` by the one complex gain per bin that best fits `enhanced` in least squares.

    Level and phase differences between channels are kept exactly. Nothing is downmixed, so channels in anti-phase do
    not cancel, and a silent channel has no influence.
    """
    conjugate = noisy.conj()
    return noisy * ((enhanced * conjugate).sum(0) * (1 / ((noisy * conjugate).real.sum(0) + POWER_FLOOR)))
