"""ID3 and APE tags, which precede and follow the frames of an MP3 or ADTS file, and fill a chunk of WAV and AIFF."""

import struct
from typing import BinaryIO

from dse_sb.audio.metadata.byte_ranges import get_size, read_range
from dse_sb.audio.metadata.description import Chapter, Metadata

HEADER_BYTES, ID3V1_BYTES, APE_FOOTER_BYTES = 10, 128, 32
HAS_FOOTER_FLAG = 0x10
UTF8, UNKNOWN_LANGUAGE, UNKNOWN_OFFSET = b"\3", b"XXX", 2**32 - 1
# A table of contents counts its entries in one byte.
MAX_CONTENTS_ENTRY_COUNT = 255
TEXT_FRAME_NAMES = {
    "title": b"TIT2",
    "artist": b"TPE1",
    "album_artist": b"TPE2",
    "performer": b"TPE3",
    "album": b"TALB",
    "composer": b"TCOM",
    "genre": b"TCON",
    "copyright": b"TCOP",
    "date": b"TDRC",
    "track": b"TRCK",
    "disc": b"TPOS",
    "publisher": b"TPUB",
    "language": b"TLAN",
    "encoded_by": b"TENC",
    "grouping": b"TIT1",
    "compilation": b"TCMP",
}


def measure_leading_tags(file: BinaryIO) -> int:
    """Return the size of the ID3v2 tags at the start of `file`."""
    offset = 0
    while len(header := read_range(file, offset, HEADER_BYTES)) == HEADER_BYTES and header.startswith(b"ID3"):
        size = sum((byte & 0x7F) << shift for byte, shift in zip(header[6:], (21, 14, 7, 0), strict=True))
        size += HEADER_BYTES * (2 if header[5] & HAS_FOOTER_FLAG else 1)
        if offset + size > get_size(file):
            break
        offset += size
    return offset


def read_leading_tags(file: BinaryIO) -> bytes:
    """Return the ID3v2 tags at the start of `file`."""
    return read_range(file, 0, measure_leading_tags(file))


def read_trailing_tags(file: BinaryIO) -> bytes:
    """Return the APEv2 and ID3v1 tags at the end of `file`."""
    start = end = get_size(file)
    if read_range(file, start - ID3V1_BYTES, 3) == b"TAG":
        start -= ID3V1_BYTES
    if (footer := read_range(file, start - APE_FOOTER_BYTES, APE_FOOTER_BYTES)).startswith(b"APETAGEX"):
        size = int.from_bytes(footer[12:16], "little")
        # The size leaves out the optional header, which resembles the footer.
        size += APE_FOOTER_BYTES * (read_range(file, start - size - APE_FOOTER_BYTES, 8) == b"APETAGEX")
        start -= size if size < start else 0
    return read_range(file, start, end - start)


def encode_size(size: int) -> bytes:
    """Return `size` as a synchsafe integer, which has 7 bits in each byte."""
    return bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))


def build_frame(name: bytes, *parts: bytes) -> bytes:
    """Return the ID3v2.4 frame `name` with the content `parts`."""
    content = b"".join(parts)
    return name + encode_size(len(content)) + b"\0\0" + content


def build_text_frame(name: str, value: str) -> bytes:
    """Return the frame for the tag that FFmpeg calls `name`."""
    if (key := name.lower()) in TEXT_FRAME_NAMES:
        return build_frame(TEXT_FRAME_NAMES[key], UTF8, value.encode())
    if key in ("comment", "lyrics"):
        return build_frame(b"COMM" if key == "comment" else b"USLT", UTF8, UNKNOWN_LANGUAGE, b"\0", value.encode())
    return build_frame(b"TXXX", UTF8, name.encode(), b"\0", value.encode())


def build_chapter_frames(chapters: list[Chapter]) -> list[bytes]:
    """Return a table of contents and a frame for each of `chapters`."""
    identifiers = [b"ch%d\0" % index for index in range(len(chapters))]
    entries = identifiers[:MAX_CONTENTS_ENTRY_COUNT]
    frames = [build_frame(b"CTOC", b"toc\0\3", bytes([len(entries)]), *entries)] if chapters else []
    for identifier, chapter in zip(identifiers, chapters, strict=True):
        milliseconds = (min(max(round(1000 * seconds), 0), UNKNOWN_OFFSET) for seconds in chapter[:2])
        span = struct.pack(">4I", *milliseconds, UNKNOWN_OFFSET, UNKNOWN_OFFSET)
        frames.append(build_frame(b"CHAP", identifier, span, build_text_frame("title", chapter.title)))
    return frames


def build_tag(metadata: Metadata) -> bytes:
    """Return an ID3v2.4 tag with `metadata`, or no bytes if that is empty."""
    frames = [build_text_frame(name, value) for name, value in metadata.tags.items()]
    for picture in metadata.pictures:
        header = b"image/%b\0%c%b\0" % (picture.image_type.encode(), picture.type_code, picture.description.encode())
        frames.append(build_frame(b"APIC", UTF8, header, picture.data))
    content = b"".join(frames + build_chapter_frames(metadata.chapters))
    return content and b"ID3\4\0\0" + encode_size(len(content)) + content
