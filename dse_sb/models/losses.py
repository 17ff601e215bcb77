"""Losses on enhanced and clean features, for the dense autoencoders and the Wave-U-Net."""

import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.checks import check_choice
from dse_sb.models.running_spectra import SILENCE_LOG_POWER
from dse_sb.models.scales import FEATURE_SCALES, PREDICTIONS, convert_to_log_power


class SpectralLoss(nn.Module):
    """The squared error of compressed magnitudes or, for a regression model, of log power.

    Args:
        feature_scale: What the extractor yields: "log_power", "log_magnitude" or "power".
        prediction: The model's `prediction`.
        exponent: Power to which the magnitudes are raised.
    """

    def __init__(
        self, feature_scale: str = "log_power", prediction: str = "attenuation", exponent: float = 0.3
    ) -> None:
        super().__init__()
        self.feature_scale = check_choice("feature_scale", feature_scale, FEATURE_SCALES)
        self.prediction, self.exponent = check_choice("prediction", prediction, PREDICTIONS), exponent

    def forward(self, enhanced_features: Tensor, clean_features: Tensor) -> Tensor:
        """Return the scalar loss of features `[batch, n, size]`."""
        enhanced, clean = (convert_to_log_power(x, self.feature_scale) for x in (enhanced_features, clean_features))
        if self.prediction == "regression":
            return F.mse_loss(enhanced, clean.clamp(min=SILENCE_LOG_POWER))
        return F.mse_loss((self.exponent / 2 * enhanced).exp(), (self.exponent / 2 * clean).exp())
