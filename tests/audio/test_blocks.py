"""Reading a file and writing its blocks again keeps its format."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.audio import read_audio, sndfile
from dse_sb.audio.blocks import open_reader, write_blocks
from dse_sb.audio.formats import WRITABLE_SUFFIXES
from dse_sb.audio.wav_pipe import ENCODINGS, open_wav_writer, read_wav_stream
from dse_sb.errors import AudioError
from tests.audio.helpers import create_signal, decode_media, encode_media, measure_snr_db, read_video_packets

TAGS = {"title": "Café 日本", "artist": "Zoë", "album": "One"}


def copy_audio(source, name, sample_rate=None):
    with open_reader(source) as (audio_format, blocks):
        write_blocks(source.with_name(name), blocks, audio_format, sample_rate)
    return source.with_name(name)


def read_blocks(path):
    with open_reader(path) as (audio_format, blocks):
        return np.concatenate(list(blocks)), audio_format.sample_rate


def write_wav(directory, signal, sample_rate=16000, subtype="PCM_16"):
    soundfile.write(directory / "in.wav", signal, sample_rate, subtype)
    return directory / "in.wav"


@pytest.mark.parametrize(
    ("suffix", "container", "subtype"),
    [
        *((".wav", "WAV", subtype) for subtype in (*ENCODINGS, "ALAW")),
        (".wav", "WAVEX", "PCM_24"),
        (".AIFF", "AIFF", "PCM_24"),
        (".caf", "CAF", "ALAC_16"),
        (".flac", "FLAC", "PCM_16"),
        (".flac", "FLAC", "PCM_24"),
    ],
)
def test_lossless_format_is_kept_exactly(tmp_path, suffix, container, subtype):
    source = tmp_path / f"in{suffix}"
    with soundfile.SoundFile(source, "w", 22050, 2, subtype, format=container) as file:
        file.title = TAGS["title"]
        file.write(create_signal(70001, 2).astype(np.float64) * 1.0000001)
    with soundfile.SoundFile(copy_audio(source, f"out{suffix}")) as file:
        assert (file.format, file.subtype, file.samplerate, file.title) == (container, subtype, 22050, TAGS["title"])
        np.testing.assert_array_equal(file.read(), soundfile.read(source)[0])


@pytest.mark.parametrize("suffix", sorted(WRITABLE_SUFFIXES - {".aac"}))
def test_every_suffix_keeps_length_and_alignment(tmp_path, suffix):
    signal = create_signal(30001, 2, 48000)
    samples, sample_rate = read_blocks(copy_audio(write_wav(tmp_path, signal, 48000), f"out{suffix}"))
    assert (samples.shape, sample_rate) == (signal.shape, 48000)
    assert measure_snr_db(signal, samples) > 12


@pytest.mark.parametrize("suffix", [".mp3", ".m4a", ".opus"])
@given(frame_count=st.integers(2000, 4400), sample_rate=st.sampled_from([8000, 16000, 24000, 48000]))
def test_lossy_output_has_no_delay_or_padding(tmp_path_factory, suffix, frame_count, sample_rate):
    signal = create_signal(frame_count, 1, sample_rate)
    samples, _ = read_audio(
        copy_audio(write_wav(tmp_path_factory.mktemp("lossy"), signal, sample_rate), f"out{suffix}")
    )
    assert samples.shape == signal.shape
    assert measure_snr_db(signal, samples) > 5


def test_joined_mp3_files_are_read_to_the_end(tmp_path):
    data = encode_media(tmp_path / "in.mp3", create_signal(48000), 48000, "libmp3lame", tags=TAGS).read_bytes()
    (tmp_path / "in.mp3").write_bytes(2 * data)
    assert len(read_blocks(tmp_path / "in.mp3")[0]) == pytest.approx(96000, abs=4 * 1152)


def test_truncated_flac_is_an_error(tmp_path):
    source = copy_audio(write_wav(tmp_path, create_signal(48000)), "in.flac")
    source.write_bytes(source.read_bytes()[:30000])
    with pytest.raises(AudioError, match=r"in\.flac: cannot decode"):
        read_blocks(source)


def test_raw_aac_keeps_length_and_alignment(tmp_path):
    source = encode_media(tmp_path / "in.aac", create_signal(30001), 16000, "aac")
    expected, actual = decode_media(source)[0], decode_media(copy_audio(source, "out.aac"))[0]
    assert actual.shape == expected.shape
    assert measure_snr_db(expected, actual) > 12


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [(".mp3", "libmp3lame"), (".m4a", "aac"), (".m4a", "alac"), (".flac", "flac"), (".opus", "libopus")],
)
def test_codec_tags_and_cover_art_are_kept(tmp_path, suffix, codec):
    tags, has_cover = TAGS | {"album_artist": "Various"}, suffix != ".opus"
    options = {"tags": tags, "cover": has_cover, "format": "mp4" if suffix == ".m4a" else None}
    source = encode_media(tmp_path / f"in{suffix}", create_signal(20001), 48000, codec, **options)
    output = copy_audio(source, f"out{suffix}")
    (expected, _), (actual, sample_rate) = read_blocks(source), read_blocks(output)
    assert (actual.shape, sample_rate) == ((20001, 1), 48000)
    assert measure_snr_db(expected, actual) > 10
    with av.open(str(output)) as container:
        stream = container.streams.audio[0]
        assert stream.codec_context.codec.id == av.Codec(codec, "w").id
        assert tags.items() <= (container.metadata | stream.metadata).items()
    if has_cover:
        assert read_video_packets(output)[0][0] == read_video_packets(source)[0][0]


def test_tags_move_between_libraries(tmp_path):
    source = encode_media(tmp_path / "in.m4a", create_signal(9000), 16000, "aac", tags=TAGS)
    with soundfile.SoundFile(ogg := copy_audio(source, "a.ogg")) as file:
        assert TAGS.items() <= file.copy_metadata().items()
    with soundfile.SoundFile(copy_audio(ogg, "b.flac")) as file:
        assert TAGS.items() <= file.copy_metadata().items()


@pytest.mark.parametrize("suffix", [".opus", ".ogg", ".m4a"])
@pytest.mark.parametrize("channel_count", [6, 8])
def test_surround_channels_keep_their_order(tmp_path, suffix, channel_count):
    signal = create_signal(20000, channel_count, 48000)
    signal[:, 3] = 0  # Codecs low-pass the LFE channel.
    output = copy_audio(write_wav(tmp_path, signal, 48000), f"out{suffix}")
    assert measure_snr_db(signal, decode_media(output)[0][:20000]) > 10
    assert measure_snr_db(signal, read_blocks(output)[0]) > 10


@pytest.mark.parametrize(
    ("suffix", "video_codec", "codec"),
    [
        (".mp4", "libx264", "aac"),
        (".mov", "libx264", "pcm_s24le"),
        (".mkv", "libx264", "aac"),
        (".webm", "libvpx", "libopus"),
        (".avi", "mpeg4", "pcm_s16le"),
    ],
)
@pytest.mark.parametrize("start_seconds", [0, 0.5])
def test_picture_stream_is_copied_in_sync(tmp_path, suffix, video_codec, codec, start_seconds):
    signal = create_signal(100000, 2, 48000)
    source = encode_media(
        tmp_path / f"in{suffix}", signal, 48000, codec, video_codec=video_codec, start_seconds=start_seconds
    )
    output = copy_audio(source, f"out{suffix}")
    assert read_video_packets(output) == read_video_packets(source)
    (expected, _, expected_start), (actual, _, actual_start) = decode_media(source), decode_media(output)
    # A track that starts late has room for the encoder's delay before its first sample.
    offset = round((expected_start - actual_start) * 48000)
    assert measure_snr_db(expected, actual[-len(expected) :]) > 12
    assert abs(len(actual) - len(expected) - offset) <= 48
    with av.open(str(source)) as original, av.open(str(output)) as copy:
        assert next(copy.decode(video=0)).rotation == next(original.decode(video=0)).rotation


def test_dropout_becomes_silence(tmp_path):
    signal = create_signal(32000)
    samples, _ = read_blocks(encode_media(tmp_path / "in.mkv", signal, 16000, "pcm_f32le", gap_seconds=0.5))
    np.testing.assert_array_equal(samples, np.insert(signal, 16000, np.zeros((8000, 1)), 0))


def test_container_that_cannot_hold_the_picture_is_refused(tmp_path):
    source = encode_media(tmp_path / "in.mp4", create_signal(16000), 16000, "aac", video_codec="libx264")
    with pytest.raises(AudioError, match=r"out\.webm: cannot copy the picture stream"):
        copy_audio(source, "out.webm")
    assert list(tmp_path.iterdir()) == [source]


def test_content_decides_the_input_format(tmp_path):
    source = encode_media(tmp_path / "in.wav", create_signal(48000, 1, 48000), 48000, "libopus", format="webm")
    info = soundfile.info(copy_audio(source, "out.wav"))
    assert (info.format, info.subtype, info.frames) == ("WAV", "PCM_16", 48000)


@pytest.mark.parametrize(("name", "sample_rate", "expected_rate"), [("a.wav", 8000, 8000), ("a.opus", None, 48000)])
def test_output_rate(tmp_path, name, sample_rate, expected_rate):
    source = write_wav(tmp_path, 0.5 * np.sin(2 * np.pi * 440 * np.arange(4 * 44100) / 44100), 44100)
    samples, actual_rate = soundfile.read(copy_audio(source, name, sample_rate))
    assert actual_rate == expected_rate
    assert measure_snr_db(0.5 * np.sin(2 * np.pi * 440 * np.arange(4 * actual_rate) / actual_rate), samples) > 25


@pytest.mark.parametrize(
    ("name", "sample_rate", "message"),
    [("a.opus", 44100, "no sample rate of 44100"), ("a.mp3", None, "at most 2 channels"), ("a.txt", None, "suffix")],
)
def test_impossible_output_is_refused(tmp_path, name, sample_rate, message):
    source = write_wav(tmp_path, create_signal(1000, 3))
    with pytest.raises(AudioError, match=f"{name}: .*{message}"):
        copy_audio(source, name, sample_rate)
    assert list(tmp_path.iterdir()) == [source]


def test_output_beyond_the_chunk_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sndfile, "MAX_CHUNK_BYTES", 1000)
    source = write_wav(tmp_path, create_signal(1000))
    assert soundfile.info(output := copy_audio(source, "out.wav")).frames == 1000
    assert b"JUNK" in output.read_bytes()[:20]  # Room for the 64-bit sizes of RF64.
    with pytest.raises(AudioError, match="at most 4 GiB"):
        copy_audio(source, "out.aiff")


class FragmentedPipe(io.BytesIO):
    def __init__(self, data, fragment_bytes):
        super().__init__(data)
        self.fragment_bytes = fragment_bytes

    def read1(self, size):
        return super().read1(min(size, self.fragment_bytes))


@given(
    st.sampled_from(list(ENCODINGS)),
    st.sampled_from(["WAV", "WAVEX"]),
    st.integers(1, 3),
    st.integers(1, 500),
    st.sampled_from([None, 0, 0x7FFFF000, 0xFFFFFFFF]),
)
def test_wav_pipe_agrees_with_libsndfile(subtype, container, channel_count, fragment_bytes, declared_size):
    soundfile.write(source := io.BytesIO(), create_signal(200, channel_count), 8000, subtype, format=container)
    data, expected = source.getvalue(), soundfile.read(io.BytesIO(source.getvalue()), always_2d=True)[0]
    if declared_size is None:
        data += b"LIST\4\0\0\0INFO"
    else:
        index = data.index(b"data") + 4
        data = data[:index] + struct.pack("<I", declared_size) + data[index + 4 :]
    audio_format, blocks = read_wav_stream(FragmentedPipe(data, fragment_bytes), "pipe")
    samples = np.concatenate(list(blocks))
    np.testing.assert_array_equal(samples, expected)
    with open_wav_writer(output := io.BytesIO(), audio_format) as write_block:
        write_block(samples)
    with soundfile.SoundFile(io.BytesIO(output.getvalue())) as file:
        assert (file.subtype, file.samplerate) == (subtype, 8000)
        np.testing.assert_array_equal(file.read(always_2d=True), expected)


@pytest.mark.parametrize("data", [b"", b"RIFF\0\0\0\0WAVEfmt ", b"ID3" + bytes(99), b"RIFF\0\0\0\0WAVEdata\0\0\0\0"])
def test_invalid_wav_pipe_is_refused(data):
    with pytest.raises(AudioError, match=r"pipe: .*WAV"):
        read_wav_stream(io.BytesIO(data), "pipe")
