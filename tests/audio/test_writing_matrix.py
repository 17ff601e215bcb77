"""Containers, codecs, rates, channel counts and bit rates, against PyAV's decode of the input and the output."""

import random
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr

from dse_sb.audio.formats import WRITABLE_SUFFIXES
from dse_sb.errors import AudioError
from tests.audio.helpers import create_signal, measure_snr_db
from tests.audio.writing_helpers import (
    NOISE,
    PICTURES,
    copy_audio,
    decode_track,
    measure_lag,
    read_packets,
    run_ffmpeg,
    write_wav,
)

RATES = (4000, 8000, 11025, 16000, 22050, 32000, 44100, 48000, 96000, 384000)
CHANNEL_COUNTS = (1, 2, 1, 2, 3, 4, 6, 8, 2, 12)
SUBTYPES = ("PCM_16", "PCM_24", "FLOAT", "PCM_U8", "PCM_32", "DOUBLE", "ULAW")
LOSSY_SUFFIXES = {".mp3", ".ogg", ".oga", ".opus", ".aac", ".m4a", ".m4b", ".mp4", ".m4v", ".3gp", ".webm"}
MAX_CHANNEL_COUNTS = {".mp3": 2} | dict.fromkeys([".flac", ".aac", ".m4a", ".m4b", ".mp4", ".m4v", ".3gp"], 8)


def generate_cases(seed=0):
    """Yield each suffix with each rate, and with seeded channel counts, sample formats and lengths."""
    generator = random.Random(seed)
    for suffix in sorted(WRITABLE_SUFFIXES):
        for sample_rate, channel_count in zip(RATES, generator.sample(CHANNEL_COUNTS, len(RATES)), strict=True):
            frame_count = generator.randrange(sample_rate // 8, sample_rate // 6) + 2000
            yield suffix, sample_rate, channel_count, generator.choice(SUBTYPES), frame_count


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("suffix", "sample_rate", "channel_count", "subtype", "frame_count"), list(generate_cases()))
def test_wav_to_every_format(caplog, suffix, sample_rate, channel_count, subtype, frame_count):
    source = write_wav(create_signal(frame_count, channel_count, max(sample_rate, 8000)), sample_rate, subtype)
    if channel_count > MAX_CHANNEL_COUNTS.get(suffix, 64):
        with pytest.raises(AudioError, match=f"out{suffix}: .*at most"):
            copy_audio(source, f"out{suffix}")
        assert list(Path().iterdir()) == [source]
        return
    actual, actual_rate, _ = decode_track(copy_audio(source, f"out{suffix}"))
    expected = soundfile.read(source, always_2d=True)[0]
    if suffix not in LOSSY_SUFFIXES:
        assert actual_rate == sample_rate
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2**-23 if "rounded" in caplog.text else 2**-32)
        return
    assert actual_rate >= sample_rate or "resampled" in caplog.text
    expected = soxr.resample(expected, sample_rate, actual_rate)
    padding_count = -len(expected) % 1024 if suffix == ".aac" else 0
    # At 11025 Hz, Opus encodes at 12 kHz and decodes at 48 kHz, which multiplies the rounding of the length.
    assert len(actual) == pytest.approx(
        len(expected) + padding_count, abs=2 * (suffix in (".opus", ".webm") and sample_rate % 1000 > 0)
    )
    expected = expected[: len(actual)]
    assert measure_lag(expected, actual) == 0
    for channel in set(range(channel_count)) - ({3} if "low-passes" in caplog.text else set()):
        assert measure_snr_db(expected[1024:, channel], actual[1024 : len(expected), channel]) > 6


