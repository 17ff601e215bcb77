"""Differentiable perceptual errors between power spectrograms.

All take `[batch, frames, bins]` with a hop of 16 ms, scaled so that the clean waveform has unit variance, and return
one value per row. They follow the ideas of PESQ and STOI but are not those scores.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BARK_BAND_COUNT = 49
LISTENING_LEVEL = 1e7
LOUDNESS_EXPONENT = 0.23
SYLLABLE_FRAMES = 20
ENVELOPE_FRAMES = 24
SPEECH_POWER_RATIO = 1e-4
CLIPPING_FACTOR = 1 + 10 ** (15 / 20)


def raise_to_power(values: Tensor, exponent: float) -> Tensor:
    """Return `values ** exponent` for positive `values`. On a CPU, `pow` and its gradient are slower than this."""
    return (exponent * values.log()).exp()


def convert_to_bark(frequencies: Tensor) -> Tensor:
    """Zwicker's critical-band rate for `frequencies` in Hz."""
    return 13 * torch.atan(0.00076 * frequencies) + 3.5 * torch.atan((frequencies / 7500) ** 2)


def create_band_matrix(positions: Tensor, band_count: int) -> Tensor:
    """Return `[bins, band_count]`, which sums the bins whose `positions` have the same integer part."""
    return (positions.floor()[:, None] == torch.arange(band_count)).float()


