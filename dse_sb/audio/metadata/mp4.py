"""The metadata boxes of MP4 and QuickTime files.

FFmpeg writes either iTunes tags or QuickTime keys, and only those that it knows. It also drops boxes that describe a
picture track, such as that of Dolby Vision in QuickTime. It therefore writes one long tag, which reserves room in
`moov`, and the input's boxes then replace its own. The size of `moov` stays the same, so no offset changes.
"""

import io
from collections.abc import Iterator
from itertools import islice, pairwise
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
    """What an output takes from its input.

    Attributes:
        boxes: The `udta` and `meta` boxes in `moov`.
        video_descriptions: The content of the `stsd` box of each picture track.
        xmp_box: The XMP box beside `moov`.
        is_quicktime: Whether the file has the brand of QuickTime.
        has_fast_start: Whether `moov` precedes the samples.
    """

    boxes: bytes
    video_descriptions: list[bytes]
    xmp_box: bytes
    is_quicktime: bool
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


def find_boxes(file: BinaryIO, parent: Box | None, path: bytes) -> list[Box]:
    """Return the first box at each level of the slash-separated `path` below `parent`, or nothing if one is missing."""
    boxes = []
    for name in path.split(b"/"):
        if (parent := next((box for box in list_boxes(file, parent) if box.name == name), None)) is None:
            return []
        boxes.append(parent)
    return boxes


def find_video_descriptions(file: BinaryIO, movie: Box) -> list[list[Box]]:
    """Return the boxes from `trak` down to `stsd` for each picture track of the box `movie`."""
    paths = []
    for track in list_boxes(file, movie):
        handler = find_boxes(file, track, b"mdia/hdlr") if track.name == b"trak" else []
        is_video = handler and read_range(file, handler[-1].content_start + 8, 4) == b"vide"
        if is_video and (boxes := find_boxes(file, track, b"mdia/minf/stbl/stsd")):
            paths.append([track, *boxes])
    return paths


def read_content(file: BinaryIO, box: Box) -> bytes:
    """Return `box` without its header."""
    return read_range(file, box.content_start, box.stop - box.content_start)


def read_box(file: BinaryIO, box: Box) -> bytes:
    """Return `box` with a header that states its size in 32 bits."""
    return build_box(box.name, read_content(file, box))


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
    if read_range(file, 4, 4) not in FIRST_BOX_NAMES or not (movies := find_boxes(file, None, b"moov")):
        return None
    top_boxes, descriptions = list_boxes(file), [path[-1] for path in find_video_descriptions(file, movies[0])]
    boxes = [box for box in list_boxes(file, movies[0]) if box.name in (b"udta", b"meta")]
    xmp_boxes = [box for box in top_boxes if box.name + read_range(file, box.content_start, 16) == b"uuid" + XMP_UUID]
    if sum(box.stop - box.start for box in boxes + descriptions + xmp_boxes) > MAX_METADATA_BYTES:
        return None
    return MovieMetadata(
        remove_gapless_tag(b"".join(read_box(file, box) for box in boxes)),
        [read_content(file, box) for box in descriptions],
        b"".join(read_box(file, box) for box in xmp_boxes),
        is_quicktime(file),
        next(box.name for box in top_boxes if box.name in (b"moov", b"mdat")) == b"moov",
    )


def build_placeholder_tags(metadata: MovieMetadata) -> dict[str, str]:
    """Return the tags that make FFmpeg write a `udta` box with room for `metadata`."""
    return {"comment": "x" * (len(metadata.boxes) + sum(map(len, metadata.video_descriptions)) + HEADER_BYTES)}


def replace_content(file: BinaryIO, path: list[Box], content: bytes) -> bytes:
    """Return the first box of `path` with `content` in the last, where each box is a child of the one before."""
    for parent, child in reversed(list(pairwise(path))):
        before = read_range(file, parent.content_start, child.start - parent.content_start)
        content = before + build_box(child.name, content) + read_range(file, child.stop, parent.stop - child.stop)
    return build_box(path[0].name, content)


def write_movie_metadata(path: Path, metadata: MovieMetadata) -> None:
    """Put `metadata` into the file `path`, which FFmpeg has just written with `build_placeholder_tags`."""
    with path.open("r+b") as file:
        (movie,) = find_boxes(file, None, b"moov")
        parts = {box: read_box(file, box) for box in list_boxes(file, movie) if box.name != b"udta"}
        tracks = find_video_descriptions(file, movie)
        if metadata.is_quicktime == is_quicktime(file) and len(tracks) == len(metadata.video_descriptions):
            for boxes, description in zip(tracks, metadata.video_descriptions, strict=True):
                # The packets are the input's, so its description fits them if both have one entry of one codec tag.
                written = read_content(file, boxes[-1])
                if description[4:8] + description[12:16] == (1).to_bytes(4) + written[12:16] and written[7] == 1:
                    parts[boxes[0]] = replace_content(file, boxes, description)
        content = b"".join(parts.values()) + metadata.boxes
        file.seek(movie.content_start)
        file.write(content + build_box(b"free", bytes(movie.stop - movie.content_start - len(content) - HEADER_BYTES)))
        file.seek(0, io.SEEK_END)
        file.write(metadata.xmp_box)
