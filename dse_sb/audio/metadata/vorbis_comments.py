"""The metadata of FLAC files (RFC 9639) and of Vorbis and Opus in Ogg (RFC 7845)."""

import base64
import binascii
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dse_sb.audio.metadata import id3
from dse_sb.audio.metadata.byte_ranges import read_range, replace_header
from dse_sb.audio.metadata.description import TECHNICAL_TAG, Metadata, Picture
from dse_sb.audio.ogg_pages import Page, join_packets, read_pages, rewrite_pages, split_packet

FIELD_NAMES = {"track": "TRACKNUMBER", "disc": "DISCNUMBER", "album_artist": "ALBUMARTIST"}
PICTURE_FIELD = b"METADATA_BLOCK_PICTURE="
STREAMINFO, PADDING, APPLICATION, COMMENTS, CUESHEET, PICTURE = 0, 1, 2, 4, 5, 6
LAST_BLOCK_FLAG, MAX_BLOCK_BYTES, MAX_BLOCK_COUNT, PADDING_BYTES = 0x80, 2**24 - 1, 10_000, 4096
# The start of each codec's comment packet, and the number of its header packets.
OGG_HEADERS = {b"\3vorbis": 3, b"OpusTags": 2}
# In Ogg FLAC, the comment packet is a metadata block.
OGG_FLAC_SIGNATURE = b"\x7fFLAC"


class Comments(NamedTuple):
    """`NAME=value` fields, and the other metadata blocks of FLAC as (type, content)."""

    fields: list[bytes]
    blocks: list[tuple[int, bytes]]


def parse_fields(data: bytes) -> list[bytes]:
    """Return the complete fields of the comment header `data`."""
    offset, fields = 8 + int.from_bytes(data[:4], "little"), []
    for _ in range(int.from_bytes(data[offset - 4 : offset], "little")):
        start, offset = offset + 4, offset + 4 + int.from_bytes(data[offset : offset + 4], "little")
        if offset > len(data):
            break
        fields.append(data[start:offset])
    return fields


def is_technical(field: bytes) -> bool:
    """Return whether `field` describes the encoding."""
    return bool(TECHNICAL_TAG.fullmatch(field.partition(b"=")[0].decode("latin-1")))


def replace_fields(data: bytes, fields: list[bytes]) -> bytes:
    """Return the encoder's comment header `data` with `fields` after those that describe the encoding."""
    fields = [*filter(is_technical, parse_fields(data)), *fields]
    vendor = data[: 4 + int.from_bytes(data[:4], "little")]
    return vendor + struct.pack("<I", len(fields)) + b"".join(struct.pack("<I", len(field)) + field for field in fields)


def read_flac_blocks(file: BinaryIO) -> list[tuple[int, bytes]]:
    """Return the type and content of each complete metadata block, or nothing if `file` is not FLAC."""
    blocks: list[tuple[int, bytes]] = []
    offset = id3.measure_leading_tags(file) + 4
    if read_range(file, offset - 4, 4) != b"fLaC":
        return []
    while len(blocks) < MAX_BLOCK_COUNT and len(header := read_range(file, offset, 4)) == 4:
        size = int.from_bytes(header[1:])
        if len(data := read_range(file, offset + 4, size)) < size:
            break
        blocks.append((header[0] & ~LAST_BLOCK_FLAG, data))
        offset += 4 + size
        if header[0] & LAST_BLOCK_FLAG:
            break
    return blocks


def read_comments(file: BinaryIO) -> Comments | None:
    """Return the metadata of `file`, or None if it is not FLAC, Vorbis or Opus."""
    blocks = read_flac_blocks(file)
    headers = [data for block_type, data in blocks if block_type == COMMENTS]
    for packet in islice(join_packets(read_pages(file)), 1, 2):
        headers += [packet.removeprefix(signature) for signature in OGG_HEADERS if packet.startswith(signature)]
    if not headers and not blocks:
        return None
    fields = [field for field in parse_fields(b"".join(headers[:1])) if not is_technical(field)]
    return Comments(fields, [block for block in blocks if block[0] in (APPLICATION, CUESHEET, PICTURE)])


