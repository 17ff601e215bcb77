"""The change in loudness and in noise floor from the noisy input."""

import math

import numpy as np

from dse_sb.evaluation.metrics.inputs import Reference, Scorer, UnscorableError, check_signal
from dse_sb.evaluation.waveforms import Waveform, compute_frame_energy, iterate_chunks

FRAME_SECONDS, FLOOR_QUANTILE, MIN_LEVEL_DB = 0.05, 0.1, -120


def create_loudness_scorer(reference: Reference) -> Scorer:
    """Return the scorer of `loudness_change`. An output below the gate of BS.1770 counts as -70 LUFS."""
    from dse_sb.audio.loudness import ABSOLUTE_GATE_LUFS, measure_loudness

    check_signal(reference.noisy, "input")
    noisy_lufs = measure_loudness(iterate_chunks(reference.noisy), reference.sample_rate)
    if math.isinf(noisy_lufs):
        raise UnscorableError(f"the input is shorter than 0.4 s or quieter than {ABSOLUTE_GATE_LUFS} LUFS")

    def score_estimate(estimate: Waveform) -> dict[str, float]:
        if estimate is reference.noisy:
            return {"loudness_change": 0.0}
        check_signal(estimate, allow_silence=True)
        loudness_lufs = max(measure_loudness(iterate_chunks(estimate), reference.sample_rate), ABSOLUTE_GATE_LUFS)
        return {"loudness_change": loudness_lufs - noisy_lufs}

    return score_estimate


def create_noise_floor_scorer(reference: Reference) -> Scorer:
    """Return the scorer of `noise_floor_change`, which leaves out the frames where the input is digital silence."""
    check_signal(reference.noisy, "input")
    frame_samples = round(FRAME_SECONDS * reference.sample_rate)
    noisy_energy = compute_frame_energy(reference.noisy, frame_samples)
    if not noisy_energy.any():
        raise UnscorableError(f"the input has under {FRAME_SECONDS} s of sound")

    def compute_floor_db(energy: np.ndarray) -> float:
        power = np.quantile(energy[noisy_energy > 0], FLOOR_QUANTILE) / frame_samples
        return 10 * math.log10(max(power, 10 ** (MIN_LEVEL_DB / 10)))

    def score_estimate(estimate: Waveform) -> dict[str, float]:
        check_signal(estimate, allow_silence=True)
        floor_db = compute_floor_db(compute_frame_energy(estimate, frame_samples))
        return {"noise_floor_change": floor_db - compute_floor_db(noisy_energy)}

    return score_estimate
