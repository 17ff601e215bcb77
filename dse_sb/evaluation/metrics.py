"""Objective scores of one channel.

Each function takes `clean` and `estimate` as float arrays `[time]` at `sample_rate` Hz, and raises `UnscorableError`
where its score is undefined.
"""

import numpy as np

from dse_sb.evaluation.intelligibility import IntelligibilityReference
from dse_sb.evaluation.quality import compute_pesq
from dse_sb.evaluation.validity import UnscorableError, check_pair

__all__ = ["UnscorableError", "compute_estoi", "compute_pesq", "compute_si_sdr", "compute_stoi"]


def compute_stoi(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """Return the short-time objective intelligibility, at most 1."""
    return IntelligibilityReference(clean, sample_rate).compute_scores(estimate)[0]


def compute_estoi(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """Return the extended short-time objective intelligibility, at most 1."""
    return IntelligibilityReference(clean, sample_rate).compute_scores(estimate)[1]


def compute_si_sdr(clean: np.ndarray, estimate: np.ndarray, sample_rate: int | None = None) -> float:
    """Return the scale-invariant signal-to-distortion ratio of the zero-mean signals in dB, at any `sample_rate`."""
    check_pair(clean, estimate)
    target, residual = (np.subtract(signal, signal.mean(dtype=float), dtype=float) for signal in (clean, estimate))
    target *= np.einsum("t,t", target, residual) / np.einsum("t,t", target, target)
    residual -= target
    target_energy, residual_energy = np.einsum("t,t", target, target), np.einsum("t,t", residual, residual)
    if not target_energy or not residual_energy:
        relation = "a scaled copy of" if target_energy else "orthogonal to"
        raise UnscorableError(f"the signal is {relation} the reference, so its SI-SDR is infinite")
    return float(10 * np.log10(target_energy / residual_energy))
