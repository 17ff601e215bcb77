"""WAV and raw PCM on a pipe, against libsndfile."""

import io
import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.audio.formats import AudioFormat
from dse_sb.audio.input_file import InputFile
from dse_sb.audio.output import Output
from dse_sb.audio.pcm import ENCODINGS, encode_samples
from dse_sb.audio.wav_pipe import read_raw_stream, read_wav_stream
from dse_sb.audio.wav_writer import write_wav
from dse_sb.errors import AudioError
from tests.audio.helpers import create_signal


class FragmentedPipe(io.BytesIO):
    def __init__(self, data, fragment_bytes):
        super().__init__(data)
        self.fragment_bytes = fragment_bytes

    def read1(self, size):
        return super().read1(min(size, self.fragment_bytes))


def encode_wav(subtype="PCM_16", container="WAV", channel_count=1, sample_rate=8000):
    soundfile.write(file := io.BytesIO(), create_signal(201, channel_count), sample_rate, subtype, format=container)
    return file.getvalue(), soundfile.read(io.BytesIO(file.getvalue()), always_2d=True)[0]


def set_data_size(data, size):
    offset = data.index(b"data") + 4
    return (
        b"RIFF"
        + struct.pack("<I", min(size + offset - 4, 2**32 - 1))
        + data[8:offset]
        + struct.pack("<I", size)
        + data[offset + 4 :]
    )


def read_stream(data, fragment_bytes=64):
    damage = []
    _, blocks = read_wav_stream(FragmentedPipe(data, fragment_bytes), "pipe", damage.append)
    return np.concatenate(list(blocks)), damage


def copy_stream(data, is_seekable, fragment_bytes=64):
    track, file = read_wav_stream(FragmentedPipe(data, fragment_bytes), "pipe", pytest.fail), io.BytesIO()
    write_wav(file, Output(Path("-"), InputFile(track[0], ExitStack())), track, is_seekable)
    return file.getvalue()


@given(
    st.sampled_from(list(ENCODINGS)),
    st.sampled_from(["WAV", "WAVEX", "RF64"]),
    st.integers(1, 3),
    st.integers(1, 500),
    st.booleans(),
)
def test_pipe_agrees_with_libsndfile(subtype, container, channel_count, fragment_bytes, is_seekable):
    data, expected = encode_wav(subtype, container, channel_count)
    np.testing.assert_array_equal(read_stream(data, fragment_bytes)[0], expected)
    with soundfile.SoundFile(io.BytesIO(copy_stream(data, is_seekable, fragment_bytes))) as file:
        assert (file.subtype, file.samplerate) == (subtype, 8000)
        np.testing.assert_array_equal(file.read(always_2d=True), expected)


@pytest.mark.parametrize("size", [0, 100, 101, 0x7FFFF000, 0xFFFFFFFF])
def test_unknown_or_stale_size_loses_no_sample(size):
    data, expected = encode_wav()
    samples, damage = read_stream(set_data_size(data, size))
    np.testing.assert_array_equal(samples, expected)
    assert not damage


def test_chunks_after_the_samples_are_metadata():
    data, expected = encode_wav()
    chunk = b"iXML\4\0\0\0<a/>"
    data = data[:4] + struct.pack("<I", len(data) + len(chunk) - 8) + data[8:] + chunk
    np.testing.assert_array_equal(read_stream(data)[0], expected)
    assert copy_stream(data, is_seekable=True) == data


def test_joined_files_are_read_up_to_a_change_of_format():
    data, expected = encode_wav("PCM_24")
    samples, damage = read_stream(2 * data + encode_wav("PCM_24", sample_rate=16000)[0])
    np.testing.assert_array_equal(samples, np.tile(expected, (2, 1)))
    assert "to 1 channels of PCM_24 at 16000 Hz" in damage[0]


def test_truncation_is_named():
    data, expected = encode_wav()
    samples, damage = read_stream(data[:-101])
    np.testing.assert_array_equal(samples, expected[:150])
    assert damage == ["pipe: truncated: 301 of 402 bytes of audio arrived"]


def test_24_bit_samples_in_4_bytes_are_refused():
    data = bytearray(encode_wav("PCM_32")[0])
    data[34] = 24
    with pytest.raises(AudioError, match="24 bits in 4 bytes"):
        read_stream(bytes(data))


@pytest.mark.parametrize("data", [b"", b"RIFF\0\0\0\0WAVEfmt ", b"ID3" + bytes(99), b"RIFF\0\0\0\0WAVEdata\0\0\0\0"])
def test_invalid_header_is_refused(data):
    with pytest.raises(AudioError, match=r"pipe: .*WAV"):
        read_stream(data)


@pytest.mark.parametrize("subtype", list(ENCODINGS))
def test_raw_samples_agree_with_libsndfile(subtype):
    expected = encode_wav(subtype, channel_count=2)[1]
    data = encode_samples(expected, subtype)
    options = {"samplerate": 8000, "channels": 2, "format": "RAW", "subtype": subtype, "endian": "LITTLE"}
    np.testing.assert_array_equal(soundfile.read(io.BytesIO(data), **options)[0], expected)
    _, blocks = read_raw_stream(FragmentedPipe(data, 7), "pipe", AudioFormat(8000, 2, subtype), pytest.fail)
    np.testing.assert_array_equal(np.concatenate(list(blocks)), expected)