@pytest.mark.parametrize("suffix", sorted(WRITABLE_SUFFIXES))
def test_single_sample_is_written(suffix):
    output = copy_audio(write_wav(np.full(1, 0.5), 48000), f"out{suffix}")
    # FFmpeg's decoder returns a whole packet for so short a stream in Ogg Vorbis or WebM.
    frame_count = soundfile.info(output).frames if suffix in (".ogg", ".oga") else len(decode_track(output)[0])
    assert frame_count == {".aac": 1024, ".webm": 648}.get(suffix, 1)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((".mp3", f"-ar 44100 -ac 2 -b:a {rate}k") for rate in (32, 128, 320)),
        (".mp3", "-ar 8000 -b:a 8k"),
        (".mp3", "-ar 22050 -ac 2 -q:a 0"),
        (".mp3", "-ar 44100 -q:a 2 -write_xing 0"),
        (".m4a", "-ar 44100 -ac 2 -b:a 320k"),
        (".m4a", "-ar 8000 -b:a 12k"),
        (".m4a", "-c:a alac -sample_fmt s32p -ar 96000"),
        (".aac", "-ar 44100 -ac 2"),
        (".opus", "-ar 16000 -b:a 12k"),
        (".opus", "-ac 2 -b:a 510k"),
        (".ogg", "-c:a libvorbis -ar 44100 -ac 2 -q:a 9"),
        (".ogg", "-c:a libopus"),
        (".oga", "-c:a flac -metadata title=a"),
        (".flac", "-sample_fmt s32 -ac 2"),
        (".caf", "-c:a alac"),
        (".aiff", "-c:a pcm_s24be"),
        (".au", "-c:a pcm_mulaw -ar 8000"),
        *((".mka", f"-c:a {codec} -ac 2") for codec in ("aac", "libmp3lame", "ac3", "eac3", "libopus", "pcm_f64le")),
        (".mp4", "-c:a ac3 -b:a 640k"),
        (".mp4", "-c:a libmp3lame -ar 22050"),
        (".mov", "-c:a pcm_s24be"),
        (".webm", "-c:a libopus -ac 2"),
    ],
)
def test_codec_length_and_alignment_are_kept(suffix, options):
    source = run_ffmpeg(f"{NOISE} {options} in{suffix}")
    output = copy_audio(source, f"out{suffix}")
    (expected, expected_rate, _), (actual, actual_rate, _) = decode_track(source), decode_track(output)
    assert (actual.shape, actual_rate, measure_lag(expected, actual)) == (expected.shape, expected_rate, 0)
    with av.open(str(source)) as original, av.open(str(output)) as copy:
        codec = original.streams.audio[0].codec_context.codec
        assert copy.streams.audio[0].codec_context.codec.id == codec.id
    assert measure_snr_db(expected, actual) > (12 if codec.lossy else 200)
    assert suffix != ".caf" or soundfile.info(output).frames == len(expected)
    assert output.stat().st_size > 0.5 * source.stat().st_size


@pytest.mark.parametrize("codec", ["adpcm_ms", "adpcm_ima_wav", "libmp3lame"])
def test_lossy_wav_codec_is_not_encoded_again(codec):
    source = run_ffmpeg(f"{NOISE} -ar 16000 -c:a {codec} in.wav")
    output = copy_audio(source, "out.wav")
    assert soundfile.info(output).subtype == "PCM_16"
    np.testing.assert_allclose(decode_track(output)[0], decode_track(source)[0], rtol=0, atol=2**-16)


@pytest.mark.parametrize("layout", ["2.1", "4.0", "quad", "5.1", "5.1(side)", "7.1"])
@pytest.mark.parametrize("suffix", [".wav", ".flac", ".m4a", ".mov", ".mka", ".aiff", ".caf", ".opus", ".ogg", ".w64"])
def test_channel_layout_is_kept_or_named(caplog, layout, suffix):
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    tones = "|".join(f"0.1*sin(2*PI*{60 if name == 'LFE' else 300 + 200 * i}*t)" for i, name in enumerate(names))
    source = run_ffmpeg(f"-f lavfi -i 'aevalsrc={tones}:c={layout}:d=0.3:s=48000' in.wav")
    output = copy_audio(source, f"out{suffix}")
    with av.open(str(output)) as container:
        actual_names = [channel.name for channel in container.streams.audio[0].codec_context.layout.channels]
    is_kept = str(actual_names).replace("'S", "'B") == str(names).replace("'S", "'B")
    assert is_kept != ("channel layout" in caplog.text)
    assert is_kept or suffix in (".opus", ".ogg", ".w64")
    assert measure_snr_db(decode_track(source)[0], decode_track(output)[0]) > 15


