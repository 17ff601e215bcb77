import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dse_sb import Enhancer
from dse_sb.errors import AudioError, SettingError
from dse_sb.inference.model_directory import load_denoiser
from tests.audio.helpers import create_signal, measure_snr_db
from tests.inference.helpers import create_function_enhancer, create_noise, read_noisy_speech, run_python

SCRIPT = """
import sys
for name in sys.argv[3:]:
    sys.modules[name] = None
from dse_sb import Enhancer
import numpy as np
np.save(sys.argv[2], Enhancer.from_pretrained().enhance_waveform(np.load(sys.argv[1]), 44100))
print(*sys.modules)
"""


def create_tone(frequency, sample_rate):
    return 0.1 * np.sin(2 * np.pi * frequency * np.arange(sample_rate) / sample_rate) * np.hanning(sample_rate)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "int32"])
@pytest.mark.parametrize("shape", [(1,), (700,), (700, 1), (700, 3)])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_type_and_shape_are_kept(enhancer, dtype, shape, convert):
    noisy = convert(create_noise(shape, 1000 if "int" in dtype else 0.1).astype(dtype))
    enhanced = enhancer.enhance_waveform(noisy, 22050)
    assert (type(enhanced), enhanced.dtype, enhanced.shape) == (type(noisy), noisy.dtype, noisy.shape)


@pytest.mark.parametrize(
    ("waveform", "sample_rate", "message"),
    [
        (np.zeros(0), 16000, "empty"),
        (np.zeros((2, 16000)), 16000, "transposed"),
        (np.zeros((2, 50)), 16000, "transposed"),
        (np.zeros((100, 65)), 16000, "from 1 to 64"),
        (np.zeros((1, 100, 1)), 16000, r"\[time, channels\]"),
        (np.r_[np.zeros(20000), np.nan], 16000, "sample 20000 is nan"),
        (np.array([-np.inf]), 16000, "is -inf"),
        (np.array([1e30], np.float32), 16000, "full scale is 1"),
        (np.zeros(9, np.int64), 16000, "not int64"),
        *((np.zeros(9), rate, "from 4000 to 384000 Hz") for rate in (16, 384001, 16000.5, np.nan, "16000")),
    ],
)
def test_invalid_waveform_is_refused(enhancer, waveform, sample_rate, message):
    with pytest.raises(AudioError, match=message):
        enhancer.enhance_waveform(waveform, sample_rate)


@pytest.mark.parametrize(
    "options", [{"thread_count": 0}, {"max_attenuation_db": -6}, {"max_attenuation_db": np.nan}, {"device": "gpu"}]
)
def test_invalid_option_is_refused(options):
    with pytest.raises(SettingError, match=next(iter(options))):
        Enhancer.from_pretrained(**options)


def test_each_recipe_equals_its_module_and_keeps_silence(recipe_directory):
    enhancer, noisy = pickle.loads(pickle.dumps(Enhancer.from_pretrained(recipe_directory))), read_noisy_speech()
    thread_count = torch.get_num_threads()
    with torch.no_grad():
        expected = load_denoiser(recipe_directory)(torch.from_numpy(noisy)[None])[0]
    np.testing.assert_allclose(enhancer.enhance_waveform(noisy, 16000), expected, atol=1e-5, rtol=0)
    assert not enhancer.enhance_waveform(np.zeros((9000, 2)), 48000).any()
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize("missing_modules", [["av"], ["onnxruntime"], ["onnxruntime", "openvino"]])
def test_each_back_end_gives_the_same_audio_without_telemetry(enhancer, tmp_path, missing_modules):
    np.save(tmp_path / "in.npy", noisy := read_noisy_speech(44100))
    expected = pickle.loads(pickle.dumps(enhancer)).enhance_waveform(noisy, 44100)
    imported_modules = run_python(SCRIPT, tmp_path / "in.npy", tmp_path / "out.npy", *missing_modules).split()
    assert (b"torch" in imported_modules) == ("openvino" in missing_modules)
    assert not [name for name in imported_modules if name.startswith((b"openvino_telemetry", b"openvino.tools.ovc"))]
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=2e-5, rtol=0)


