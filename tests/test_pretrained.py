import numpy as np
import pytest

from dse_sb import Enhancer
from dse_sb.audio import resample_audio
from dse_sb.corpora.demo import NOISE_DIRECTORY, SPEECH_DIRECTORY
from dse_sb.evaluation.metrics import compute_si_sdr
from recipes.pretrained.measure_behavior import BehaviorProbe, compute_level_db, read_waveforms
from recipes.pretrained.measure_high_band import compute_high_band_snr, create_pairs
from recipes.pretrained.measure_voices import add_hall, measure_voice_loss

MAX_BYTES = {"live": 5e6, "studio": 15e6}
RECORDED_IMPROVEMENTS_DB = {"live": 6.45, "studio": 6.74}


@pytest.fixture(scope="module", params=["live", "studio"])
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def probe(model_name):
    speech, noises = read_waveforms(SPEECH_DIRECTORY, 12), read_waveforms(NOISE_DIRECTORY, 12)
    return BehaviorProbe(Enhancer.from_pretrained(model_name), speech, noises)


def create_vowel(pitch_hz):
    """Three seconds of harmonics under the formants of /a/, with a slight vibrato."""
    seconds = np.arange(48000) / 16000
    phase = 2 * np.pi * np.cumsum(pitch_hz * (1 + 0.01 * np.sin(2 * np.pi * 5.5 * seconds))) / 16000
    frequencies = np.arange(pitch_hz, 7000, pitch_hz)
    gains = sum(1 / (1 + ((frequencies - formant) / 120) ** 2) for formant in (750, 1200, 2700)) / frequencies
    vowel = gains @ np.sin(np.outer(frequencies / pitch_hz, phase)) * np.minimum(1, 20 * seconds)
    return (0.05 * vowel / vowel.std()).astype(np.float32)


def test_model_directory_is_under_its_size_limit(probe, model_name):
    assert sum(path.stat().st_size for path in probe.enhancer.settings.directory.iterdir()) < MAX_BYTES[model_name]


def test_score_equals_the_recorded_value(probe, model_name):
    assert probe.score_improvement(probe.pairs) == pytest.approx(RECORDED_IMPROVEMENTS_DB[model_name], abs=0.02)


def test_clean_speech_passes_through(probe):
    assert probe.measure_clean_si_sdr() > 20


def test_clean_speech_keeps_its_level(probe):
    assert probe.measure_clean_level_change() < 1


@pytest.mark.parametrize("pitch_hz", [120, 260, 450, 700])
def test_held_vowel_is_kept(probe, pitch_hz):
    assert measure_voice_loss(probe.enhancer, create_vowel(pitch_hz)) < 3


def test_speech_in_a_hall_is_kept(probe):
    assert max(measure_voice_loss(probe.enhancer, speech) for speech in add_hall(probe.speech[:4])) < 3


def test_dereverb_brings_speech_in_a_hall_nearer_to_the_dry_speech(probe, model_name):
    pairs = list(zip(probe.speech[:4], add_hall(probe.speech[:4]), strict=True))
    kept, removed = (
        np.mean([compute_si_sdr(dry, enhancer.enhance_waveform(speech, 16000), 16000) for dry, speech in pairs])
        for enhancer in (probe.enhancer, Enhancer.from_pretrained(model_name, dereverb=1))
    )
    assert removed > kept + 1


@pytest.mark.parametrize("noise_name", ["hiss", "tone"])
def test_noise_above_8_khz_is_lowered(probe, noise_name):
    noisy, clean = next(create_pairs([resample_audio(probe.speech[0], 16000, 48000)], noise_name))
    enhanced = probe.enhancer.enhance_waveform(noisy, 48000)
    assert compute_high_band_snr(clean, enhanced) > compute_high_band_snr(clean, noisy) + 10


def test_result_does_not_depend_on_level(probe):
    assert probe.measure_level_dependence() < 1


def test_telephone_band_improves(probe):
    assert probe.measure_telephone_improvement() > 4


def test_knocks_are_removed_and_speech_is_kept(probe):
    assert probe.measure_knock_improvement() > 8
    assert probe.measure_knock_speech_loss() < 1


def test_no_loss_after_leading_silence(probe):
    assert probe.measure_leading_silence_loss() < 0.3


@pytest.mark.parametrize("model_name", ["live"], scope="module")
def test_no_drift_after_an_hour(probe):
    assert probe.measure_drift() < 0.3


@pytest.mark.parametrize("sample_rate", [8000, 16000, 48000])
def test_zeros_give_zeros(probe, sample_rate):
    assert not probe.enhancer.enhance_waveform(np.zeros(sample_rate, np.float32), sample_rate).any()


@pytest.mark.parametrize("limit_db", [0, 6, 15])
def test_noise_is_lowered_by_at_most_the_limit(model_name, limit_db):
    noise = 0.03 * np.random.default_rng(0).standard_normal(48000, np.float32)
    output = Enhancer.from_pretrained(model_name, max_attenuation_db=limit_db).enhance_waveform(noise, 16000)
    assert limit_db - 2 < compute_level_db(noise) - compute_level_db(output) <= limit_db + 0.01
