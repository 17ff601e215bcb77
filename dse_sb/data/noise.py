"""DEMAND noise, and mixing at a signal-to-noise ratio."""

import math
from collections.abc import Sequence
from enum import Enum
from pathlib import Path

import numpy as np

from dse_sb.audio import read_first_channel
from dse_sb.data.checks import check_positive_integers, convert_waveform
from dse_sb.errors import AudioError, EntryPointError, SettingError

__all__ = ["DEMANDNoiseDataset", "DEMANDNoiseType", "add_noise_snr"]

# A float32 sum of this many squares has a relative error under 1e-4.
POWER_BLOCK_SAMPLES = 2**16


class DEMANDNoiseType(Enum):
    """DEMAND's environments. `ALL` is the 17 that exist at 16 kHz; `SCAFE` exists only at 48 kHz."""

    KITCHEN = "DKITCHEN_16k"
    LIVING = "DLIVING_16k"
    WASHING = "DWASHING_16k"
    FIELD = "NFIELD_16k"
    PARK = "NPARK_16k"
    RIVER = "NRIVER_16k"
    HALLWAY = "OHALLWAY_16k"
    MEETING = "OMEETING_16k"
    OFFICE = "OOFFICE_16k"
    CAFETERIA = "PCAFETER_16k"
    RESTAURANT = "PRESTO_16k"
    STATION = "PSTATION_16k"
    SQUARE = "SPSQUARE_16k"
    TRAFFIC = "STRAFFIC_16k"
    BUS = "TBUS_16k"
    CAR = "TCAR_16k"
    METRO = "TMETRO_16k"
    SCAFE = "SCAFE_48k"
    ALL = [  # noqa: RUF012
        *(KITCHEN, LIVING, WASHING, FIELD, PARK, RIVER, HALLWAY, MEETING, OFFICE),
        *(CAFETERIA, RESTAURANT, STATION, SQUARE, TRAFFIC, BUS, CAR, METRO),
    ]


def list_environments(noise_types: DEMANDNoiseType | Sequence[DEMANDNoiseType]) -> list[str]:
    """Return each environment of `noise_types` once, in order, by its name without a rate, such as "DKITCHEN"."""
    members = [noise_types] if isinstance(noise_types, DEMANDNoiseType) else list(noise_types)
    if not members or not all(isinstance(member, DEMANDNoiseType) for member in members):
        raise SettingError(f"noise_types must be a DEMANDNoiseType or a non-empty list of them, not {noise_types!r}")
    names: list[str] = []
    for member in members:
        names += [member.value] if isinstance(member.value, str) else member.value
    return list(dict.fromkeys(name.partition("_")[0] for name in names))


class DEMANDNoiseDataset:
    """The first channel of DEMAND environments, joined end to end.

    Args:
        entry_point: The directory that holds `DKITCHEN/`, `DKITCHEN_16k/` or `DKITCHEN_48k/`, and so on.
        noise_types: The environments, in the order in which they are joined.
        sample_rate: Sample rate of `noise` in Hz. Recordings at another rate are resampled.

    Attributes:
        noise: Float32 `[time]`.
        fs: `sample_rate`.

    Raises:
        EntryPointError: A requested environment is missing.
    """

    def __init__(
        self,
        entry_point: str | Path,
        noise_types: DEMANDNoiseType | Sequence[DEMANDNoiseType],
        sample_rate: int = 16_000,
    ) -> None:
        # A late import, because every model imports this module and dse_sb.corpora loads pandas.
        from dse_sb.corpora.demand import find_demand_recordings

        check_positive_integers(sample_rate=sample_rate)
        environments, recordings = list_environments(noise_types), find_demand_recordings(entry_point)
        if missing_environments := [name for name in environments if name not in recordings]:
            raise EntryPointError(
                f"{entry_point} has no ch01.wav for {', '.join(missing_environments)}; "
                f"add them, or limit noise_types to {', '.join(recordings)}"
            )
        self.fs = sample_rate
        self.noise = np.concatenate([read_first_channel(recordings[name], sample_rate) for name in environments])

    def __repr__(self) -> str:
        return f"DEMANDNoiseDataset(fs={self.fs}, noise_samples={len(self.noise)})"


def compute_power(waveform: np.ndarray) -> float:
    """Return the mean square of `waveform`, or 0 if it is empty."""
    samples, energy = waveform.ravel("K"), 0.0
    for start in range(0, len(samples), POWER_BLOCK_SAMPLES):
        block = samples[start : start + POWER_BLOCK_SAMPLES]
        energy += float(np.vdot(block, block))
    return energy / max(len(samples), 1)


def compute_noise_gain(signal: np.ndarray, noise: np.ndarray, snr_db: float) -> float:
    """Return the factor that puts the mean power of `noise` `snr_db` below that of `signal`. Both are `[time]`.

    Raises:
        AudioError: `noise` is silent, or a value is not finite.
    """
    signal_power, noise_power = compute_power(signal), compute_power(noise)
    if not math.isfinite(signal_power + noise_power + snr_db):
        raise AudioError(f"signal, noise and snr_db={snr_db} must be finite, but one holds NaN or infinity")
    if noise_power == 0:
        raise AudioError(f"noise is silent or empty, so no gain reaches snr_db={snr_db}")
    return math.sqrt(signal_power / noise_power) * 10 ** (-snr_db / 20)


def sum_sources(speech: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and `speech`, both divided by the peak of the sum if that exceeds 1."""
    mixture = speech + noise
    peak = max(mixture.max(), -mixture.min())
    return (mixture / peak, speech / peak) if peak > 1 else (mixture, speech)


def mix_pair(signal: np.ndarray, noise: np.ndarray, snr_db: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixture of `add_noise_snr`, and `signal` with the gain that it has in that mixture."""
    signal, noise = convert_waveform(signal, "signal"), convert_waveform(noise, "noise")
    if len(signal) == 0:
        return signal, signal
    noise = noise[: len(signal)] if len(noise) >= len(signal) else np.resize(noise, len(signal))
    return sum_sources(signal, noise * np.float32(compute_noise_gain(signal, noise, snr_db)))


def add_noise_snr(signal: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Mix `noise` into `signal`, both `[time]`, at `snr_db`, and return float32 of the length of `signal`.

    `noise` is repeated or truncated to that length first. A mixture whose peak exceeds 1 is divided by its peak.

    Raises:
        AudioError: `noise` is silent over that length, or an array is not a finite mono waveform.
    """
    return mix_pair(signal, noise, snr_db)[0]