@given(st.booleans(), st.integers(8000, 96000), st.integers(1, 20000), st.integers(1, 2), st.integers(1, 2))
def test_identity_model_returns_the_input(is_spectral, sample_rate, length, channel_count, thread_count):
    enhancer = create_function_enhancer(lambda values: values, is_spectral, thread_count=thread_count)
    signal = create_signal(20000, channel_count, sample_rate)[:length] * np.hanning(length + 2)[1:-1, None]
    np.testing.assert_allclose(
        enhancer.enhance_waveform(signal, sample_rate), signal, atol=2e-3 if length > 400 else 0.1
    )


@pytest.mark.parametrize("is_spectral", [True, False])
@pytest.mark.parametrize("sample_rate", [32000, 44100, 48000])
@pytest.mark.parametrize("gain", [1, 0.1])
def test_high_band_follows_the_model(is_spectral, sample_rate, gain):
    enhancer = create_function_enhancer(lambda values: gain * values, is_spectral)
    signal = create_tone(6700, sample_rate) + create_tone(12000, sample_rate)
    assert measure_snr_db(gain * signal, enhancer.enhance_waveform(signal, sample_rate)) > 40


@pytest.mark.parametrize("sample_rate", [8000, 48000])
def test_waveform_model_receives_its_own_rate(sample_rate):
    blocks = []
    enhancer = create_function_enhancer(lambda values: blocks.append(values[0].copy()) or values, is_spectral=False)
    enhancer.enhance_waveform(create_tone(1000, sample_rate), sample_rate)
    assert measure_snr_db(create_tone(1000, 16000), np.concatenate(blocks)[:16000]) > 40


@pytest.mark.parametrize("gains", [(1, 1), (1, -1), (1, 0), (0, 0, 1)])
@pytest.mark.parametrize("sample_rate", [16000, 48000])
def test_dual_mono_anti_phase_and_one_sided_audio_equal_mono(enhancer, gains, sample_rate):
    noisy = read_noisy_speech(sample_rate)
    expected = np.outer(enhancer.enhance_waveform(noisy, sample_rate), gains)
    np.testing.assert_allclose(
        enhancer.enhance_waveform(np.outer(noisy, gains), sample_rate), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("is_spectral", [True, False])
def test_panning_survives_a_model_that_depends_on_level(is_spectral):
    signal = np.outer(read_noisy_speech(48000), [1, 0.25])
    linked, independent = (
        create_function_enhancer(
            lambda x: x * np.tanh(np.abs(x) * 5), is_spectral, link_channels=is_linked
        ).enhance_waveform(signal, 48000)
        for is_linked in (True, False)
    )
    assert measure_snr_db(0.25 * linked[:, 0], linked[:, 1]) > 80
    assert measure_snr_db(0.25 * independent[:, 0], independent[:, 1]) < 30


@pytest.mark.parametrize("limit_db", [3, 20])
def test_attenuation_limit(limit_db):
    enhancer, noise = create_function_enhancer(np.zeros_like, max_attenuation_db=limit_db), create_noise(60000)
    np.testing.assert_allclose(enhancer.enhance_waveform(noise, 48000), noise * 10 ** (-limit_db / 20), atol=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int32"])
def test_attenuation_limit_of_zero_returns_the_input(dtype):
    noisy = (
        np.random.default_rng(0).uniform(-1, 1, (20000, 2)) * (np.iinfo(dtype).max if "int" in dtype else 1)
    ).astype(dtype)
    np.testing.assert_array_equal(Enhancer.from_pretrained(max_attenuation_db=0).enhance_waveform(noisy, 16000), noisy)


def test_int16_output_saturates():
    tone = create_tone(500, 16000) * 9
    enhanced = create_function_enhancer(lambda values: 4 * values).enhance_waveform(
        (tone * 32768).astype(np.int16), 16000
    )
    np.testing.assert_allclose(enhanced / 32768, np.clip(4 * tone, -1, 1), atol=1e-3)
