"""The length, a whole read, spans and blocks of an intact file agree with each other and with FFmpeg."""

import os
import struct

import av
import numpy as np
import pytest
import soundfile

from dse_sb.audio import media_decoder, open_reader, read_audio, read_audio_info
from dse_sb.errors import AudioError
from tests.audio.helpers import create_signal
from tests.audio.reading_helpers import (
    assert_every_read_gives,
    decode_with_pyav,
    encode_file,
    needs_ffmpeg,
    run_ffmpeg,
    write_sndfile,
)

ANY_RATE_FORMATS = [
    *(("wav", f"pcm_{name}") for name in ("u8", "s16le", "s24le", "s32le", "f32le", "f64le", "mulaw", "alaw")),
    *(("wav", codec) for codec in ("adpcm_ima_wav", "adpcm_ms", "libmp3lame")),
    *(("aiff", "pcm_s24be"), ("au", "pcm_s16be"), ("caf", "pcm_s16le"), ("caf", "alac"), ("w64", "pcm_s16le")),
    *(("flac", "flac"), ("oga", "flac"), ("wv", "wavpack"), ("tta", "tta"), ("mp3", "libmp3lame"), ("aac", "aac")),
    *(("m4a", "aac"), ("m4a", "alac"), ("mov", "pcm_s24le"), ("mka", "aac"), ("mka", "flac"), ("ts", "aac")),
    *(("flv", "aac"), ("avi", "libmp3lame"), ("avi", "aac"), ("wma", "wmav2")),
]
MATRIX = [
    *((*pair, 8000, 1, 24000) for pair in ANY_RATE_FORMATS),
    *((*pair, 44100, 2, 128000) for pair in ANY_RATE_FORMATS),
    *((suffix, "libopus", 48000, count, 32000 * count) for suffix in ("opus", "webm", "mp4") for count in (1, 2, 6)),
    *((suffix, codec, 48000, 6, 384000) for suffix, codec in (("ac3", "ac3"), ("m4a", "aac"), ("flac", "flac"))),
    *(("mp3", "libmp3lame", *row) for row in ((22050, 2, 8000), (44100, 2, 32000), (48000, 1, 320000))),
    *((suffix, "mp2", 48000, 2, 192000) for suffix in ("mp2", "mpg", "ts")),
]


def join_files(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize(("suffix", "codec", "sample_rate", "channel_count", "bit_rate"), MATRIX)
def test_matrix(tmp_path, suffix, codec, sample_rate, channel_count, bit_rate):
    path = encode_file(tmp_path / f"a.{suffix}", codec, sample_rate, channel_count, 90001 / sample_rate, bit_rate)
    assert_every_read_gives(path, *decode_with_pyav(path))


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(8000, 1), (44100, 2), (48000, 6)])
@pytest.mark.parametrize(
    ("container", "subtype"),
    [("OGG", "VORBIS"), ("RF64", "PCM_24"), ("WAVEX", "FLOAT"), ("W64", "PCM_16"), ("NIST", "PCM_16")],
)
def test_files_of_libsndfile_under_a_wrong_suffix(tmp_path, container, subtype, sample_rate, channel_count):
    path = tmp_path / "é $1,:%d.mp3"
    write_sndfile(path, sample_rate, channel_count, 90000 / sample_rate, format=container, subtype=subtype)
    assert_every_read_gives(path, *decode_with_pyav(path))


@pytest.mark.parametrize(("suffix", "codec"), [("mp3", "libmp3lame"), ("m4a", "aac"), ("webm", "libopus")])
def test_content_and_not_the_suffix_selects_the_decoder(tmp_path, suffix, codec):
    expected = decode_with_pyav(path := encode_file(tmp_path / f"a.{suffix}", codec, 48000, seconds=1))
    assert_every_read_gives(path.rename(tmp_path / os.fsdecode(b"\xe9.wav")), *expected)


@pytest.mark.parametrize(("suffix", "codec"), [("mp3", "libmp3lame"), ("m4a", "aac"), ("opus", "libopus")])
def test_encoder_delay_is_removed(tmp_path, suffix, codec):
    samples = read_audio(encode_file(tmp_path / f"a.{suffix}", codec, 48000, 1, 1, 128000))[0]
    assert np.corrcoef(samples[:48000, 0], create_signal(48000, 1, 48000)[:, 0])[0, 1] > 0.99


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("a.mp3", ["-ar", 44100, "-q:a", 2, "-write_xing", 0]),
        ("a.ogg", []),
        ("a.spx", []),
        ("a.webm", ["-c:a", "libvorbis"]),
    ],
)
def test_files_of_the_ffmpeg_program(tmp_path, name, arguments):
    run_ffmpeg("-i", write_sndfile(tmp_path / "in.wav", seconds=6), *arguments, path := tmp_path / name)
    assert_every_read_gives(path, *decode_with_pyav(path))


