"""Losses on enhanced and clean features, for the dense autoencoders and the Wave-U-Net."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.checks import check_choice
from dse_sb.data.features.spectral import SpectralExtractor
from dse_sb.data.framing import compute_bin_power
from dse_sb.errors import SettingError
from dse_sb.models.perceptual import DisturbanceLoss, EnvelopeLoss
from dse_sb.models.running_spectra import SILENCE_LOG_POWER
from dse_sb.models.scales import PREDICTIONS, convert_to_log_power
from dse_sb.models.speech_loss import MAGNITUDE_EXPONENT, POWER_FLOOR, compress_power, create_hann_transform

# The perceptual terms cover 0 to 8 kHz, and expect unit mean power in each of a 32 ms frame's bins there.
PERCEPTUAL_BANDWIDTH_HZ, PERCEPTUAL_BIN_COUNT = 8000, 257


class SpectralLoss(nn.Module):
    """The squared error of magnitudes raised to the power 0.3, relative to the batch's level, plus perceptual terms.

    Args:
        extractor: The recipe's extractor.
        prediction: The model's `prediction`. For "regression" the loss is the squared error of log power alone.
        disturbance_weight: Weight of `DisturbanceLoss`.
        envelope_weight: Weight of `EnvelopeLoss`.
        perceptual_share: Fraction of a batch's rows on which those two are computed. They cost more than the network.
    """

    band_weights: Tensor

    def __init__(
        self,
        extractor: SpectralExtractor,
        prediction: str = "attenuation",
        disturbance_weight: float = 0.0,
        envelope_weight: float = 0.0,
        perceptual_share: float = 1.0,
    ) -> None:
        super().__init__()
        if min(disturbance_weight, envelope_weight) < 0 or not 0 < perceptual_share <= 1:
            raise SettingError(
                f"disturbance_weight={disturbance_weight} and envelope_weight={envelope_weight} must not be "
                f"negative, and perceptual_share={perceptual_share} must be above 0 and at most 1"
            )
        self.feature_scale, self.perceptual_share = extractor.feature_scale, perceptual_share
        self.prediction = check_choice("prediction", prediction, PREDICTIONS)
        frequencies, band_weights = extractor.describe_bands()
        self.band_count, is_used = len(frequencies), frequencies <= PERCEPTUAL_BANDWIDTH_HZ
        self.register_buffer("band_weights", band_weights[is_used], persistent=False)
        self.term_weights = disturbance_weight, envelope_weight
        self.terms = nn.ModuleList([DisturbanceLoss(frequencies[is_used]), EnvelopeLoss(frequencies[is_used])])

    def forward(self, enhanced_features: Tensor, clean_features: Tensor) -> Tensor:
        """Return the scalar loss of features `[batch, n, size]`."""
        enhanced, clean = (convert_to_log_power(x, self.feature_scale) for x in (enhanced_features, clean_features))
        if self.prediction == "regression":
            return F.mse_loss(enhanced, clean.clamp(min=SILENCE_LOG_POWER))
        enhanced_magnitude, clean_magnitude = ((MAGNITUDE_EXPONENT / 2 * x).exp() for x in (enhanced, clean))
        loss = F.mse_loss(enhanced_magnitude, clean_magnitude) / clean_magnitude.square().mean()
        if any(self.term_weights):
            row_count = math.ceil(self.perceptual_share * len(clean))
            loss = loss + self.compute_perceptual_error(enhanced[:row_count], clean[:row_count])
        return loss

    def compute_perceptual_error(self, enhanced: Tensor, clean: Tensor) -> Tensor:
        """Return the weighted perceptual terms for log power `[rows, n, size]`."""
        frames = (x.unflatten(2, (self.band_count, -1)).mT.flatten(1, 2) for x in (enhanced, clean))
        enhanced, clean = (x[..., : len(self.band_weights)].exp() * self.band_weights for x in frames)
        scale = PERCEPTUAL_BIN_COUNT / soften_levels(clean.sum(2, keepdim=True).mean(1, keepdim=True))
        enhanced, clean = enhanced * scale + 1e-8, clean * scale + 1e-8
        pairs = zip(self.term_weights, self.terms, strict=True)
        return torch.stack([weight * term(enhanced, clean).mean() for weight, term in pairs if weight]).sum()


def soften_levels(powers: Tensor) -> Tensor:
    """Raise each row's power by a fraction of the batch's, which bounds the gain of a row without speech."""
    return powers + 0.02 * powers.mean() + 1e-10


class WaveformLoss(nn.Module):
    """The squared error of STFT magnitudes raised to the power 0.3, plus the error energy in dB, for waveform windows.

    Args:
        sample_rate: Sample rate in Hz.
        snr_weight: Weight of the negative SNR in dB, which is counted from 30 dB down.
    """

    def __init__(self, sample_rate: int, snr_weight: float = 0.005) -> None:
        super().__init__()
        self.snr_weight, self.transform = snr_weight, create_hann_transform(sample_rate, 0.032)

    def forward(self, enhanced_features: Tensor, clean_features: Tensor) -> Tensor:
        """Return the scalar loss of windows `[batch, n, window_length]`."""
        scale = soften_levels(clean_features.square().mean(2, keepdim=True)).rsqrt()
        enhanced, clean = ((x * scale).flatten(0, 1) for x in (enhanced_features, clean_features))
        error_db = 10 * (1e3 * (enhanced - clean).square().mean(1) + 1).log10().mean()
        padding = (0, max(self.transform.frame_samples - clean.shape[1], 0))
        spectra = (self.transform.compute_spectrum(F.pad(x, padding)) for x in (enhanced, clean))
        enhanced, clean = (compress_power(compute_bin_power(spectrum) + POWER_FLOOR) for spectrum in spectra)
        return F.mse_loss(enhanced, clean) + self.snr_weight * error_db
