"""A truncated file or a hole is named, and what is left is read at its time."""

import random
import tracemalloc

import numpy as np
import pytest

from dse_sb.audio import DamagedAudioError, open_reader, read_audio, read_audio_info
from dse_sb.errors import AudioError
from tests.audio.helpers import create_signal, encode_media
from tests.audio.reading_helpers import assert_every_read_gives, encode_file, write_sndfile

PCM_FORMATS = [("wav", None), ("rf64", None), ("w64", None), ("aiff", None), ("au", None), ("caf", None)]
PACKET_FORMATS = [
    *(("flac", "flac"), ("ogg", None), ("opus", "libopus"), ("mp3", "libmp3lame"), ("ac3", "ac3"), ("m4a", "aac")),
    *(("m4a", "alac"), ("mka", "flac"), ("mka", "aac"), ("ts", "aac"), ("flv", "aac"), ("avi", "libmp3lame")),
]
FORMATS = [*PCM_FORMATS, *PACKET_FORMATS, ("aac", "aac"), ("wav", "adpcm_ms"), ("webm", "libopus"), ("wma", "wmav2")]


@pytest.fixture(scope="module")
def create_file(tmp_path_factory):
    """Return a function that gives the path and the samples of an intact file of 6 s at 48 kHz."""
    directory, files = tmp_path_factory.mktemp("intact"), {}

    def create(suffix, codec):
        if (path := directory / f"{codec}.{suffix}") not in files:
            options = {"m4a": {"movflags": "faststart"}, "mka": {"cluster_time_limit": "500"}}.get(suffix, {})
            if codec:
                encode_file(path, codec, 48000, 1, 6, 96000, **options)
            else:
                write_sndfile(path, 48000, seconds=6)
            files[path] = read_audio(path)[0]
        return path, files[path]

    return create


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
@pytest.mark.parametrize("fraction", [0.51, 0.87])
def test_truncation_is_named_and_the_rest_is_read(create_file, tmp_path, suffix, codec, fraction):
    source, expected = create_file(suffix, codec)
    (path := tmp_path / source.name).write_bytes(source.read_bytes()[: int(source.stat().st_size * fraction)])
    for read in (read_audio, read_audio_info):
        with pytest.raises(DamagedAudioError, match=rf"{source.name}: (truncated|damaged)"):
            read(path)
    messages = []
    samples = read_audio(path, on_damage=messages.append)[0]
    assert 1 <= len(messages) <= 3
    # An Ogg page lasts about a second, and the last packet of another format may be partial.
    assert fraction - 0.2 < len(samples) / len(expected) < 1
    assert np.array_equal(samples[:-4096], expected[: len(samples) - 4096])
    assert_every_read_gives(path, samples, 48000, on_damage=messages.append)


@pytest.mark.parametrize(("suffix", "codec"), PACKET_FORMATS)
def test_audio_after_a_hole_keeps_its_time(create_file, tmp_path, suffix, codec):
    source, expected = create_file(suffix, codec)
    content = bytearray(source.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 4096] = bytes(4096)
    (path := tmp_path / source.name).write_bytes(content)
    with pytest.raises(DamagedAudioError, match=source.name):
        read_audio(path)
    messages = []
    samples = read_audio(path, on_damage=messages.append)[0]
    assert "s of audio are missing at" in messages[0]
    assert np.abs(samples[250000:280000] - expected[250000:280000]).max() < 0.03
    assert_every_read_gives(path, samples, 48000, on_damage=messages.append)


def test_jump_in_the_timestamps_becomes_silence(tmp_path):
    path = encode_media(tmp_path / "a.mka", signal := create_signal(32000), 16000, "pcm_f32le", gap_seconds=0.5)
    messages = []
    samples = read_audio(path, on_damage=messages.append)[0]
    assert messages == [f"{path}: damaged: 0.500 s of audio are missing at 1.00 s"]
    assert np.array_equal(samples, np.insert(signal, [16000] * 8000, 0, axis=0))


@pytest.mark.parametrize("gap_seconds", [0.03, 3000])
def test_jitter_and_a_new_clock_are_not_damage(tmp_path, gap_seconds):
    path = encode_media(tmp_path / "a.mka", signal := create_signal(32000), 16000, "pcm_f32le", gap_seconds=gap_seconds)
    assert np.array_equal(read_audio(path)[0], signal)


def test_truncated_wav_with_a_long_header_is_named(tmp_path):
    content = write_sndfile(path := tmp_path / "a.wav").read_bytes()
    content = content[:36] + b"JUNK\2\0\0\0ab" * 200 + content[36:]
    path.write_bytes(b"RIFF" + (len(content) - 8).to_bytes(4, "little") + content[8:])
    assert read_audio_info(path).frame_count == 48000
    path.write_bytes(path.read_bytes()[:50000])
    with pytest.raises(DamagedAudioError, match="truncated"):
        read_audio_info(path)


def mutate_content(content, generator):
    """Overwrite, remove, repeat or append bytes, mostly in the header."""
    content = bytearray(content)
    for _ in range(generator.randint(1, 3)):
        offset = generator.randrange(min(len(content), generator.choice([64, 512, 2**30])))
        size = generator.choice([1, 2, 4, 4, 300])
        content[offset : offset + size] = generator.choice(
            [generator.randbytes(size), b"\xff" * size, bytes(size), b"", content[:size] * 2]
        )
    return content + generator.choice([b"", b"", generator.randbytes(20), content[:100]])


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_fuzzed_file_gives_an_error_or_consistent_audio_in_bounded_memory(tmp_path, suffix, codec):
    source = tmp_path / f"a.{suffix}"
    encode_file(source, codec, 48000, 1, 0.3, 96000) if codec else write_sndfile(source, 48000, seconds=0.3)
    generator = random.Random(f"{suffix}{codec}")
    tracemalloc.start()
    try:
        for index in range(25):
            (path := tmp_path / f"{index}.{suffix}").write_bytes(mutate_content(source.read_bytes(), generator))
            try:
                with open_reader(path, on_damage=[].append) as (_, blocks):
                    frame_count = sum(map(len, blocks))
            except AudioError as error:
                assert path.name in str(error)
                continue
            assert read_audio_info(path, on_damage=[].append).frame_count == frame_count
            assert len(read_audio(path, frame_count // 2, frame_count // 2 + 9, on_damage=[].append)[0]) == min(
                9, frame_count - frame_count // 2
            )
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
