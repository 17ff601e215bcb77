"""DEMAND noise, and mixing at a signal-to-noise ratio."""

import math

import numpy as np

from dse_sb.errors import AudioError


def compute_noise_gain(signal: np.ndarray, noise: np.ndarray, snr_db: float) -> float:
    """Return the factor that puts the mean power of `noise` `snr_db` below that of `signal`. Both are `[time]`.

    Raises:
        AudioError: `noise` is silent, or a value is not finite.
    """
    signal_power, noise_power = (float(np.square(x).sum()) / max(len(x), 1) for x in (signal, noise))
    if not math.isfinite(signal_power + noise_power + snr_db):
        raise AudioError(f"signal, noise and snr_db={snr_db} must be finite, but one holds NaN or infinity")
    if noise_power == 0:
        raise AudioError(f"noise is silent or empty, so no gain reaches snr_db={snr_db}")
    return math.sqrt(signal_power / noise_power) * 10 ** (-snr_db / 20)


def convert_waveform(waveform: np.ndarray, name: str) -> np.ndarray:
    """Return the mono floating-point `waveform` as float32 `[time]`. `name` identifies it in the error."""
    waveform = np.asarray(waveform)
    if waveform.ndim != 1 or waveform.dtype.kind != "f":
        raise AudioError(
            f"{name} must be a mono floating-point waveform of shape [time] in [-1, 1], "
            f"but has shape {list(waveform.shape)} and dtype {waveform.dtype}"
        )
    return waveform.astype(np.float32, copy=False)


def mix_pair(signal: np.ndarray, noise: np.ndarray, snr_db: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixture of `add_noise_snr`, and `signal` with the gain that it has in that mixture."""
    signal, noise = convert_waveform(signal, "signal"), convert_waveform(noise, "noise")
    if len(signal) == 0:
        return signal, signal
    noise = noise[: len(signal)] if len(noise) >= len(signal) else np.resize(noise, len(signal))
    mixture = noise * np.float32(compute_noise_gain(signal, noise, snr_db))
    mixture += signal
    peak = max(mixture.max(), -mixture.min())
    return (mixture / peak, signal / peak) if peak > 1 else (mixture, signal)


def add_noise_snr(signal: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Mix `noise` into `signal`, both `[time]`, at `snr_db`, and return float32 of the length of `signal`.

    `noise` is repeated or truncated to that length first. A mixture whose peak exceeds 1 is divided by its peak.

    Raises:
        AudioError: `noise` is silent over that length, or an array is not a finite mono waveform.
    """
    return mix_pair(signal, noise, snr_db)[0]
