import math

import numpy as np
import pystoi
import pytest
import soundfile

from dse_sb.training.validation import compute_selection_score, score_pairs


def test_worker_processes_score_in_order_and_mark_unscorable_pairs(corpus):
    clean, sample_rate = soundfile.read(corpus["data_directory"] / "0.wav")
    noise = np.random.default_rng(0).standard_normal(len(clean))
    pairs = [(clean, clean + 0.01 * gain * noise) for gain in range(1, 12)]
    expected = [pystoi.stoi(*pair, sample_rate) for pair in pairs]
    scores = list(score_pairs("stoi", sample_rate, [*pairs, (clean, noise * np.nan)], core_count=3))
    assert scores == pytest.approx([*expected, math.nan], abs=1e-3, nan_ok=True)


def test_selection_order():
    def compute_score(pesq, si_sdr=(5, 5), loss=(1, 1)):
        return compute_selection_score({"pesq": pesq, "si_sdr": si_sdr, "loss": loss}, "pesq")

    assert compute_score([2, 2.1], si_sdr=[0, 0]) > compute_score([2, 2])
    assert compute_score([2, 2]) > compute_score([4, math.nan])
    assert compute_score([math.nan] * 2, si_sdr=[6, 6]) > compute_score([math.nan] * 2)
    assert compute_score([4, 4], loss=[math.nan] * 2) is None
