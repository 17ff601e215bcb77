"""Conversion between an extractor's spectral features and natural-log power, in which the dense models work."""

from torch import Tensor

FEATURE_SCALES = ("log_power", "log_magnitude", "power")
PREDICTIONS = ("attenuation", "regression")
POWER_FLOOR = 1e-20


def convert_to_log_power(features: Tensor, feature_scale: str) -> Tensor:
    """Convert `features` on one of the `FEATURE_SCALES` to log power."""
    if feature_scale == "power":
        return features.clamp(min=POWER_FLOOR).log()
    return 2 * features if feature_scale == "log_magnitude" else features


def convert_from_log_power(log_power: Tensor, feature_scale: str) -> Tensor:
    """Invert `convert_to_log_power`."""
    if feature_scale == "power":
        return log_power.exp()
    return 0.5 * log_power if feature_scale == "log_magnitude" else log_power