@needs_ffmpeg
@pytest.mark.parametrize("muxer", ["wav", "flac", "aiff", "au", "caf", "w64"])
def test_file_that_was_written_to_a_pipe(tmp_path, muxer):
    source = write_sndfile(tmp_path / "in.wav")
    (path := tmp_path / "a").write_bytes(run_ffmpeg("-i", source, "-f", muxer, "-"))
    assert_every_read_gives(path, *decode_with_pyav(source))


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "wmv"])
def test_sound_that_ends_before_the_picture_is_complete(tmp_path, suffix):
    source, path = write_sndfile(tmp_path / "in.wav", 44100, seconds=2), tmp_path / f"a.{suffix}"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=d=5:s=32x32:r=25", "-i", source, path)
    assert_every_read_gives(path, *decode_with_pyav(path))


@pytest.mark.parametrize(
    ("suffix", "codec", "tolerance"),
    [
        ("mp3", "libmp3lame", 0),
        ("mka", "flac", 0),
        ("opus", "libopus", 1e-4),
        ("m4a", "aac", 0.02),
        ("ts", "aac", 0.02),
    ],
)
def test_late_span_is_read_by_seeking(tmp_path, monkeypatch, suffix, codec, tolerance):
    path = encode_file(tmp_path / f"a.{suffix}", codec, 48000, seconds=4, bit_rate=96000)
    expected = decode_with_pyav(path)[0][150001:160000]
    read_audio_info(path)
    monkeypatch.setattr(media_decoder, "STATEFUL_SEQUENTIAL_SECONDS", 1)
    monkeypatch.setattr(media_decoder, "TrackReader", None)
    assert np.abs(read_audio(path, 150001, 160000)[0] - expected).max() <= tolerance


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp3", "libmp3lame"), ("aac", "aac"), ("opus", "libopus"), ("ts", "aac"), ("ogg", None)]
)
def test_joined_files_equal_ffmpeg(tmp_path, suffix, codec):
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for seed, path in enumerate(paths):
        encode_file(path, codec, 48000, seed=seed) if codec else write_sndfile(path, 48000, seed=seed)
    expected, sample_rate = decode_with_pyav(path := join_files(tmp_path / "joined", *paths))
    assert len(expected) >= 6 * 48000
    assert_every_read_gives(path, expected, sample_rate)


@pytest.mark.parametrize(("suffix", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("m4a", "alac")])
@pytest.mark.parametrize("durations", [(3, 3), (5, 1), (1, 5), (5, 0.05), (2, 2, 2)])
def test_joined_lossless_files_equal_their_parts(tmp_path, suffix, codec, durations):
    parts = [encode_file(tmp_path / f"{i}.{suffix}", codec, seconds=s, seed=i) for i, s in enumerate(durations)]
    expected = np.concatenate([decode_with_pyav(part)[0] for part in parts])
    assert_every_read_gives(join_files(tmp_path / f"joined.{suffix}", *parts), expected, 16000)


@pytest.mark.parametrize(("suffix", "codec"), [("ogg", None), ("aac", "aac"), ("mp3", "libmp3lame"), ("wav", None)])
@pytest.mark.parametrize(("sample_rate", "channel_count"), [(44100, 1), (44100, 2), (16000, 2)])
def test_changing_rate_and_channels_are_converted_to_the_first(tmp_path, suffix, codec, sample_rate, channel_count):
    parts = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path, arguments in zip(parts, [(16000, 1), (sample_rate, channel_count)], strict=True):
        encode_file(path, codec, *arguments) if codec else write_sndfile(path, *arguments)
    samples, actual_rate = read_audio(path := join_files(tmp_path / f"joined.{suffix}", *parts))
    (first, _), (second, _) = map(decode_with_pyav, parts)
    # FFmpeg removes neither the padding nor the delay at a joint of MP3 or Vorbis.
    tolerance = 2500 if suffix in ("mp3", "ogg") else 1
    assert (actual_rate, len(samples)) == (
        16000,
        pytest.approx(len(first) + len(second) * 16000 / sample_rate, abs=tolerance),
    )
    assert np.array_equal(samples[: len(first)], first)
    times = np.arange(len(second) * 16000 // sample_rate) / 16000
    expected = np.interp(times, np.arange(len(second)) / sample_rate, second.sum(axis=1))[8000:24000]
    correlation = np.correlate(samples[len(first) + 5000 : len(first) + 27000, 0], expected)
    assert correlation.max() / np.linalg.norm(expected) / np.linalg.norm(samples[-24000:-8000]) > 0.9
    assert_every_read_gives(path, samples, 16000)


@pytest.mark.parametrize("stated_bytes", [0, 6144, 0xFFFFFFFF, 0x7FFFF000])
@pytest.mark.parametrize("is_riff_size_stale", [False, True])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "IMA_ADPCM"])
def test_wav_of_a_recorder_that_died(tmp_path, subtype, is_riff_size_stale, stated_bytes):
    expected = decode_with_pyav(path := write_sndfile(tmp_path / "a.wav", channel_count=2, subtype=subtype))
    content = bytearray(path.read_bytes())
    offset = content.index(b"data")
    struct.pack_into("<I", content, offset + 4, stated_bytes)
    if is_riff_size_stale:
        struct.pack_into("<I", content, 4, min(offset + stated_bytes, 0xFFFFFFFF))
    path.write_bytes(content)
    assert_every_read_gives(path, *expected)


