from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dse_sb import Enhancer
from dse_sb.errors import AudioError
from dse_sb.inference.front_end import EnhancementFrontEnd
from tests.inference.helpers import create_noise, read_noisy_speech, run_stream

SAMPLE_RATES = [4000, 8000, 11025, 16000, 22050, 44100, 48000, 96000]
CHUNK_SIZES = st.lists(st.integers(0, 900) | st.sampled_from([1, 160, 256, 768, 17000]), min_size=1, max_size=8).filter(
    lambda sizes: sum(sizes) > 40 * len(sizes)
)


def check_chunking(enhancer, sample_rate, channel_count, sizes):
    noisy = read_noisy_speech(sample_rate)
    noisy = noisy if channel_count == 1 else np.stack([noisy, noisy[::-1]], 1)
    stream, outputs, input_count, output_count = enhancer.create_stream(sample_rate), [], 0, 0
    while input_count < len(noisy):
        chunk = noisy[input_count : input_count + sizes[len(outputs) % len(sizes)]].copy()
        outputs.append(stream.process_chunk(chunk))
        chunk[...] = np.nan  # Audio callbacks reuse their buffer.
        input_count, output_count = input_count + len(chunk), output_count + len(outputs[-1])
        assert 0 <= input_count - output_count <= stream.latency_samples
    actual = np.concatenate([*outputs, stream.flush_output()])
    np.testing.assert_allclose(actual, enhancer.enhance_waveform(noisy, sample_rate), atol=1e-5, rtol=0)


@settings(max_examples=40)
@given(st.sampled_from(SAMPLE_RATES), st.integers(1, 2), CHUNK_SIZES, st.sampled_from([None, 12]))
def test_any_split_equals_the_whole(enhancer, sample_rate, channel_count, sizes, max_attenuation_db):
    limited = Enhancer(enhancer.settings, enhancer.network, max_attenuation_db=max_attenuation_db)
    check_chunking(limited, sample_rate, channel_count, sizes)


@settings(max_examples=6)
@given(sample_rate=st.sampled_from([16000, 8000, 44100]), channel_count=st.integers(1, 2), sizes=CHUNK_SIZES)
def test_any_split_equals_the_whole_for_each_recipe(recipe_directory, sample_rate, channel_count, sizes):
    check_chunking(Enhancer.from_pretrained(recipe_directory), sample_rate, channel_count, sizes)


@pytest.mark.parametrize("sample_rate", SAMPLE_RATES)
def test_stream_on_the_shipped_graph_equals_the_torch_module(enhancer, sample_rate):
    noisy = np.concatenate([np.zeros(2000, np.float32), read_noisy_speech(sample_rate)])
    with torch.no_grad():
        expected = EnhancementFrontEnd(sample_rate=sample_rate)(torch.from_numpy(noisy)[None])[0]
    actual = run_stream(enhancer.create_stream(sample_rate), np.array_split(noisy, 100))
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=0)


@given(st.integers(4000, 384000))
def test_latency_is_under_34_ms(enhancer, sample_rate):
    assert 0.030 < enhancer.create_stream(sample_rate).latency_seconds < 0.034


def test_int16_chunks_give_int16_output(enhancer):
    noisy = (read_noisy_speech() * 20000).astype(np.int16)
    output = run_stream(enhancer.create_stream(16000), np.array_split(noisy, 50))
    assert output.dtype == np.int16
    np.testing.assert_allclose(output, enhancer.enhance_waveform(noisy / 32768, 16000) * 32768, atol=0.6, rtol=0)


def test_streams_are_independent_across_threads(enhancer):
    def enhance_seed(seed):
        return run_stream(
            enhancer.create_stream(16000), np.array_split(read_noisy_speech() + create_noise(20801, seed=seed), 80)
        )

    with ThreadPoolExecutor(6) as executor:
        np.testing.assert_array_equal(list(executor.map(enhance_seed, range(6))), list(map(enhance_seed, range(6))))


def test_invalid_chunk_leaves_the_stream_unchanged(enhancer):
    noisy, stream = read_noisy_speech(), enhancer.create_stream(16000)
    head = stream.process_chunk(noisy[:1000])
    for chunk, message in ((np.array([0, np.nan]), "sample 1001 is nan"), (np.zeros((9, 2)), "the chunk has 2")):
        with pytest.raises(AudioError, match=message):
            stream.process_chunk(chunk)
    actual = np.concatenate([head, run_stream(stream, [noisy[1000:]])])
    np.testing.assert_allclose(actual, enhancer.enhance_waveform(noisy, 16000), atol=1e-5, rtol=0)


def test_flushed_stream_accepts_no_chunk(enhancer):
    stream = enhancer.create_stream(16000, 2)
    assert stream.flush_output().shape == (0, 2)
    with pytest.raises(AudioError, match="has ended"):
        stream.process_chunk(np.zeros((9, 2)))
