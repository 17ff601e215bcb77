"""The attenuation limit, which mixes the input back into the output."""

from numbers import Real

import numpy as np

from dse_sb.errors import SettingError

FADE_SECONDS = 0.02


def check_max_attenuation(max_attenuation_db: float | None) -> None:
    """Raise `SettingError` unless `max_attenuation_db` is None or at least 0."""
    if max_attenuation_db is not None and not (isinstance(max_attenuation_db, Real) and max_attenuation_db >= 0):
        raise SettingError(f"max_attenuation_db must be a number of at least 0 or None, not {max_attenuation_db!r}")


class AttenuationLimit:
    """Mixes noisy and enhanced samples at `sample_rate` Hz, and fades from one limit to the next.

    Attributes:
        noisy_weight: The weight of the noisy signal in the latest sample.
        target_weight: The weight that the limit calls for.
    """

    def __init__(self, sample_rate: int) -> None:
        self.max_weight_step = 1 / (FADE_SECONDS * sample_rate)
        self.noisy_weight = self.target_weight = 0.0

    def set_limit(self, max_attenuation_db: float | None, is_faded: bool) -> None:
        """Lower noise by at most `max_attenuation_db` from the next sample on, or after a fade if `is_faded`."""
        check_max_attenuation(max_attenuation_db)
        self.target_weight = 0.0 if max_attenuation_db is None else 10 ** (-float(max_attenuation_db) / 20)
        if not is_faded:
            self.noisy_weight = self.target_weight

    def mix_samples(self, enhanced: np.ndarray, noisy: np.ndarray) -> np.ndarray:
        """Return the limited form of `enhanced`, `[channels, time]`, which is aligned with `noisy`."""
        weights: np.ndarray | float = self.noisy_weight
        if self.noisy_weight != self.target_weight and enhanced.size:
            max_changes = self.max_weight_step * np.arange(1, enhanced.shape[1] + 1)
            weights = np.clip(self.target_weight, self.noisy_weight - max_changes, self.noisy_weight + max_changes)
            self.noisy_weight = float(weights[-1])
        elif not weights:
            return enhanced
        return weights * noisy + (1 - weights) * enhanced
