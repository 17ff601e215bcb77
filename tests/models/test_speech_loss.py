import math

import numpy as np
import pystoi
import pytest
import torch

from dse_sb.corpora.demo import NOISE_DIRECTORY, SPEECH_DIRECTORY
from dse_sb.data.complex_spectrum import ComplexSpectrumExtractor
from dse_sb.data.noise import mix_pair
from dse_sb.models.speech_loss import SpeechLoss
from recipes.pretrained.measure_behavior import read_waveforms

EXTRACTOR = ComplexSpectrumExtractor(16000)
TERM_NAMES = ["snr_weight", "disturbance_weight", "envelope_weight", "intelligibility_weight"]


def extract_features(waveform):
    waveform = torch.as_tensor(waveform)
    return EXTRACTOR.extract_features(waveform[None, : len(waveform) // 256 * 256])


def compute_term(name, enhanced, clean):
    pair = extract_features(enhanced), extract_features(clean)
    return float(SpeechLoss(EXTRACTOR, **{name: 1})(*pair) - SpeechLoss(EXTRACTOR)(*pair))


@pytest.fixture(scope="module")
def sources():
    return list(zip(read_waveforms(SPEECH_DIRECTORY, 4), read_waveforms(NOISE_DIRECTORY, 4), strict=False))


@pytest.mark.parametrize("snr_db", [-5, 5, 15])
def test_intelligibility_term_approximates_stoi(sources, snr_db):
    for speech, noise in sources:
        noisy, clean = mix_pair(speech, noise, snr_db)
        expected = 1 - pystoi.stoi(clean, noisy, 16000)
        assert compute_term("intelligibility_weight", noisy, clean) == pytest.approx(expected, rel=0.2, abs=0.01)


def test_intelligibility_term_ignores_noise_in_a_pause(sources):
    speech = sources[0][0]
    clean = np.pad(speech, (0, 16000))
    noisy = clean.copy()
    noisy[-14000:] = np.random.default_rng(0).standard_normal(14000) * speech.std()
    assert compute_term("intelligibility_weight", noisy, clean) == pytest.approx(0, abs=1e-5)


def test_snr_term_has_the_closed_form(sources):
    clean = sources[0][0]
    assert compute_term("snr_weight", 0.9 * clean, clean) == pytest.approx(10 * math.log10(1 + 0.01 / 1e-3), abs=1e-3)


@pytest.mark.parametrize("name", TERM_NAMES)
def test_term_is_zero_for_the_target_and_independent_of_level(sources, name):
    noisy, clean = mix_pair(*sources[0], 5)
    assert compute_term(name, clean, clean) == pytest.approx(0, abs=0.02)
    assert compute_term(name, noisy / 30, clean / 30) == pytest.approx(compute_term(name, noisy, clean), rel=1e-3)


@pytest.mark.parametrize("block_count", [3, 40])
@pytest.mark.parametrize("silent_side", ["enhanced", "clean", "both"])
def test_silence_has_a_finite_gradient(block_count, silent_side):
    torch.manual_seed(0)
    enhanced, clean = (
        extract_features(torch.randn(256 * block_count) * (silent_side not in (side, "both")))
        for side in ("enhanced", "clean")
    )
    SpeechLoss(EXTRACTOR, **dict.fromkeys(TERM_NAMES, 1))(enhanced.requires_grad_(), clean).backward()
    assert enhanced.grad.isfinite().all()
