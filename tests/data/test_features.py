import pickle
from types import SimpleNamespace

import librosa
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

import dse_sb.data
from dse_sb.corpora.demo import SPEECH_DIRECTORY
from dse_sb.data.features import (
    BaseExtractor,
    LogMagnitudeSpectrumExtractor,
    LogMelPowerSpectrumExtractor,
    PowerSpectrumExtractor,
    RawWaveformExtractor,
)
from dse_sb.errors import AudioError, SettingError
from dse_sb.models.denoiser import Denoiser

FACTORIES = [
    lambda noise=None: LogMelPowerSpectrumExtractor(16000, 512, 128, 40, 7, noise),
    lambda noise=None: PowerSpectrumExtractor(16000, 512, 256, noise),
    lambda noise=None: LogMagnitudeSpectrumExtractor(16000, 512, 256, noise),
    lambda noise=None: RawWaveformExtractor(16000, 1000, noise),
]
each_extractor = pytest.mark.parametrize("create_extractor", FACTORIES, ids=["mel", "power", "logmag", "raw"])
STFT_SETTINGS = [(16000, 512, 128), (8000, 256, 128), (48000, 1536, 384), (11025, 401, 150)]


def draw_noise(sample_count, deviation=0.05, seed=0):
    return np.random.default_rng(seed).normal(0, deviation, sample_count).astype(np.float32)


@pytest.fixture(scope="module")
def waveform():
    """Speech, digital silence and a full-scale tone, which has the largest dynamic range."""
    speech, _ = soundfile.read(min(SPEECH_DIRECTORY.rglob("*.flac")), dtype="float32")
    return np.concatenate([speech, np.zeros(3000), np.sin(0.173 * np.arange(30001))], dtype=np.float32)


def stack_pairs(extractor, waveform):
    return [torch.stack(side).numpy() for side in zip(*extractor(waveform), strict=True)]


@pytest.mark.parametrize(("sample_rate", "window_length", "hop_length"), STFT_SETTINGS)
def test_log_mel_equals_librosa(waveform, sample_rate, window_length, hop_length):
    mel = librosa.feature.melspectrogram(
        y=waveform, sr=sample_rate, n_fft=window_length, hop_length=hop_length, n_mels=40
    )
    expected = [np.log(mel[:, start : start + 7] + 1e-8).ravel() for start in range(0, mel.shape[1] - 6, 7)]
    extractor = LogMelPowerSpectrumExtractor(sample_rate, window_length, hop_length, 40, 7, patch_hop_frames=2)
    assert extractor.sample_shape == (280,)
    for actual in (extractor.mel_power_spectrum(waveform), *stack_pairs(extractor, waveform)):
        np.testing.assert_allclose(actual, expected, atol=1e-3, strict=True)


@pytest.mark.parametrize("settings", STFT_SETTINGS)
def test_power_and_log_magnitude_equal_librosa(waveform, settings):
    magnitude = np.abs(librosa.stft(waveform, n_fft=settings[1], hop_length=settings[2]))
    power, logarithm = PowerSpectrumExtractor(*settings), LogMagnitudeSpectrumExtractor(*settings)
    for actual in (power.magnitude_power_spectrum(waveform), stack_pairs(power, waveform)[1].T):
        np.testing.assert_allclose(actual, magnitude**2, rtol=1e-3, atol=1e-6, strict=True)
    for actual in (logarithm.log_magnitude_power_spectrum(waveform), stack_pairs(logarithm, waveform)[1].T):
        np.testing.assert_allclose(actual, np.log(magnitude + 1e-10), atol=1e-3, strict=True)


@pytest.mark.parametrize("create_extractor", FACTORIES[:3])
def test_training_features_equal_those_of_a_call(create_extractor):
    extractor, waveform = create_extractor(), draw_noise(9000)
    actual = extractor.extract_features(torch.from_numpy(np.pad(waveform, 256))[None])[0]
    np.testing.assert_allclose(actual, stack_pairs(extractor, waveform)[0], rtol=1e-3, atol=1e-3)


@given(sample_count=st.integers(1, 3500))
def test_raw_windows_keep_every_sample(sample_count):
    waveform = draw_noise(sample_count)
    features, labels = stack_pairs(RawWaveformExtractor(16000, 1000), waveform)
    np.testing.assert_array_equal(features, labels)
    np.testing.assert_array_equal(features, np.pad(waveform, (0, -sample_count % 1000)).reshape(-1, 1000))


def create_noise(noise, sample_rate=16000):
    return SimpleNamespace(noise=noise, fs=sample_rate)


def test_call_mixes_at_0_5_or_10_db_and_scales_the_label_with_a_clipping_mixture():
    torch.manual_seed(0)
    extractor, snrs_db = RawWaveformExtractor(16000, 1000, create_noise(draw_noise(2500, seed=1))), set()
    for _ in range(30):
        noisy, clean = stack_pairs(extractor, draw_noise(2000, deviation=0.5))
        assert np.abs(noisy).max() == pytest.approx(1)
        snrs_db.add(round(float(10 * np.log10(np.sum(clean**2) / np.sum((noisy - clean) ** 2))), 2))
    assert snrs_db == {0, 5, 10}