@pytest.mark.parametrize(
    ("name", "options", "suffix"),
    [
        ("in.mp4", "-c:v libx264 -c:a aac", ".mp4"),
        ("in.mp4", "-c:v libx264 -c:a aac", ".mkv"),
        ("in.mp4", "-c:v libx264 -c:a aac", ".mov"),
        ("in.mov", "-c:v prores -c:a pcm_s24le", ".mov"),
        ("in.mkv", "-c:v libx264 -c:a libvorbis", ".mp4"),
        ("in.mkv", "-c:v libx264 -c:a ac3", ".mkv"),
        ("in.webm", "-c:v libvpx -c:a libopus", ".webm"),
        ("in.avi", "-c:v mpeg4 -c:a pcm_s16le", ".avi"),
        ("in.avi", "-c:v mpeg4 -bf 2 -c:a pcm_s16le", ".mkv"),
        ("in.mov", "-c:v mjpeg -c:a aac", ".avi"),
        ("in.wmv", "-c:v wmv2 -ar 44100", ".mkv"),
        ("in.wmv", "", ".mkv"),
        ("in.ts", "-c:v libx264 -c:a aac", ".mkv"),
        ("in.ts", "-c:v libx264 -c:a ac3", ".mp4"),
        ("in.mpg", "-c:v mpeg2video -bf 2 -c:a mp2", ".mkv"),
        ("in.flv", "-c:v libx264 -c:a aac", ".mkv"),
        ("in.flv", "-c:v flv -ar 44100", ".mkv"),
    ],
)
@pytest.mark.parametrize("delay_seconds", [0, 0.25])
def test_pictures_are_copied_in_sync(name, options, suffix, delay_seconds):
    source = run_ffmpeg(f"{PICTURES} -itsoffset {delay_seconds} {NOISE} {options} {name}")
    output = copy_audio(source, f"out{suffix}")
    frames = []
    for path in (source, output):
        with av.open(str(path)) as container:
            frames.append([frame.to_ndarray(format="rgb24").tobytes() for frame in container.decode(video=0)])
    assert frames[0] == frames[1]
    if name != "in.ts":
        assert [data for data, _ in read_packets(output, "video")] == [
            data for data, _ in read_packets(source, "video")
        ]
    (expected, sample_rate, expected_start), (actual, _, actual_start) = decode_track(source), decode_track(output)
    lag = measure_lag(expected, actual)
    assert actual_start + lag / sample_rate == pytest.approx(expected_start, abs=0.002)
    # In MP4, a track that starts late has no edit that cuts off the last packet's padding.
    assert -48 <= len(actual) - lag - len(expected) <= (1536 if suffix == ".mp4" and expected_start > 0.1 else 48)


def test_joined_transport_streams_get_one_clock():
    data = run_ffmpeg(f"{PICTURES} {NOISE} -c:v libx264 -c:a aac in.ts").read_bytes()
    Path("joined.ts").write_bytes(2 * data)
    try:
        copy_audio("joined.ts", "out.mkv")
    except AudioError as error:
        assert "has all that is readable" in str(error)
    times = sorted(time for _, time in read_packets("out.mkv", "video"))
    np.testing.assert_allclose(np.diff(times), np.full(71, 1 / 24), atol=0.002)


@pytest.mark.parametrize(("name", "sample_rate", "expected_rate"), [("a.wav", 8000, 8000), ("a.opus", None, 48000)])
def test_output_rate(name, sample_rate, expected_rate):
    source = write_wav(0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * 44100) / 44100), 44100)
    samples, actual_rate = soundfile.read(copy_audio(source, name, sample_rate=sample_rate))
    assert actual_rate == expected_rate
    assert measure_snr_db(0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * actual_rate) / actual_rate), samples) > 25


@pytest.mark.parametrize(
    ("name", "sample_rate", "message"),
    [("a.opus", 44100, "no sample rate of 44100"), ("a.ogg", 384000, "no sample rate"), ("a.txt", None, "suffix")],
)
def test_impossible_output_is_refused(name, sample_rate, message):
    source = write_wav(create_signal(1000, 3))
    with pytest.raises(AudioError, match=f"{name}: .*{message}"):
        copy_audio(source, name, sample_rate=sample_rate)
    assert list(Path().iterdir()) == [source]


@pytest.mark.parametrize("name", ["out.webm", "out.avi"])
def test_container_that_cannot_hold_the_picture_is_refused(name):
    source = run_ffmpeg(f"{PICTURES} {NOISE} -c:v libx264 in.mp4")
    with pytest.raises(AudioError, match=rf"{name}: cannot copy the picture stream \(h264\): use \.mkv"):
        copy_audio(source, name)
    assert list(Path().iterdir()) == [source]


@pytest.mark.parametrize(
    "options", ["-ar 16000 -b:a 160k", "-b:a 128k", "-ac 2 -b:a 128k", "-b:a 224k", "-ac 2 -b:a 320k"]
)
def test_mp3_keeps_the_level(options):
    source = run_ffmpeg(f"-f lavfi -i sine=d=0.5:r=44100 {options} in.mp3")
    levels = [decode_track(path)[0][2000:-2000].std() for path in (source, copy_audio(source, "out.mp3"))]
    assert levels[1] == pytest.approx(levels[0], rel=0.005)


def test_clipping_is_named(caplog):
    copy_audio(write_wav(np.array([0, 1.5, -2, 1]), subtype="FLOAT"), "out.flac")
    assert "2 samples above full scale are clipped" in caplog.text
