"""All that is not enhanced comes through or is named. Mutagen and PyAV are the independent readers."""

import base64
import io
import struct
from pathlib import Path

import av
import mutagen
import numpy as np
import pytest
import soundfile
from mutagen import apev2, flac, id3, mp4
from PIL import Image

from tests.audio.helpers import create_signal, measure_snr_db
from tests.audio.writing_helpers import NOISE, PICTURES, copy_audio, decode_track, read_packets, run_ffmpeg, write_wav

TAGS = {"title": "Café 日本", "artist": "Zoë", "album_artist": "Various", "comment": "two words", "track": "3"}
CHAPTERS = "".join(f"[CHAPTER]\nTIMEBASE=1/10\nSTART={7 * i}\nEND={7 * i + 7}\ntitle=Part {i}\n" for i in range(2))


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_image(image_format="PNG", size=200):
    """Return an image that spans several Ogg pages."""
    pixels = np.random.default_rng(0).integers(0, 255, (size, size, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), image_format)
    return file.getvalue()


def create_tagged_file(name):
    Path("tags.txt").write_text(";FFMETADATA1\n" + "".join(f"{k}={v}\n" for k, v in TAGS.items()) + CHAPTERS)
    Path("cover.png").write_bytes(create_image())
    return run_ffmpeg(
        f"{NOISE} -i tags.txt -i cover.png -map 0 -map 2 -map_metadata 1 -c:v copy -disposition:v attached_pic {name}"
    )


def rotate_pictures(path):
    data = bytearray(path.read_bytes())
    matrix_offset = data.index(b"tkhd") + 44
    data[matrix_offset : matrix_offset + 20] = struct.pack(">5i", 0, 2**16, 0, -(2**16), 0)
    path.write_bytes(data)
    return path


def append_chunk(path, name, data):
    content = path.read_bytes() + name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)
    path.write_bytes(content[:4] + struct.pack("<I", len(content) - 8) + content[8:])


@pytest.mark.parametrize("source_name", ["in.mp3", "in.m4a"])
@pytest.mark.parametrize("suffix", [".wav", ".aiff", ".flac", ".mp3", ".aac", ".m4b", ".mp4", ".ogg", ".opus", ".mka"])
def test_tags_cover_art_and_chapters_move_between_formats(caplog, source_name, suffix):
    output = copy_audio(create_tagged_file(source_name), f"out{suffix}")
    with av.open(str(output)) as container:
        tags = container.streams.audio[0].metadata | container.metadata
        assert TAGS.items() <= {name.lower(): value for name, value in tags.items()}.items()
        chapters = [
            (float(item["start"] * item["time_base"]), item["metadata"]["title"]) for item in container.chapters()
        ]
        assert chapters == [(0, "Part 0"), (pytest.approx(0.7), "Part 1")]
    assert read_packets(output, "video")[0][0] == create_image()
    assert "does not take" not in caplog.text


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        (".au", ["tag title", "cover art (png)", "chapters"]),
        (".webm", ["cover art"]),
        (".caf", ["cover art", "chapters"]),
    ],
)
def test_omissions_are_named(caplog, suffix, expected):
    copy_audio(create_tagged_file("in.mp3"), f"out{suffix}")
    assert all(text in caplog.text for text in expected)


@pytest.mark.parametrize("suffix", [".mp3", ".wav", ".aiff"])
def test_every_id3_frame_is_kept(suffix):
    (file := mutagen.File(source := run_ffmpeg(f"{NOISE} in{suffix}"))).tags is None and file.add_tags()
    for frame in (
        id3.TPE1(encoding=1, text=["Ann", "Bob"]),
        id3.USLT(encoding=0, lang="deu", text="Grüße"),
        id3.POPM(email="a", rating=200),
        id3.APIC(mime="image/webp", type=4, data=create_image("WEBP")),
        id3.APIC(mime="image/heic", desc="unknown type", data=b"not decodable"),
    ):
        file.tags.add(frame)
    file.save()
    assert dict(mutagen.File(copy_audio(source, f"out{suffix}")).tags) == dict(mutagen.File(source).tags)


def test_id3v1_and_ape_tags_are_kept_and_decoded():
    source = run_ffmpeg(f"{NOISE} -id3v2_version 0 in.mp3")
    (tags := apev2.APEv2())["Mood"] = "calm"
    tags.save(source)
    source.write_bytes(source.read_bytes() + (id3v1 := b"TAG" + "Café".encode("latin-1").ljust(124, b"\0") + b"\xff"))
    output = copy_audio(source, "out.mp3")
    assert output.read_bytes().endswith(id3v1)
    assert apev2.APEv2(output)["Mood"] == "calm"
    for name in ("out.wav", "out.flac", "out.ogg"):
        with soundfile.SoundFile(copy_audio(source, name)) as file:
            assert file.title == "Café"