class DisturbanceLoss(nn.Module):
    """Audible loudness differences in Bark bands, where added sound counts for more than missing sound.

    One unit is about 1.4 points of raw PESQ. `frequencies` holds each bin's frequency in Hz.
    """

    band_matrix: Tensor
    level_weights: Tensor
    threshold: Tensor

    def __init__(self, frequencies: Tensor) -> None:
        super().__init__()
        bark = convert_to_bark(frequencies)
        bands = create_band_matrix(bark / (bark[-1] + 1e-3) * BARK_BAND_COUNT, BARK_BAND_COUNT)
        bands = bands[:, bands.sum(0) > 0]
        self.band_width = float(bark[-1]) / bands.shape[1]
        kilohertz = (frequencies @ bands / bands.sum(0)).clamp(min=30) / 1000
        # Terhardt's threshold of hearing, in dB SPL.
        threshold_db = 3.64 * kilohertz**-0.8 - 6.5 * torch.exp(-0.6 * (kilohertz - 3.3) ** 2) + 1e-3 * kilohertz**4
        high_pass = frequencies**4 / (frequencies**4 + 100.0**4)
        self.register_buffer("band_matrix", 2.8 * bands * high_pass[:, None] / self.band_width, persistent=False)
        self.register_buffer("level_weights", ((frequencies > 330) & (frequencies < 3300)).float(), persistent=False)
        self.register_buffer("threshold", 10 ** (threshold_db / 10), persistent=False)

    def compute_bands(self, power: Tensor) -> Tensor:
        """Return the power per Bark at the listening level."""
        level = (power @ self.level_weights).mean(1)[:, None, None] + 1e-2
        return power @ self.band_matrix * (LISTENING_LEVEL / level)

    def compute_loudness(self, bands: Tensor) -> Tensor:
        """Zwicker's law, in sones per Bark."""
        excess = raise_to_power(0.5 + 0.5 * bands / self.threshold, LOUDNESS_EXPONENT) - 1
        return 0.1866 * (2 * self.threshold) ** LOUDNESS_EXPONENT * excess.relu()

    def forward(self, enhanced_power: Tensor, clean_power: Tensor) -> Tensor:
        """Return `[batch]`."""
        enhanced, clean = self.compute_bands(enhanced_power), self.compute_bands(clean_power)
        # A listener partly adapts to a constant filter and to a slowly changing gain.
        response = (enhanced.mean(1, keepdim=True) + 1000) / (clean.mean(1, keepdim=True) + 1000)
        clean = clean * response.clamp(0.01, 100)
        clean_total, enhanced_total = ((x * (x > self.threshold)).sum(2, keepdim=True) for x in (clean, enhanced))
        gain = (clean_total + 5e3) / (enhanced_total + 5e3)
        enhanced = enhanced * (0.8 * gain + 0.2 * torch.cat([gain[:, :1], gain[:, :-1]], 1)).clamp(3e-4, 5)

        enhanced_loudness, clean_loudness = self.compute_loudness(enhanced), self.compute_loudness(clean)
        masked = 0.25 * torch.minimum(enhanced_loudness, clean_loudness)
        disturbance = ((enhanced_loudness - clean_loudness).abs() - masked).relu() * self.band_width
        asymmetry = raise_to_power((enhanced + 50) / (clean + 50), 1.2)
        asymmetry = asymmetry.clamp(max=12) * torch.sigmoid(4 * (asymmetry - 3))
        symmetric = (disturbance.square().sum(2) * self.band_width * disturbance.shape[2] + 1e-6).sqrt()
        frames = torch.stack([symmetric, (disturbance * asymmetry).sum(2)], 1)
        frames = (frames / ((clean_total.mT + 1e5) / LISTENING_LEVEL) ** 0.04).clamp(max=45)

        size = min(SYLLABLE_FRAMES, frames.shape[2])
        syllables = (F.avg_pool1d(frames**6, size, max(1, size // 2)) + 1e-6) ** (1 / 6)
        symmetric, asymmetric = syllables.square().mean(2).sqrt().unbind(1)
        return 0.1 * symmetric + 0.0309 * asymmetric


class EnvelopeLoss(nn.Module):
    """One minus the correlation of third-octave envelopes over 384 ms, where the clean signal has speech.

    `frequencies` holds each bin's frequency in Hz.
    """

    band_matrix: Tensor

    def __init__(self, frequencies: Tensor) -> None:
        super().__init__()
        bands = create_band_matrix(3 * torch.log2(frequencies / 150) + 0.5, 15)
        self.register_buffer("band_matrix", bands[:, bands.sum(0) > 0], persistent=False)

    def forward(self, enhanced_power: Tensor, clean_power: Tensor) -> Tensor:
        """Return `[batch]`."""
        enhanced, clean = ((power @ self.band_matrix).sqrt() for power in (enhanced_power, clean_power))
        enhanced, clean, weights = self.split_segments(enhanced, clean, min(ENVELOPE_FRAMES, clean_power.shape[1]))
        enhanced, clean = (F.normalize(x - x.mean(3, keepdim=True), dim=3, eps=1e-2) for x in (enhanced, clean))
        error = 0.5 * (enhanced - clean).square().sum(3).mean(2)
        return (error * weights).sum(1) / (weights.sum(1) + 1e-3)

    def split_segments(self, enhanced: Tensor, clean: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Split both sides, `[batch, frames, bands]`, into `[batch, segments, bands, size]`, with weights."""
        enhanced, clean = (bands.unfold(1, size, 4) for bands in (enhanced, clean))
        return enhanced, clean, (clean.square().sum(2) > 0.03).float().mean(2)


class IntelligibilityLoss(EnvelopeLoss):
    """`EnvelopeLoss` with two more steps of STOI: pauses are removed, and added sound counts up to a bound.

    The error then measures the detail within speech, and not the contrast between speech and pauses.
    """

    def split_segments(self, enhanced: Tensor, clean: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Move the pauses to the end of each row, with a weight of 0, so that no shape depends on the data."""
        power = clean.square().sum(2)
        is_speech = (power > SPEECH_POWER_RATIO * power.amax(1, keepdim=True)).float()
        is_speech, order = is_speech.sort(dim=1, descending=True, stable=True)
        enhanced, clean = (bands.take_along_dim(order[..., None], 1).unfold(1, size, 2) for bands in (enhanced, clean))
        enhanced = enhanced * (clean.norm(dim=3, keepdim=True) / enhanced.norm(dim=3, keepdim=True))
        return enhanced.minimum(CLIPPING_FACTOR * clean), clean, is_speech.unfold(1, size, 2)[..., -1]
