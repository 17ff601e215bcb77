"""`process_frame`, its controls, and `process_frames`."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dse_sb import Enhancer
from dse_sb.errors import AudioError, SettingError
from dse_sb.inference import network
from dse_sb.inference.front_end import EnhancementFrontEnd
from dse_sb.inference.openvino_backend import OpenVinoBackend
from tests.audio.helpers import measure_snr_db
from tests.inference.helpers import (
    FIXTURE_DIRECTORY,
    create_function_enhancer,
    create_noise,
    read_code_blocks,
    read_noisy_speech,
)
from tests.inference.models import ControlledGain, save_model


@pytest.fixture(scope="module", params=[True, False], ids=["graph", "torch"])
def controlled_enhancer(request, tmp_path_factory):
    directory = save_model(tmp_path_factory.mktemp("controlled"), ControlledGain, has_graph=request.param)
    return Enhancer.from_pretrained(directory, trust_model_code=True)


def create_tone(frequency, sample_rate, sample_count):
    return (0.1 * np.sin(2 * np.pi * frequency * np.arange(sample_count) / sample_rate)).astype(np.float32)


def run_frames(stream, signal, frame_samples):
    frames = np.split(signal, range(frame_samples, len(signal), frame_samples))
    return np.concatenate([stream.process_frame(frame) for frame in frames])


def check_delayed_output(enhancer, sample_rate, channel_count, sizes):
    noisy = read_noisy_speech(sample_rate, 0.7)
    noisy = noisy if channel_count == 1 else np.stack([noisy, noisy[::-1]], 1)
    stream, outputs = enhancer.create_stream(sample_rate), []
    for frame in np.split(noisy.copy(), np.cumsum(np.resize(sizes, 60))):
        outputs.append(stream.process_frame(frame))
        assert outputs[-1].shape == frame.shape
        frame[...] = np.nan  # Audio callbacks reuse their buffer.
    silence, actual = np.split(np.concatenate([*outputs, stream.flush_output()]), [stream.latency_samples])
    assert not silence.any()
    np.testing.assert_allclose(actual, enhancer.enhance_waveform(noisy, sample_rate), atol=1e-5, rtol=0)


@settings(max_examples=25)
@given(
    sample_rate=st.sampled_from([8000, 11025, 16000, 24000, 44100, 48000]),
    channel_count=st.integers(1, 2),
    sizes=st.lists(st.integers(0, 1000), min_size=1, max_size=4),
)
def test_frames_are_the_whole_result_late_by_the_latency(enhancer, sample_rate, channel_count, sizes):
    check_delayed_output(enhancer, sample_rate, channel_count, sizes)


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(16000, 1), (44100, 2)])
def test_frames_for_each_recipe(recipe_directory, sample_rate, channel_count):
    check_delayed_output(Enhancer.from_pretrained(recipe_directory), sample_rate, channel_count, [320, 1, 255])


@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tobytes,
        lambda frame: bytearray(frame.tobytes()),
        lambda frame: memoryview(frame.tobytes()),
        lambda frame: memoryview(frame.tobytes()).cast("h"),
        torch.from_numpy,
    ],
)
def test_frame_type_is_kept(enhancer, convert, channel_count):
    noisy = (20000 * read_noisy_speech()[: 3200 * channel_count]).astype(np.int16).reshape(10, 320, channel_count)
    stream, reference = (enhancer.create_stream(16000, channel_count) for _ in range(2))
    for frame in noisy:
        actual, expected = stream.process_frame(convert(frame)), convert(reference.process_frame(frame))
        assert type(actual) is type(expected) and len(actual) == len(expected)
        assert torch.equal(actual, expected) if isinstance(actual, torch.Tensor) else actual == expected


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (bytes(3), "3 bytes"),
        ("text", "int16"),
        (np.float32("nan"), "is nan"),
        (0.5, "shape"),
        ([[0.0], []], "an array"),
    ],
)
def test_invalid_frame_is_refused(enhancer, frame, message):
    with pytest.raises(AudioError, match=message):
        enhancer.create_stream(16000).process_frame(frame)


def test_frames_and_chunks_do_not_mix(enhancer):
    stream = enhancer.create_stream(16000)
    stream.process_chunk(np.zeros(900))
    with pytest.raises(AudioError, match="cannot follow process_chunk"):
        stream.process_frame(np.zeros(900))


def test_reset_stream_equals_a_new_one(enhancer):
    noisy, stream, reference = read_noisy_speech(), enhancer.create_stream(16000), enhancer.create_stream(16000)
    run_frames(stream, noisy[::-1], 333)
    stream.max_attenuation_db = reference.max_attenuation_db = 12
    stream.flush_output()
    stream.reset_state()
    assert stream.speech_probability == 0
    np.testing.assert_array_equal(run_frames(stream, noisy, 320), run_frames(reference, noisy, 320))


@pytest.mark.parametrize("frame_samples", [7, 480])
def test_attenuation_limit_changes_without_a_click(frame_samples):
    stream, gains = create_function_enhancer(np.zeros_like).create_stream(48000), []
    for limit_db, expected_gain in ((None, 0), (0, 1), (20, 0.1), (None, 0)):
        stream.max_attenuation_db = limit_db
        gains.append(run_frames(stream, np.ones(4800, np.float32), frame_samples))
        assert gains[-1][-1] == pytest.approx(expected_gain)
    assert np.abs(np.diff(np.concatenate(gains))).max() < 1.01 / 960


def test_dereverb_changes_without_a_click(controlled_enhancer):
    stream, tone, outputs = controlled_enhancer.create_stream(16000), create_tone(500, 16000, 3200), []
    for amount in (0, 1, 0.5):
        stream.dereverb = amount
        outputs.append(run_frames(stream, tone, 160))
        assert measure_snr_db((1 - amount / 2) * tone[-1600:], outputs[-1][-1600:]) > 50
    # The third difference of a step is twice its height, and that of the tone is under 0.008 of its amplitude.
    assert np.abs(np.diff(np.concatenate(outputs)[1600:], 3)).max() < 0.001


@pytest.mark.parametrize("sample_rate", [44100, 48000, 96000])
def test_full_band_model_enhances_the_high_band_itself(controlled_enhancer, sample_rate):
    low, high = (
        create_tone(frequency, sample_rate, sample_rate) * np.hanning(sample_rate) for frequency in (7000, 20000)
    )
    directory, noisy = controlled_enhancer.settings.directory, (low + high).astype(np.float32)
    options = {"dereverb": 0.5, "trust_model_code": True}
    enhanced = Enhancer.from_pretrained(directory, **options).enhance_waveform(noisy, sample_rate)
    assert measure_snr_db(0.75 * low + 0.375 * high, enhanced) > 60
    front_end = EnhancementFrontEnd(directory, sample_rate, **options)
    np.testing.assert_allclose(front_end(torch.from_numpy(noisy)[None])[0], enhanced, atol=1e-5, rtol=0)


@pytest.mark.parametrize("sample_rate", [8000, 16000, 48000])
def test_speech_probability_comes_from_the_state_at_one_scale(controlled_enhancer, sample_rate):
    stream = controlled_enhancer.create_stream(sample_rate)
    run_frames(stream, 0.05 * create_tone(1000, sample_rate, sample_rate // 5), sample_rate // 50)
    # By Parseval's theorem, for a tone of amplitude 0.005 and a 512-sample sine window.
    power = 512 * 256 * 0.005**2 / 4
    assert stream.speech_probability == pytest.approx(power / (power + 1), abs=1e-3)


@pytest.mark.parametrize(("gain", "level", "expected"), [(0.25, 0.1, 0.5), (1.1, 0.1, 1), (1, 0, 0)])
def test_speech_probability_of_another_model_follows_its_gain(gain, level, expected):
    stream = create_function_enhancer(lambda values: gain * values).create_stream(16000)
    run_frames(stream, create_noise(3200, level), 80)
    assert stream.speech_probability == pytest.approx(expected, abs=0.01)


def test_invalid_control_is_refused(controlled_enhancer):
    with pytest.raises(SettingError, match="no such control"):
        Enhancer.from_pretrained(FIXTURE_DIRECTORY, dereverb=1.0)
    stream = controlled_enhancer.create_stream(16000)
    for name, value in (("dereverb", 1.5), ("dereverb", np.nan), ("dereverb", "1"), ("max_attenuation_db", -1)):
        with pytest.raises(SettingError, match=name):
            setattr(stream, name, value)
    assert (stream.dereverb, stream.max_attenuation_db) == (0, None)


def check_random_ticks(enhancer, stream_count, seed):
    """Streams of mixed formats and settings join, leave, skip ticks and send invalid frames."""
    generator, speech = np.random.default_rng(seed), read_noisy_speech()
    pairs = []
    for _ in range(stream_count):
        sample_rate, channel_count = generator.choice([16000] * 9 + [8000, 48000]), generator.choice([1] * 9 + [2])
        pairs.append([enhancer.create_stream(sample_rate, channel_count) for _ in range(2)])
        limit_db, amount = generator.choice([None, 10]), generator.random() * enhancer.supports_dereverb
        for stream in pairs[-1]:
            stream.max_attenuation_db, stream.dereverb = limit_db, amount
    for _ in range(8):
        active_pairs, frames = [pairs[index] for index in generator.permutation(stream_count)[1:]], []
        for stream, _ in active_pairs:
            size = stream.sample_rate // generator.choice([50, 50, 50, 100]) * stream.channel_count
            frame = speech[generator.integers(18000) :][:size].reshape(-1, stream.channel_count)
            choices = [None, frame * np.nan, (20000 * frame).astype(np.int16).tobytes(), frame]
            frames.append(choices[generator.choice(4, p=[0.1, 0.1, 0.3, 0.5])])
        results = enhancer.process_frames([stream for stream, _ in active_pairs], frames)
        for (stream, reference), frame, result in zip(active_pairs, frames, results, strict=True):
            if frame is None:
                assert result is None
            elif isinstance(frame, bytes):
                actual, expected = (np.frombuffer(x, np.int16) for x in (result, reference.process_frame(frame)))
                np.testing.assert_allclose(actual, expected, atol=1, rtol=0)
            elif np.isnan(frame).any():
                assert isinstance(result, AudioError)
            else:
                np.testing.assert_allclose(result, reference.process_frame(frame), atol=1e-5, rtol=0, strict=True)
            assert stream.speech_probability == pytest.approx(reference.speech_probability, abs=1e-3)


@pytest.mark.parametrize(("stream_count", "seed"), [(2, 0), (5, 1), (100, 2)])
def test_each_stream_of_a_tick_gives_what_it_gives_alone(enhancer, stream_count, seed):
    check_random_ticks(enhancer, stream_count, seed)


@pytest.mark.parametrize("name", ["live", "studio"])
def test_openvino_equals_the_default_back_end_in_each_call_shape(name, monkeypatch):
    noisy, reference = read_noisy_speech(48000), Enhancer.from_pretrained(name, dereverb=0.5, thread_count=1)
    monkeypatch.setattr(network, "BACKENDS", {"openvino": OpenVinoBackend})
    enhancer, expected = (
        Enhancer.from_pretrained(name, dereverb=0.5, thread_count=1),
        reference.enhance_waveform(noisy, 48000),
    )
    np.testing.assert_allclose(enhancer.enhance_waveform(noisy, 48000), expected, atol=2e-5, rtol=0)
    if name == "live":
        actual = run_frames(enhancer.create_stream(48000), noisy, 960)[1536:]
        np.testing.assert_allclose(actual, expected[:-1536], atol=2e-5, rtol=0)
        check_random_ticks(enhancer, 25, 0)


def test_ticks_keep_each_streams_controls(controlled_enhancer):
    assert controlled_enhancer.settings.batch_state_shapes == [[1, 1, 1]] * 2
    check_random_ticks(controlled_enhancer, 12, 0)


def test_ticks_for_each_recipe(recipe_directory):
    check_random_ticks(Enhancer.from_pretrained(recipe_directory), 5, 0)


def test_streams_share_one_network_call(enhancer, monkeypatch):
    streams, batch_sizes, run_batch = [enhancer.create_stream(16000) for _ in range(16)], [], enhancer.network.run_batch
    enhancer.process_frames([], [])
    monkeypatch.setattr(
        enhancer.network, "run_batch", lambda *args: batch_sizes.append(len(args[0])) or run_batch(*args)
    )
    enhancer.process_frames(streams, create_noise((16, 320)))
    assert batch_sizes == [16]


def test_examples_of_the_manual():
    exec("".join(read_code_blocks("streaming.md", "python")), variables := {})
    assert len(variables["frame"]) == 640 and variables["enhanced"].shape == variables["noisy"].shape


def test_mismatched_tick_is_refused(enhancer):
    stream = enhancer.create_stream(16000)
    assert enhancer.process_frames([], []) == []
    for streams, message in (([stream], "2 frames for 1 streams"), ([stream, stream], "same stream twice")):
        with pytest.raises(SettingError, match=message):
            enhancer.process_frames(streams, [bytes(2)] * 2)
