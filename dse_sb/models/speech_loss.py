"""The recurrent model's loss, computed on resynthesized waveforms."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.complex_spectrum import ComplexSpectrumExtractor
from dse_sb.data.framing import ShortTimeFourierTransform, compute_bin_power
from dse_sb.models.perceptual import DisturbanceLoss, EnvelopeLoss, IntelligibilityLoss, raise_to_power

MAGNITUDE_EXPONENT = 0.3
POWER_FLOOR = 1e-8


def create_hann_transform(sample_rate: int, frame_seconds: float) -> ShortTimeFourierTransform:
    """Return a half-overlapping STFT in which white noise of unit variance has unit power per bin."""
    hop_samples = round(sample_rate * frame_seconds / 2)
    window = torch.hann_window(2 * hop_samples)
    return ShortTimeFourierTransform(window / window.norm(), hop_samples)


def compress_power(power: Tensor) -> Tensor:
    """Return the magnitude raised to `MAGNITUDE_EXPONENT`."""
    return raise_to_power(power, MAGNITUDE_EXPONENT / 2)


class SpeechLoss(nn.Module):
    """A weighted sum of spectral, waveform and perceptual errors that does not depend on a row's level.

    Args:
        extractor: The recipe's extractor, which resynthesizes both sides.
        frame_seconds: Frame durations of the spectral error. The perceptual terms use the first.
        complex_weight: Share of the spectral error that compares complex values; the rest compares magnitudes.
        snr_weight: Weight of the negative SNR in dB.
        disturbance_weight: Weight of `DisturbanceLoss`.
        envelope_weight: Weight of `EnvelopeLoss`.
        intelligibility_weight: Weight of `IntelligibilityLoss`.
    """

    def __init__(
        self,
        extractor: ComplexSpectrumExtractor,
        frame_seconds: Sequence[float] = (0.032,),
        complex_weight: float = 0.3,
        snr_weight: float = 0.0,
        disturbance_weight: float = 0.0,
        envelope_weight: float = 0.0,
        intelligibility_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.extractor, self.complex_weight, self.snr_weight = extractor, complex_weight, snr_weight
        self.term_weights = disturbance_weight, envelope_weight, intelligibility_weight
        self.transforms = nn.ModuleList(create_hann_transform(extractor.sampling_rate, s) for s in frame_seconds)
        frequencies = torch.fft.rfftfreq(2 * round(extractor.sampling_rate * frame_seconds[0] / 2))
        self.terms = nn.ModuleList(
            term(frequencies * extractor.sampling_rate) for term in (DisturbanceLoss, EnvelopeLoss, IntelligibilityLoss)
        )

    def forward(self, enhanced_features: Tensor, clean_features: Tensor) -> Tensor:
        """Return the scalar loss of features `[batch, frames, 2, bins]`."""
        enhanced, clean = map(self.extractor.invert_features, (enhanced_features, clean_features))
        # A row without speech has no level of its own, and takes the mean level of the batch in dB.
        power = clean.square().mean(1, keepdim=True)
        has_speech = (power > 1e-9).float()
        mean_power = ((power.clamp(min=1e-9).log() * has_speech).sum() / has_speech.sum().clamp(min=1)).exp()
        scale = power.where(has_speech > 0, mean_power).rsqrt()
        enhanced, clean = enhanced * scale, clean * scale

        loss = self.snr_weight * 10 * ((enhanced - clean).square().mean(1) + 1e-3).log10().add(3).mean()
        for index, transform in enumerate(self.transforms):
            spectra = [transform.compute_spectrum(waveform) for waveform in (enhanced, clean)]  # type: ignore[operator]
            powers = [compute_bin_power(spectrum) + POWER_FLOOR for spectrum in spectra]
            loss = loss + self.compute_spectral_error(spectra, powers) / len(self.transforms)
            for weight, term in zip(self.term_weights, self.terms, strict=True):
                if weight and index == 0:
                    loss = loss + weight * (term(*powers) * has_speech[:, 0]).mean()
        return loss

    def compute_spectral_error(self, spectra: list[Tensor], powers: list[Tensor]) -> Tensor:
        """Return the squared error between (enhanced, clean) spectra whose magnitudes are raised to the power 0.3."""
        magnitudes = list(map(compress_power, powers))
        enhanced, clean = (
            spectrum * (magnitude * power.rsqrt())[..., None]
            for spectrum, magnitude, power in zip(spectra, magnitudes, powers, strict=True)
        )
        magnitude_error = F.mse_loss(magnitudes[0], magnitudes[1])
        return (1 - self.complex_weight) * magnitude_error + self.complex_weight * 2 * F.mse_loss(enhanced, clean)
