import numpy as np
import pytest

from dse_sb import Enhancer
from dse_sb.corpora.demo import NOISE_DIRECTORY, SPEECH_DIRECTORY
from recipes.pretrained.measure_behavior import BehaviorProbe, compute_level_db, read_waveforms


@pytest.fixture(scope="module")
def probe():
    speech, noises = read_waveforms(SPEECH_DIRECTORY, 12), read_waveforms(NOISE_DIRECTORY, 12)
    return BehaviorProbe(Enhancer.from_pretrained(), speech, noises)


def test_model_directory_is_under_five_megabytes(probe):
    assert sum(path.stat().st_size for path in probe.enhancer.settings.directory.iterdir()) < 5e6


def test_score_equals_the_recorded_value(probe):
    assert probe.score_improvement(probe.pairs) == pytest.approx(6.65, abs=0.02)


def test_clean_speech_passes_through(probe):
    assert probe.measure_clean_si_sdr() > 20


def test_clean_speech_keeps_its_level(probe):
    assert probe.measure_clean_level_change() < 1


def test_result_does_not_depend_on_level(probe):
    assert probe.measure_level_dependence() < 1


def test_telephone_band_improves(probe):
    assert probe.measure_telephone_improvement() > 4


def test_knocks_are_removed_and_speech_is_kept(probe):
    assert probe.measure_knock_improvement() > 8
    assert probe.measure_knock_speech_loss() < 1


def test_no_loss_after_leading_silence(probe):
    assert probe.measure_leading_silence_loss() < 0.3


def test_no_drift_after_an_hour(probe):
    assert probe.measure_drift() < 0.3


@pytest.mark.parametrize("sample_rate", [8000, 16000, 48000])
def test_zeros_give_zeros(probe, sample_rate):
    assert not probe.enhancer.enhance_waveform(np.zeros(sample_rate, np.float32), sample_rate).any()


@pytest.mark.parametrize("limit_db", [0, 6, 15])
def test_noise_is_lowered_by_at_most_the_limit(limit_db):
    noise = 0.03 * np.random.default_rng(0).standard_normal(48000, np.float32)
    output = Enhancer.from_pretrained(max_attenuation_db=limit_db).enhance_waveform(noise, 16000)
    assert limit_db - 2 < compute_level_db(noise) - compute_level_db(output) <= limit_db + 0.01
