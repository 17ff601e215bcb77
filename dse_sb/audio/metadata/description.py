"""Tags, cover art, chapters and channel layout, independent of a file format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# Tags that describe an encoding or a container, which are wrong for the output.
TECHNICAL_TAG = re.compile(
    r"(encoder|encoder_options|major_brand|minor_version|compatible_brands|vendor_id|itunsmpb|tlen|duration|bps"
    r"|number_of_(frames|bytes)|_statistics_\w+|waveformatextensible_channel_mask|variant_bitrate"
    r"|wmfsdk\w+|isvbr|deviceconformancetemplate|aspectratio[xy])(-\w+)?",
    re.IGNORECASE,
)
PLACEHOLDER_VALUE = re.compile(r"language=und|software=Lavf[\d.]+")
# The picture types of ID3v2 and FLAC in the order of their codes, by the names that FFmpeg puts in a "comment" tag.
PICTURE_TYPES = [
    "Other",
    "32x32 pixels 'file icon'",
    "Other file icon",
    "Cover (front)",
    "Cover (back)",
    "Leaflet page",
    "Media (e.g. label side of CD)",
    "Lead artist/lead performer/soloist",
    "Artist/performer",
    "Conductor",
    "Band/Orchestra",
    "Composer",
    "Lyricist/text writer",
    "Recording Location",
    "During recording",
    "During performance",
    "Movie/video screen capture",
    "A bright coloured fish",
    "Illustration",
    "Band/artist logotype",
    "Publisher/Studio logotype",
]
FRONT_COVER = PICTURE_TYPES.index("Cover (front)")


class Picture(NamedTuple):
    """Cover art. `image_type` is the subtype of its media type, and `type_code` an index into `PICTURE_TYPES`."""

    data: bytes
    image_type: str
    type_code: int
    description: str
    width: int
    height: int
    file_name: str


class Chapter(NamedTuple):
    """A titled span of the recording."""

    start_seconds: float
    end_seconds: float
    title: str


@dataclass
class Metadata:
    """Tags by FFmpeg's names, cover art and chapters."""

    tags: dict[str, str] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)
    chapters: list[Chapter] = field(default_factory=list)


def decode_text(text: str) -> str:
    """Return a string from PyAV, which escapes bytes that are not UTF-8, with such bytes read as Windows-1252."""
    return re.sub("[\udc80-\udcff]", lambda match: bytes([ord(match[0]) & 0xFF]).decode("cp1252", "replace"), text)


def decode_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Return `tags` as valid Unicode."""
    return {decode_text(name): decode_text(value) for name, value in tags.items()}


def clean_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the `tags` that describe the recording, as valid Unicode."""
    return {
        name: value
        for name, value in decode_tags(tags).items()
        if value and not TECHNICAL_TAG.fullmatch(name) and not PLACEHOLDER_VALUE.fullmatch(f"{name}={value}")
    }


def is_picture(stream: Any) -> bool:
    """Return whether PyAV's `stream` is cover art."""
    return stream.type == "video" and type(stream.disposition).attached_pic in stream.disposition


def read_metadata(container: Any, audio_stream: Any) -> Metadata:
    """Read the metadata of PyAV's `container`, from which no packet may have been read yet."""
    # Ogg stores the file's tags in the stream.
    tags = clean_tags(container.metadata | (audio_stream.metadata if container.format.name == "ogg" else {}))
    metadata = Metadata(tags)
    for chapter in container.chapters():
        start, end = (float(chapter[key] * chapter["time_base"]) for key in ("start", "end"))
        titles = [value for name, value in chapter.get("metadata", {}).items() if name.lower() == "title"]
        metadata.chapters.append(Chapter(start, max(start, end), decode_text("".join(titles[:1]))))
    if picture_count := sum(map(is_picture, container.streams)):
        # A demuxer returns the cover art first.
        for _, packet in zip(range(picture_count), container.demux(), strict=False):
            if is_picture(stream := packet.stream) and packet.size and (decoder := stream.codec_context):
                type_name, description = stream.metadata.get("comment"), decode_text(stream.metadata.get("title", ""))
                type_code = PICTURE_TYPES.index(type_name) if type_name in PICTURE_TYPES else FRONT_COVER
                image_type = decoder.name.replace("mjpeg", "jpeg")
                file_name = decode_text(stream.metadata.get("filename", ""))
                metadata.pictures.append(
                    Picture(bytes(packet), image_type, type_code, description, decoder.width, decoder.height, file_name)
                )
    return metadata


def find_missing_tags(expected: Mapping[str, str], actual: Mapping[str, str]) -> list[str]:
    """Return the names of the `expected` tags that `actual` has under neither the same name nor the same value."""
    names, values = {name.lower() for name in actual}, set(actual.values())
    return [name for name, value in expected.items() if name.lower() not in names and value not in values]


def list_omissions(expected: Metadata, actual: Metadata) -> list[str]:
    """Describe each part of `expected` that `actual` lacks."""
    omissions = [f"tag {name}" for name in find_missing_tags(expected.tags, actual.tags)]
    images = {picture.data for picture in actual.pictures}
    omissions += [f"cover art ({picture.image_type})" for picture in expected.pictures if picture.data not in images]
    return omissions + ["chapters"] * (len(actual.chapters) < len(expected.chapters))