def encode_picture(picture: Picture) -> bytes:
    """Return the content of a FLAC picture block."""
    texts = (f"image/{picture.image_type}".encode(), picture.description.encode())
    header = struct.pack(">I", picture.type_code) + b"".join(struct.pack(">I", len(text)) + text for text in texts)
    return header + struct.pack(">5I", picture.width, picture.height, 24, 0, len(picture.data)) + picture.data


def build_comments(metadata: Metadata) -> Comments:
    """Return `metadata` as Vorbis comments and picture blocks."""
    fields = [f"{FIELD_NAMES.get(name, name.upper())}={value}" for name, value in metadata.tags.items()]
    fields = [field for field, name in zip(fields, metadata.tags, strict=True) if name.isascii() and "=" not in name]
    for index, chapter in enumerate(metadata.chapters):
        minutes, milliseconds = divmod(max(round(1000 * chapter.start_seconds), 0), 60_000)
        fields.append(f"CHAPTER{index:03}={minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}")
        fields.append(f"CHAPTER{index:03}NAME={chapter.title}")
    blocks = [(PICTURE, encode_picture(picture)) for picture in metadata.pictures]
    return Comments([field.encode() for field in fields], blocks)


def write_flac_comments(path: Path, comments: Comments) -> None:
    """Put `comments` into the FLAC file `path`, which the encoder has just written."""
    with path.open("rb") as file:
        encoded = read_flac_blocks(file)
    fields, blocks = [], [(STREAMINFO, dict(encoded)[STREAMINFO]), *comments.blocks]
    for field in comments.fields:
        if field[: len(PICTURE_FIELD)].upper() == PICTURE_FIELD:
            with suppress(binascii.Error):
                blocks.append((PICTURE, base64.b64decode(field[len(PICTURE_FIELD) :])))
        else:
            fields.append(field)
    blocks.insert(1, (COMMENTS, replace_fields(dict(encoded)[COMMENTS], fields)))
    parts = [bytes([kind]) + len(data).to_bytes(3) + data for kind, data in blocks if len(data) <= MAX_BLOCK_BYTES]
    padding = bytes([LAST_BLOCK_FLAG | PADDING]) + PADDING_BYTES.to_bytes(3) + bytes(PADDING_BYTES)
    replace_header(path, 4 + sum(4 + len(data) for _, data in encoded), [b"fLaC", *parts, padding])


def write_ogg_comments(path: Path, comments: Comments) -> None:
    """Put `comments` into the Ogg file `path`, which the encoder has just written."""
    pictures = [PICTURE_FIELD + base64.b64encode(data) for kind, data in comments.blocks if kind == PICTURE]

    def replace_comment_pages(pages: Iterator[Page]) -> Iterator[Page]:
        first_page, packets = next(pages), join_packets(pages)
        packet = next(packets)
        if first_page.data.startswith(OGG_FLAC_SIGNATURE):
            data = replace_fields(packet[4:], comments.fields + pictures)
            header = packet[:1] + len(data).to_bytes(3) + data if len(data) <= MAX_BLOCK_BYTES else packet
            return chain([first_page], split_packet(header, first_page.serial_number), pages)
        signature = next(filter(packet.startswith, OGG_HEADERS))
        data = replace_fields(packet.removeprefix(signature), comments.fields + pictures)
        # Vorbis ends its comments with a framing bit. Both codecs start the audio on a new page.
        headers = [signature + data + b"\1" * (signature == b"\3vorbis"), *islice(packets, OGG_HEADERS[signature] - 2)]
        header_pages = (page for header in headers for page in split_packet(header, first_page.serial_number))
        return chain([first_page], header_pages, pages)

    rewrite_pages(path, replace_comment_pages)
