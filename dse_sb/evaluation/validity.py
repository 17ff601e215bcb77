"""The conditions under which a metric is undefined."""

import numpy as np

from dse_sb.errors import AudioError, DseError


class UnscorableError(DseError):
    """A metric is undefined for a signal. The message is the reason."""


def check_signal(waveform: np.ndarray, role: str) -> None:
    """Raise `UnscorableError`, naming `role`, if `waveform` is empty, not finite or constant."""
    if not len(waveform):
        raise UnscorableError(f"the {role} is empty")
    minimum, maximum = waveform.min(), waveform.max()
    if not np.isfinite([minimum, maximum]).all():
        raise UnscorableError(f"the {role} has NaN or infinite samples")
    if minimum == maximum:
        raise UnscorableError(f"the {role} is silent")


def check_pair(clean: np.ndarray, estimate: np.ndarray) -> None:
    """Check that `clean` and `estimate` have the same shape `[time]`, and that both pass `check_signal`."""
    if clean.ndim != 1 or clean.shape != estimate.shape:
        raise AudioError(f"clean and estimate must have the same shape [time], not {clean.shape} and {estimate.shape}")
    check_signal(clean, "reference")
    check_signal(estimate, "signal")