def test_call_skips_silent_noise_and_refuses_noise_that_is_all_silent():
    noise = np.concatenate([np.zeros(50000, np.float32), draw_noise(100)])
    noisy, clean = stack_pairs(RawWaveformExtractor(16000, 100, create_noise(noise)), draw_noise(100))
    assert not np.array_equal(noisy, clean)
    with pytest.raises(AudioError, match="silent"):
        stack_pairs(RawWaveformExtractor(16000, 100, create_noise(noise[:50000])), draw_noise(100))


@each_extractor
def test_silence_is_finite_and_empty_input_yields_nothing(create_extractor):
    extractor = pickle.loads(pickle.dumps(create_extractor(create_noise(draw_noise(500)))))
    assert isinstance(extractor, BaseExtractor)
    for side in stack_pairs(extractor, np.zeros(2000, np.float32)):
        assert np.isfinite(side).all()
        assert side.shape[1:] == extractor.sample_shape
    assert list(extractor(np.zeros(0, np.float32))) == []


@pytest.mark.parametrize(("sample_count", "expected"), [(1, 0), (767, 0), (768, 1), (1663, 1), (1664, 2)])
def test_incomplete_patch_is_discarded(sample_count, expected):
    assert FACTORIES[0]().mel_power_spectrum(draw_noise(sample_count)).shape == (expected, 280)


@each_extractor
def test_changing_a_feature_changes_neither_label_nor_input(create_extractor):
    waveform = draw_noise(2000)
    feature, label = next(create_extractor()(waveform))
    assert torch.equal(feature, label)
    assert not torch.equal(feature.zero_(), label)
    label.zero_()
    np.testing.assert_array_equal(waveform, draw_noise(2000))


@each_extractor
@pytest.mark.parametrize("sample", [np.zeros((2000, 2)), np.zeros(2000, np.int16), np.full(2000, np.nan)])
def test_invalid_waveform_is_refused(create_extractor, sample):
    with pytest.raises(AudioError, match="sample"):
        list(create_extractor()(sample))


@each_extractor
def test_noise_at_another_rate_is_refused(create_extractor):
    with pytest.raises(SettingError, match="48000 Hz"):
        create_extractor(create_noise(draw_noise(100), 48000))


@pytest.mark.parametrize("argument", [{"hop_length": 0}, {"n_mels": 2.5}, {"patch_hop_frames": 8}])
def test_invalid_setting_is_refused_by_name(argument):
    defaults = {"window_length": 512, "hop_length": 128, "n_mels": 40, "chunks_per_feature": 7}
    with pytest.raises(SettingError, match=next(iter(argument))):
        LogMelPowerSpectrumExtractor(16000, **defaults | argument)


def test_both_spellings_name_one_class():
    assert dse_sb.data.MelPowerSpectrumExtractor is LogMelPowerSpectrumExtractor
    assert dse_sb.data.MagnitudePowerSpectrumExtractor is PowerSpectrumExtractor


@st.composite
def draw_extractors(draw):
    window_length = draw(st.integers(64, 200))
    stft_settings = (8000, window_length, draw(st.integers(10, window_length // 2)))
    frame_count = draw(st.integers(1, 7))
    extractors = [
        LogMelPowerSpectrumExtractor(*stft_settings, 12, frame_count, None, draw(st.integers(1, frame_count))),
        PowerSpectrumExtractor(*stft_settings),
        LogMagnitudeSpectrumExtractor(*stft_settings),
        RawWaveformExtractor(8000, window_length),
    ]
    return extractors


@given(extractors=draw_extractors(), sample_count=st.integers(1, 2000))
def test_resynthesis_of_unchanged_features_is_the_identity(extractors, sample_count):
    waveform = torch.from_numpy(draw_noise(sample_count))[None]
    for extractor in extractors:
        torch.testing.assert_close(Denoiser(extractor, torch.nn.Identity())(waveform), waveform, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("gain", "expected_gain"), [(0.25, 0.25), (3.0, 1.0)])
@pytest.mark.parametrize("create_extractor", FACTORIES[:3])
def test_resynthesis_applies_the_gain_of_the_features_up_to_1(create_extractor, gain, expected_gain):
    extractor = create_extractor()
    waveform = torch.from_numpy(draw_noise(extractor.delay_samples + 9 * extractor.block_samples))[None]
    actual = extractor.synthesize_waveform(extractor.extract_features(gain * waveform), waveform)
    interior = slice(extractor.delay_samples, -extractor.delay_samples)
    torch.testing.assert_close(actual[:, interior], expected_gain * waveform[:, interior], atol=1e-4, rtol=0)


def test_mel_gains_reach_the_bins_of_their_own_bands():
    extractor, seconds = FACTORIES[0](), torch.arange(384 + 896 * 6)[None] / 16000
    low, high = (0.3 * torch.sin(2 * torch.pi * frequency * seconds) for frequency in (500, 4000))
    actual = extractor.synthesize_waveform(extractor.extract_features(low), low + high)
    torch.testing.assert_close(actual[:, 384:-384], low[:, 384:-384], atol=1e-3, rtol=0)