@pytest.mark.parametrize("source_suffix", [".flac", ".ogg", ".opus"])
@pytest.mark.parametrize("suffix", [".flac", ".ogg", ".opus"])
def test_every_vorbis_comment_is_kept(source_suffix, suffix):
    file, picture = mutagen.File(source := run_ffmpeg(f"{NOISE} in{source_suffix}")), flac.Picture()
    picture.data, picture.mime, picture.type = create_image(), "image/png", 4
    file["ARTIST"], file["MUSICBRAINZ_TRACKID"] = ["Ann", "Bob"], "x"
    if source_suffix == ".flac":
        file.add_picture(picture)
    else:
        file["METADATA_BLOCK_PICTURE"] = base64.b64encode(picture.write()).decode()
    file.save()
    actual = mutagen.File(output := copy_audio(source, f"out{suffix}"))
    assert (actual["ARTIST"], actual["MUSICBRAINZ_TRACKID"]) == (["Ann", "Bob"], ["x"])
    pictures = (
        [item.write() for item in actual.pictures]
        if suffix == ".flac"
        else map(base64.b64decode, actual["METADATA_BLOCK_PICTURE"])
    )
    assert list(pictures) == [picture.write()]
    # libsndfile skips an Ogg page whose checksum or number is wrong.
    assert len(soundfile.read(output)[0]) == len(decode_track(source)[0])


def test_every_itunes_tag_is_kept_except_the_encoder_delay():
    file = mp4.MP4(source := run_ffmpeg(f"{NOISE} in.m4a"))
    tags = {
        "©ART": ["Ann", "Bob"],
        "----:com.apple.iTunes:MOOD": [b"calm"],
        "covr": [create_image("JPEG")],
        "tmpo": [90],
    }
    file.update(tags | {"----:com.apple.iTunes:iTunSMPB": [b" 00000000 00000400 00000000 0000000000011940"]})
    file.save()
    actual = mp4.MP4(output := copy_audio(source, "out.m4a"))
    assert {name: value for name, value in actual.items() if name != "©too"} == tags
    assert measure_snr_db(decode_track(source)[0], decode_track(output)[0]) > 12


@pytest.mark.parametrize("suffix", [".mov", ".mp4"])
@pytest.mark.parametrize("has_fast_start", [True, False])
def test_phone_video_keeps_its_properties(caplog, suffix, has_fast_start):
    run_ffmpeg(f"{PICTURES} {NOISE} -c:v libx265 -x265-params log-level=0 -tag:v hvc1 plain.mov")
    source = run_ffmpeg(
        "-i plain.mov -c copy -aspect 16:9 -timecode 01:02:03:04 -metadata creation_time=2020-01-02T03:04:05Z "
        "-metadata com.apple.quicktime.make=Apple -metadata:s:a title=Lavalier -metadata:s:a language=eng "
        f"-movflags use_metadata_tags{'+faststart' * has_fast_start} in.mov"
    )
    output = copy_audio(rotate_pictures(source), f"out{suffix}")
    with av.open(str(output)) as container:
        video, audio = container.streams.video[0], container.streams.audio[0]
        assert (video.codec_context.codec_tag, float(video.display_aspect_ratio)) == ("hvc1", pytest.approx(16 / 9))
        assert (video.metadata["timecode"], next(container.decode(video)).rotation) == ("01:02:03:04", -90)
        assert (audio.metadata["name"], audio.language) == ("Lavalier", "eng")
        assert container.metadata["com.apple.quicktime.make"] == "Apple"
        assert container.metadata["creation_time"].startswith("2020-01-02T03:04:05")
        assert "comment" not in container.metadata
    assert read_packets(output, "video") == read_packets(source, "video")
    assert (output.read_bytes().index(b"moov") < output.read_bytes().index(b"mdat")) == has_fast_start
    assert not caplog.text