@pytest.mark.parametrize("container", ["WAV", "RF64", "W64", "AIFF", "CAF", "AU", "FLAC"])
@pytest.mark.parametrize("has_synchronized", [False, True])
def test_file_that_libsndfile_never_closed(tmp_path, container, has_synchronized):
    signal = create_signal(49152, 2)
    with soundfile.SoundFile(tmp_path / "a", "w", 16000, 2, "PCM_16", format=container) as file:
        file.write(signal[:8192])
        if has_synchronized:
            file.flush()
        file.write(signal[8192:])
        (path := tmp_path / "copy").write_bytes((tmp_path / "a").read_bytes())
    expected = soundfile.read(tmp_path / "a", dtype="float32")[0]
    # The FLAC encoder keeps its last block until it is closed.
    assert_every_read_gives(path, expected[:-4096] if container == "FLAC" else expected, 16000)


@pytest.mark.parametrize(
    "trailer",
    [
        b"LIST\4\0\0\0INFO",
        b"abcd\3\0\0\0xyz\0efgh\2\0\0\0xy",
        b"TAG" + b"title".ljust(125),
        b"ID3\4\0\0\0\0\0\x10" + bytes(16),
        bytes(4096),
    ],
    ids=["list", "unknown chunks", "ID3v1", "ID3v2", "padding"],
)
@pytest.mark.parametrize(("subtype", "seconds"), [("PCM_16", 1), ("PCM_U8", 16001 / 16000)])
def test_what_follows_the_samples_is_not_audio(tmp_path, trailer, subtype, seconds):
    expected = soundfile.read(
        path := write_sndfile(tmp_path / "a.wav", seconds=seconds, subtype=subtype), dtype="float32"
    )
    path.write_bytes(path.read_bytes() + trailer)
    assert_every_read_gives(path, expected[0][:, None], 16000)


def test_24_bits_in_4_bytes_are_refused(tmp_path):
    data = np.round(create_signal(4000) * 2**23).astype("<i4").tobytes()
    header = struct.pack("<4sI4s4sIHHIIHH", b"RIFF", 36 + len(data), b"WAVE", b"fmt ", 16, 1, 1, 16000, 64000, 4, 24)
    (path := tmp_path / "a.wav").write_bytes(header + struct.pack("<4sI", b"data", len(data)) + data)
    with pytest.raises(AudioError, match=r"a\.wav: its 24-bit samples are padded to 4 bytes"):
        read_audio(path)


def test_track_index_selects_a_track(tmp_path):
    with av.open(path := tmp_path / "a.mka", "w") as container:
        streams = [container.add_stream("pcm_f32le", rate, layout="mono") for rate in (8000, 16000)]
        streams[1].disposition = av.stream.Disposition.default
        for stream in streams:
            frame = av.AudioFrame.from_ndarray(np.full((1, 100), stream.index / 2, np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = stream.codec_context.sample_rate, 0
            container.mux(stream.encode(frame))
    for track_index, expected in ((0, (0, 8000, 0)), (1, (1, 16000, 0.5)), (None, (1, 16000, 0.5))):
        with open_reader(path, track_index=track_index) as (audio_format, blocks):
            assert (audio_format.stream_index, audio_format.sample_rate, next(blocks).mean()) == expected
    for source in (path, write_sndfile(tmp_path / "a.wav")):
        with pytest.raises(AudioError, match="no audio track 2"), open_reader(source, track_index=2):
            pass


@pytest.mark.parametrize("suffix", ["flac", "ogg"])
def test_replaced_file_is_read_anew(tmp_path, suffix):
    assert read_audio_info(path := write_sndfile(tmp_path / f"a.{suffix}", seconds=5)).frame_count == 80000
    assert read_audio_info(join_files(path, path, path)).frame_count >= 160000


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")  # noqa: PTH112
def test_no_descriptor_is_leaked_or_closed_twice(tmp_path):
    paths = [write_sndfile(tmp_path / f"a.{suffix}", seconds=6) for suffix in ("wav", "flac", "ogg")]
    paths.append(encode_file(tmp_path / "a.avi", "pcm_s16le", seconds=6))
    descriptors = os.listdir("/proc/self/fd")  # noqa: PTH208
    for path in paths:
        for start in (0, 90000):
            assert len(read_audio(path, start, start + 10)[0]) == 10
    assert os.listdir("/proc/self/fd") == descriptors  # noqa: PTH208
