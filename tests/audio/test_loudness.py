"""Loudness against pyloudnorm, and true peaks against SciPy's resampler."""

from pathlib import Path

import numpy as np
import pyloudnorm
import pytest
import scipy.signal
import soundfile

from dse_sb.audio import find_audio_files, read_first_channel
from dse_sb.audio.loudness import measure_loudness, normalize_loudness
from tests.audio.writing_helpers import copy_audio, decode_track

DEMO_DIRECTORY = Path(__file__).parents[2] / "dse_sb/corpora/demo"


def create_bursts(sample_rate, channel_count, seconds=4):
    """Return noise with the pauses and the crest factor of speech."""
    generator = np.random.default_rng(0)
    noise = generator.laplace(size=(seconds * sample_rate + 17, channel_count))
    noise = scipy.signal.sosfilt(scipy.signal.butter(4, 0.6, output="sos"), noise, 0)
    envelope = np.maximum(np.sin(2 * np.pi * 1.3 * np.arange(len(noise)) / sample_rate), 0.01) ** 2
    return (0.02 * noise * envelope[:, None]).astype(np.float32)


def normalize_samples(samples, sample_rate, loudness_lufs):
    blocks = np.array_split(samples, 7)
    return np.concatenate(list(normalize_loudness(blocks, sample_rate, f"{samples.shape[1]}c", loudness_lufs, "a")))


def measure_true_peak_db(samples):
    return 20 * np.log10(np.abs(scipy.signal.resample_poly(samples, 8, 1, window=("kaiser", 8))).max())


@pytest.mark.parametrize("sample_rate", [16000, 44100, 48000])
def test_full_scale_tone_has_the_loudness_of_the_standard(sample_rate):
    tone = np.sin(2 * np.pi * 997 * np.arange(2 * sample_rate) / sample_rate)
    assert measure_loudness([tone], sample_rate) == pytest.approx(-3.01, abs=0.06)


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(16000, 1), (22050, 1), (44100, 2), (48000, 1), (96000, 2)])
@pytest.mark.parametrize("loudness_lufs", [-40, -23, -16, -14])
def test_target_is_met_below_the_true_peak_limit(sample_rate, channel_count, loudness_lufs):
    samples = create_bursts(sample_rate, channel_count)
    output = normalize_samples(samples, sample_rate, loudness_lufs)
    assert output.shape == samples.shape
    assert pyloudnorm.Meter(sample_rate).integrated_loudness(output) == pytest.approx(loudness_lufs, abs=0.3)
    assert measure_true_peak_db(output) <= -1
    assert np.corrcoef(output[:, 0], samples[:, 0])[0, 1] > (0.999999 if loudness_lufs <= -23 else 0.9)


def test_peaks_between_samples_are_limited():
    samples = create_bursts(48000, 1)
    # The samples of this tone lie 3 dB below its peaks.
    samples[9000:9400, 0] = 0.5 * np.sin(np.pi / 2 * np.arange(400) + np.pi / 4)
    assert -2 < measure_true_peak_db(normalize_samples(samples, 48000, -18)) <= -1


@pytest.mark.parametrize("samples", [np.zeros((16000, 2)), np.full((1, 1), 0.1), create_bursts(16000, 1)[:3000]])
def test_audio_without_loudness_keeps_its_level(samples, caplog):
    np.testing.assert_allclose(normalize_samples(samples, 16000, -16), samples, atol=1e-7)
    assert "level is unchanged" in caplog.text


@pytest.mark.parametrize("frame_count", [1, 50, 3000])
def test_limiter_keeps_the_length_of_short_audio(frame_count):
    output = normalize_samples(np.full((frame_count, 1), 2.0), 16000, -16)
    assert len(output) == frame_count
    assert 0.5 < output.max() < 0.9


def test_unreachable_target_is_named(caplog):
    samples = np.zeros((32000, 1))
    samples[::4000] = 0.5
    assert measure_true_peak_db(normalize_samples(samples, 16000, -10)) <= -1
    assert "true-peak limit allows" in caplog.text


@pytest.mark.parametrize(("suffix", "sample_rate"), [(".wav", 8000), (".mp3", None), (".m4a", None), (".opus", None)])
def test_encoded_file_meets_the_target_and_the_limit(tmp_path, suffix, sample_rate):
    soundfile.write(
        tmp_path / "in.wav", 0.1 * read_first_channel(find_audio_files(DEMO_DIRECTORY / "speech")[0], 48000), 48000
    )
    output = copy_audio(tmp_path / "in.wav", tmp_path / f"out{suffix}", loudness_lufs=-13, sample_rate=sample_rate)
    samples, actual_rate, _ = decode_track(output)
    assert pyloudnorm.Meter(actual_rate).integrated_loudness(samples) == pytest.approx(-13, abs=0.4)
    assert -3.5 < measure_true_peak_db(samples) <= -1
