import pickle

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.data import reading
from dse_sb.data.reading import AudioReader, list_recording_slices
from dse_sb.errors import AudioError
from tests.data.generated_corpus import SAMPLE_RATE, create_noise, write_manifest


@pytest.mark.parametrize("file_rate", [8000, 11025, 48000])
def test_span_equals_slice_of_converted_file(tmp_path, file_rate):
    stereo = np.stack([create_noise(5.3, seed, sample_rate=file_rate) for seed in (0, 1)], 1)
    (recording,) = list_recording_slices(write_manifest(tmp_path, {"a.wav": stereo}, file_rate))
    recording = recording._replace(start=123)
    expected = soxr.resample(stereo[123:].mean(1), file_rate, SAMPLE_RATE)
    reader, length = AudioReader(SAMPLE_RATE), recording.count_samples(SAMPLE_RATE)

    @given(st.integers(0, length - 1), st.integers(1, length))
    def check_span(start, count):
        stop = min(start + count, length)
        np.testing.assert_allclose(reader.read_span(recording, start, stop), expected[start:stop], atol=1e-5)

    check_span()


@pytest.mark.parametrize("file_rate", [8000, 16000])
@pytest.mark.parametrize("suffix", ["flac", "ogg", "mp3"])
def test_cache_does_not_change_samples(tmp_path, suffix, file_rate):
    waveforms = {f"a.{suffix}": create_noise(7, sample_rate=file_rate)}
    (recording,) = list_recording_slices(write_manifest(tmp_path, waveforms, file_rate))
    whole = AudioReader(SAMPLE_RATE).read_span(recording)
    np.testing.assert_array_equal(AudioReader(SAMPLE_RATE, 0).read_span(recording, 30000, 50000), whole[30000:50000])


@pytest.mark.parametrize(
    ("name", "cache_bytes", "expected_reads"),
    [
        ("a.wav", 200_000, [(400_000, 404_000)] * 2),
        ("a.wav", 2_000_000, [(0, 480_000)]),
        ("a.ogg", 200_000, [(400_000, 416_000)]),
    ],
)
def test_file_is_read_by_seeking_or_from_bounded_cache(tmp_path, monkeypatch, name, cache_bytes, expected_reads):
    (recording,) = list_recording_slices(write_manifest(tmp_path, {name: create_noise(60)}))
    reads, read_audio = [], reading.read_audio
    monkeypatch.setattr(reading, "read_audio", lambda *arguments: reads.append(arguments[1:]) or read_audio(*arguments))
    reader = AudioReader(SAMPLE_RATE, cache_bytes)
    for _ in range(2):
        reader.read_span(recording, 400_000, 404_000)[:] = 0
    assert reads == expected_reads
    assert reader.read_span(recording)[400_000:404_000].all()
    assert sum(samples.nbytes for samples in reader.cache.values()) <= cache_bytes
    assert len(pickle.dumps(reader)) < 200


@pytest.mark.parametrize(
    ("waveform", "sample_rate", "cause"),
    [(np.ones(10), 8000, "truncated"), (np.ones(8000), 16000, "16000 Hz"), (np.full(8000, np.nan), 8000, "NaN")],
)
def test_changed_file_is_named(tmp_path, waveform, sample_rate, cause):
    (recording,) = list_recording_slices(write_manifest(tmp_path, {"a.wav": create_noise(1)}))
    soundfile.write(recording.path, waveform, sample_rate, "FLOAT")
    with pytest.raises(AudioError, match=f"a.wav.*{cause}"):
        AudioReader(SAMPLE_RATE).read_span(recording)


def test_sound_between_level_probes_is_found(tmp_path):
    waveform = np.zeros(60 * SAMPLE_RATE, np.float32)
    waveform[17000:17100] = 0.5
    (recording,) = list_recording_slices(write_manifest(tmp_path, {"a.wav": waveform}))
    assert AudioReader(SAMPLE_RATE).find_loud_block(recording).max() == 0.5