@pytest.mark.parametrize(("sample_rate", "ratio"), [(None, 1), (16000, 3)])
def test_broadcast_wav_keeps_its_chunks_and_times(caplog, sample_rate, ratio):
    source = run_ffmpeg(f"{NOISE} -write_bext 1 -metadata time_reference=57600000 -metadata originator=Recorder in.wav")
    append_chunk(source, b"cue ", struct.pack("<III4sIII", 1, 1, 24000, b"data", 0, 0, 24000))
    append_chunk(source, b"iXML", xml := b"<BWFXML><SCENE>12</SCENE></BWFXML>\n")
    output = copy_audio(source, "out.wav", sample_rate=sample_rate)
    with av.open(str(output)) as container:
        assert (container.metadata["time_reference"], container.metadata["encoded_by"]) == (
            str(57600000 // ratio),
            "Recorder",
        )
        assert [float(item["start"] * item["time_base"]) for item in container.chapters()] == [0.5]
    assert xml in output.read_bytes()
    assert sample_rate or output.read_bytes() == source.read_bytes()
    assert not caplog.text
    assert flac.FLAC(copy_audio(source, "out.flac", sample_rate=sample_rate))["time_reference"] == [
        str(57600000 // ratio)
    ]
    assert "iXML chunk" in caplog.text


@pytest.mark.parametrize(("suffix", "signature"), [(".wav", b"RIFF"), (".rf64", b"RF64")])
def test_wav_is_rf64_only_where_needed(suffix, signature):
    output = copy_audio(run_ffmpeg(f"{NOISE} in.m4a"), f"out{suffix}")
    assert (output.read_bytes()[:4], soundfile.info(output).frames) == (signature, len(decode_track("in.m4a")[0]))


def test_wav_becomes_rf64_past_the_size_limit(monkeypatch):
    monkeypatch.setattr("dse_sb.audio.wav_writer.MAX_RIFF_SIZE", 1000)
    monkeypatch.setattr("dse_sb.audio.wav_writer.MIN_PLACEHOLDER_SIZE", 500)
    output = copy_audio(source := write_wav(create_signal(1001), subtype="PCM_24"), "out.wav")
    assert soundfile.info(output).format == "RF64"
    np.testing.assert_array_equal(soundfile.read(output)[0], soundfile.read(source)[0])


def create_multitrack_file(name, options=""):
    Path("in.srt").write_text("1\n00:00:00,200 --> 00:00:01,000\nHello\n")
    return run_ffmpeg(
        f"{NOISE} -f lavfi -i sine=d=1:r=22050 -i in.srt -map 0 -map 1 -map 2 -c:a pcm_s16le -c:s copy {options} "
        f"-metadata:s:a:0 title=Host -metadata:s:a:1 title=Guest -disposition:a:0 default {name}"
    )


@pytest.mark.parametrize(("audio_tracks", "gains"), [(None, (-1, 1)), ([1], (1, -1)), ([1, 0, 1], (-1, -1))])
def test_selected_tracks_are_enhanced_and_the_rest_copied(audio_tracks, gains):
    Path("notes.txt").write_text("attached")
    source = create_multitrack_file("in.mka", "-attach notes.txt -metadata:s:t mimetype=text/plain")
    output = copy_audio(source, "out.mka", -1, audio_tracks=audio_tracks)
    for index, gain in enumerate(gains):
        np.testing.assert_array_equal(decode_track(output, index)[0], gain * decode_track(source, index)[0])
    assert read_packets(output, "subtitle") == read_packets(source, "subtitle") != []
    with av.open(str(output)) as container:
        assert [stream.metadata["title"] for stream in container.streams.audio] == ["Host", "Guest"]
        assert [stream.data for stream in container.streams.attachments] == [b"attached"]


def test_streams_that_the_format_cannot_hold_are_converted_or_named(caplog):
    source = create_multitrack_file("in.mka")
    assert len(decode_track(copy_audio(source, "out.webm"), 1)[0]) == 48000
    assert "audio track 1 is not enhanced, but re-encoded" in caplog.text
    assert "subtitle stream 2 (subrip)" in caplog.text
    assert soundfile.info(copy_audio(source, "out.wav", audio_tracks=[1])).samplerate == 22050
    assert "audio track 0" in caplog.text
    copy_audio(run_ffmpeg(f"{PICTURES} {NOISE} in.mkv"), "out.flac")
    assert "video stream 0 (h264)" in caplog.text


def test_matroska_cover_art_stays_an_attachment(caplog):
    Path("cover.png").write_bytes(create_image())
    source = run_ffmpeg(f"{PICTURES} {NOISE} -attach cover.png -metadata:s:t mimetype=image/png in.mkv")
    with av.open(str(copy_audio(source, "out.mkv"))) as container:
        assert [stream.metadata.get("filename") for stream in container.streams.video] == [None, "cover.png"]
    assert not caplog.text


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_dolby_vision_configuration_is_kept(caplog, suffix):
    source = run_ffmpeg(f"{PICTURES} {NOISE} -c:v libx265 -x265-params log-level=0 -tag:v hvc1 in.mov")
    data = source.read_bytes()
    # Profile 8.4, as an iPhone records it, in place of a box of the same size.
    offset = data.rindex(b"pasp")
    source.write_bytes(data[:offset] + b"dvvC\1\0\x10\x25\x40\0\0\0" + data[offset + 12 :])
    side_data = []
    for path in (source, copy_audio(source, f"out{suffix}")):
        with av.open(str(path)) as container:
            side_data.append(container.streams.video[0].codec_context.coded_side_data.get("dovi_conf"))
    assert side_data[0] == side_data[1] is not None
    assert not caplog.text


def test_rotation_that_the_format_cannot_hold_is_named(caplog):
    copy_audio(rotate_pictures(run_ffmpeg(f"{PICTURES} {NOISE} -c:v mpeg4 in.mp4")), "out.avi")
    assert "rotation of video stream 0" in caplog.text
