"""The metadata boxes of MP4 and QuickTime files.

FFmpeg writes either iTunes tags or QuickTime keys, and only those that it knows. It therefore writes one long tag, and
the input's `udta` and `meta` boxes then overwrite it. The size of `moov` stays the same, so no offset changes.
"""

import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dse_sb.audio.metadata.byte_ranges import get_size, read_range

HEADER_BYTES, MAX_BOX_COUNT, MAX_METADATA_BYTES = 8, 10_000, 2**27
FIRST_BOX_NAMES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")


class Box(NamedTuple):
    """A box's type, and the offsets of its header, its content and its end."""

    name: bytes
    start: int
    content_start: int
    stop: int


class MovieMetadata(NamedTuple):
    """The metadata boxes in `moov`, the XMP box beside it, and whether `moov` precedes the samples."""

    boxes: bytes
    xmp_box: bytes
    has_fast_start: bool


def scan_boxes(file: BinaryIO, start: int, stop: int) -> Iterator[Box]:
    """Yield the boxes from offset `start` to `stop`, up to the first that is invalid or cut off."""
    while start + HEADER_BYTES <= stop:
        header = read_range(file, start, 2 * HEADER_BYTES)
        size, header_bytes = int.from_bytes(header[:4]) or stop - start, HEADER_BYTES
        if size == 1:
            size, header_bytes = int.from_bytes(header[HEADER_BYTES:]), 2 * HEADER_BYTES
        if not header_bytes <= size <= stop - start:
            return
        yield Box(header[4:8], start, start + header_bytes, start + size)
        start += size


def list_boxes(file: BinaryIO, parent: Box | None = None) -> list[Box]:
    """Return the children of `parent`, or the top-level boxes of `file`."""
    start, stop = (parent.content_start, parent.stop) if parent else (0, get_size(file))
    return list(islice(scan_boxes(file, start, stop), MAX_BOX_COUNT))


def find_movie_boxes(file: BinaryIO) -> list[Box]:
    """Return the children of `moov`."""
    return next((list_boxes(file, box) for box in list_boxes(file) if box.name == b"moov"), [])


def read_box(file: BinaryIO, box: Box) -> bytes:
    """Return `box` with a header that states its size in 32 bits."""
    return build_box(box.name, read_range(file, box.content_start, box.stop - box.content_start))


def build_box(name: bytes, content: bytes) -> bytes:
    """Return the box `name` with `content`."""
    return (HEADER_BYTES + len(content)).to_bytes(4) + name + content


def remove_gapless_tag(data: bytes, path: tuple[bytes, ...] = (b"udta", b"meta", b"ilst")) -> bytes:
    """Return the boxes in `data` without the tag `iTunSMPB`, which holds the delay of the input's encoder."""
    if b"iTunSMPB" not in data:
        return data
    file, parts = io.BytesIO(data), []
    for box in list_boxes(file):
        content = data[box.content_start : box.stop]
        if path and box.name == path[0]:
            # In MP4, but not in QuickTime, `meta` starts with a version and flags of 0.
            prefix = content[:4] if content.startswith(bytes(4)) else b""
            parts.append(build_box(box.name, prefix + remove_gapless_tag(content[len(prefix) :], path[1:])))
        elif path or b"iTunSMPB" not in content:
            parts.append(data[box.start : box.stop])
    return b"".join(parts)


def is_quicktime(file: BinaryIO) -> bool:
    """Return whether `file` has the brand of QuickTime."""
    return read_range(file, 4, 8) == b"ftypqt  "


def read_movie_metadata(file: BinaryIO) -> MovieMetadata | None:
    """Return the metadata of `file`, or None if it is not MP4 or its metadata exceeds `MAX_METADATA_BYTES`."""
    if read_range(file, 4, 4) not in FIRST_BOX_NAMES:
        return None
    top_boxes = list_boxes(file)
    boxes = [box for box in find_movie_boxes(file) if box.name in (b"udta", b"meta")]
    xmp_boxes = [box for box in top_boxes if box.name + read_range(file, box.content_start, 16) == b"uuid" + XMP_UUID]
    if sum(box.stop - box.start for box in boxes + xmp_boxes) > MAX_METADATA_BYTES:
        return None
    return MovieMetadata(
        remove_gapless_tag(b"".join(read_box(file, box) for box in boxes)),
        b"".join(read_box(file, box) for box in xmp_boxes),
        next((box.name for box in top_boxes if box.name in (b"moov", b"mdat")), None) == b"moov",
    )


def build_placeholder_tags(metadata: MovieMetadata) -> dict[str, str]:
    """Return the tags that make FFmpeg write a `udta` box with room for `metadata`."""
    return {"comment": "x" * len(metadata.boxes)} if metadata.boxes else {}


def write_movie_metadata(path: Path, metadata: MovieMetadata) -> None:
    """Put `metadata` into the file `path`, which FFmpeg has just written with `build_placeholder_tags`."""
    with path.open("r+b") as file:
        if metadata.boxes:
            box = next(box for box in find_movie_boxes(file) if box.name == b"udta")
            file.seek(box.start)
            padding_bytes = box.stop - box.start - len(metadata.boxes) - HEADER_BYTES
            file.write(metadata.boxes + build_box(b"free", bytes(padding_bytes)))
        file.seek(0, io.SEEK_END)
        file.write(metadata.xmp_box)
