"""Damaged headers and metadata give a clear error or a valid result, in memory bounded by the input's size."""

import io
import random
import tracemalloc
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import pytest
from mutagen import apev2

from dse_sb.audio.damage import DamagedAudioError
from dse_sb.audio.metadata import chunks, id3, mp4, vorbis_comments
from dse_sb.audio.reading import read_audio
from dse_sb.audio.wav_pipe import MAX_HEADER_BYTES, read_wav_stream
from dse_sb.errors import AudioError
from tests.audio.writing_helpers import copy_audio, run_ffmpeg

SUFFIXES = [".wav", ".w64", ".aiff", ".caf", ".mp3", ".flac", ".ogg", ".opus", ".m4a"]
EXTREME_SIZES = [b"\0\0\0\0", b"\0\0\0\1", b"\xff\xff\xff\xff", b"\x7f\xff\xff\x7f", b"\x08\0\0\0"]


def mutate_bytes(data, generator):
    """Return `data` with a few changed bytes and extreme sizes near either end, and sometimes cut short."""
    data = bytearray(data)
    for _ in range(generator.randint(1, 4)):
        offset = (
            generator.choice([1, -1]) * generator.randrange(min(generator.choice([64, 900]), len(data))) % len(data)
        )
        value = generator.choice([generator.randbytes(1), generator.choice(EXTREME_SIZES)])
        data[offset : offset + len(value)] = value
    return bytes(data[: generator.randrange(len(data))] if generator.random() < 0.2 else data)


@pytest.fixture(params=SUFFIXES)
def source(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {".wav": "-write_bext 1", ".aiff": "-write_id3v2 1", ".flac": "-metadata_header_padding 0"}
    tags = "-metadata title=Title -metadata artist=iTunSMPB"
    path = run_ffmpeg(f"-f lavfi -i sine=d=0.1:r=16000 {tags} {options.get(request.param, '')} in{request.param}")
    if request.param == ".mp3":
        (ape_tags := apev2.APEv2())["Mood"] = "calm"
        ape_tags.save(path)
    return path


def parse_metadata(data):
    """Run each parser, and return the bytes that it would copy."""
    file = io.BytesIO(data)
    parts = [id3.read_leading_tags(file), id3.read_trailing_tags(file)]
    if layout := chunks.detect_layout(file):
        chunks.read_wav_extension(file)
        leading, trailing = chunks.read_chunks(file, layout, [])
        parts += [chunk.data for chunk in leading + trailing]
        rescaled = chunks.rescale_chunks(leading + trailing, Fraction(96), [])
        assert [len(chunk.data) for chunk in rescaled] == [len(chunk.data) for chunk in leading + trailing]
    if comments := vorbis_comments.read_comments(file):
        parts += comments.fields + [block for _, block in comments.blocks]
    if movie := mp4.read_movie_metadata(file):
        boxes = mp4.list_boxes(io.BytesIO(movie.boxes))
        assert sum(box.stop - box.start for box in boxes) == len(movie.boxes)
    return parts


def test_metadata_parsers_return_only_bytes_of_the_input(source):
    generator, original = random.Random(0), source.read_bytes()
    tracemalloc.start()
    try:
        for _ in range(300):
            data = mutate_bytes(original, generator)
            assert all(part in data for part in parse_metadata(data))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_damaged_file_is_refused_or_written_whole(source):
    generator, original, written_count = random.Random(1), source.read_bytes(), 0
    for index in range(30):
        source.write_bytes(mutate_bytes(original, generator) if index else original)
        output = Path(f"out{index}{generator.choice([source.suffix, '.wav', '.flac', '.mka'])}")
        try:
            with suppress(DamagedAudioError):
                copy_audio(source, output)
        except AudioError as error:
            assert source.name in str(error) or output.name in str(error)
            assert not output.exists()
            continue
        (expected, expected_rate), (actual, actual_rate) = read_audio(source, on_damage=len), read_audio(output)
        assert len(actual) / actual_rate == pytest.approx(len(expected) / expected_rate, abs=1 / expected_rate)
        written_count += 1
    assert written_count
    assert not list(Path().glob(".*"))


def test_wav_pipe_parser_reads_no_more_than_has_arrived(tmp_path):
    generator = random.Random(2)
    original = run_ffmpeg(f"-f lavfi -i sine=d=0.02:r=16000 -ac 3 -write_bext 1 {tmp_path}/in.wav").read_bytes()
    tracemalloc.start()
    try:
        for _ in range(2000):
            data = mutate_bytes(original * generator.randint(1, 2), generator)
            try:
                audio_format, blocks = read_wav_stream(io.BufferedReader(io.BytesIO(data)), "pipe", len)
                shapes = [block.shape for block in blocks]
            except AudioError as error:
                assert str(error).startswith("pipe: ")
                continue
            assert {shape[1] for shape in shapes} <= {audio_format.channel_count}
            assert sum(shape[0] * shape[1] for shape in shapes) <= len(data)
        assert tracemalloc.get_traced_memory()[1] < 2 * MAX_HEADER_BYTES
    finally:
        tracemalloc.stop()
