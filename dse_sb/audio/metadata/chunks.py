"""The chunks of WAV, Wave64, AIFF and CAF files: `bext`, `iXML`, cue points, ID3 tags and any other."""

import re
import struct
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from dse_sb.audio.metadata import id3
from dse_sb.audio.metadata.byte_ranges import get_size, read_range
from dse_sb.audio.metadata.description import Metadata


class ChunkLayout(NamedTuple):
    """How a format frames its chunks. `audio_names` are the chunks that depend on the samples, or are padding."""

    signature: re.Pattern[bytes]
    header_bytes: int
    name_bytes: int
    size_bytes: int
    byte_order: Literal["little", "big"]
    alignment: int
    size_counts_header: bool
    audio_names: frozenset[bytes]


class Chunk(NamedTuple):
    """A chunk's identifier and content."""

    name: bytes
    data: bytes


def split_names(names: bytes) -> frozenset[bytes]:
    """Return the chunk names in the comma-separated `names`."""
    return frozenset(names.split(b","))


WAV_AUDIO_NAMES = split_names(b"fmt ,data,fact,ds64,PEAK,levl,MD5 ,mext,JUNK,junk,PAD ,FLLR")
AIFF_AUDIO_NAMES = split_names(b"COMM,SSND,FVER,PEAK,CHAN,FLLR")
CAF_AUDIO_NAMES = split_names(b"desc,data,pakt,kuki,chan,info,peak,ovvw,free")
WAV = ChunkLayout(re.compile(rb"(?s)(RIFF|RF64|BW64)....WAVE"), 12, 4, 4, "little", 2, False, WAV_AUDIO_NAMES)
W64 = ChunkLayout(re.compile(rb"(?s)riff.{20}wave"), 40, 16, 8, "little", 8, True, WAV_AUDIO_NAMES)
AIFF = ChunkLayout(re.compile(rb"(?s)FORM....AIF[FC]"), 12, 4, 4, "big", 2, False, AIFF_AUDIO_NAMES)
CAF = ChunkLayout(re.compile(rb"caff"), 8, 4, 8, "big", 1, False, CAF_AUDIO_NAMES)
CHUNK_NAME = re.compile(rb"[\w(][\w )]{3}")
MAX_CHUNK_COUNT, MAX_METADATA_BYTES = 10_000, 2**27
# The chunks that FFmpeg turns into tags, cover art or chapters.
DECODED_NAMES = split_names(b"LIST,list,bext,cue ,id3 ,ID3 ,NAME,AUTH,ANNO,(c) ")
# Chunks with sample indices that `rescale_chunk` does not convert.
UNSCALED_NAMES = split_names(b"smpl,MARK,mark,regn")
# The offset of TimeReference in `bext` (EBU Tech 3285), and the size of a cue point.
TIME_REFERENCE_OFFSET, CUE_POINT_BYTES = 338, 24
INFO_NAMES = {
    "title": b"INAM",
    "artist": b"IART",
    "album": b"IPRD",
    "comment": b"ICMT",
    "copyright": b"ICOP",
    "date": b"ICRD",
    "genre": b"IGNR",
    "track": b"ITRK",
}


def detect_layout(file: BinaryIO) -> ChunkLayout | None:
    """Return the layout of `file`, or None if it does not consist of chunks."""
    head = read_range(file, 0, W64.header_bytes)
    return next((layout for layout in (WAV, W64, AIFF, CAF) if layout.signature.match(head)), None)


def scan_chunks(file: BinaryIO, layout: ChunkLayout) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, content offset and content size of each chunk, up to the first that is invalid or cut off."""
    offset, header_bytes, long_data_size = layout.header_bytes, layout.name_bytes + layout.size_bytes, None
    while len(header := read_range(file, offset, header_bytes)) == header_bytes and CHUNK_NAME.match(header):
        name, offset = header[: layout.name_bytes], offset + header_bytes
        size = int.from_bytes(header[layout.name_bytes :], layout.byte_order) - header_bytes * layout.size_counts_header
        if name == b"ds64":
            long_data_size = int.from_bytes(read_range(file, offset + 8, 8), "little")
        elif name == b"data" and long_data_size is not None:
            size = long_data_size
        if not 0 <= size <= get_size(file) - offset:
            return
        yield name, offset, size
        # Some writers leave out the pad byte after a chunk of odd size.
        lacks_padding = layout.alignment == 2 and CHUNK_NAME.match(read_range(file, offset + size, 4))
        offset += size + (0 if lacks_padding else -size % layout.alignment)


def read_chunks(file: BinaryIO, layout: ChunkLayout, omissions: list[str]) -> tuple[list[Chunk], list[Chunk]]:
    """Return the metadata chunks before the samples and after them. Add those past the limits to `omissions`."""
    leading: list[Chunk] = []
    trailing: list[Chunk] = []
    chunks, remaining_bytes, scanner = leading, MAX_METADATA_BYTES, scan_chunks(file, layout)
    for name, offset, size in islice(scanner, MAX_CHUNK_COUNT):
        if name[:4] in (b"data", b"SSND"):
            chunks = trailing
        elif name[:4] in layout.audio_names or name == b"RIFF":
            continue
        elif size > remaining_bytes:
            omissions.append(describe_chunk(name))
        else:
            chunks.append(Chunk(name, read_range(file, offset, size)))
            remaining_bytes -= size
    if next(scanner, None):
        omissions.append(f"the chunks after the first {MAX_CHUNK_COUNT}")
    return leading, trailing


def describe_chunk(name: bytes) -> str:
    """Return how a message refers to the chunk `name`."""
    return f"{name[:4].decode().strip()} chunk"


def rescale_chunks(chunks: list[Chunk], ratio: Fraction, omissions: list[str]) -> list[Chunk]:
    """Return `chunks` for audio that was resampled by `ratio`. Add those that would be wrong to `omissions`."""
    if ratio == 1:
        return chunks
    omissions += [describe_chunk(chunk.name) for chunk in chunks if chunk.name in UNSCALED_NAMES]
    return [rescale_chunk(chunk, ratio) for chunk in chunks if chunk.name not in UNSCALED_NAMES]


def rescale_chunk(chunk: Chunk, ratio: Fraction) -> Chunk:
    """Multiply the timecode, cue positions and region lengths in `chunk`, which count samples, by `ratio`."""
    data, fields = bytearray(chunk.data), []
    if chunk.name[:4] == b"bext":
        fields = [(TIME_REFERENCE_OFFSET, 8)]
    elif chunk.name[:4] == b"cue ":
        fields = [(start + offset, 4) for start in range(4, len(data), CUE_POINT_BYTES) for offset in (4, 20)]
    elif chunk.name == b"LIST" and data.startswith(b"adtl"):
        fields = [(match.end(), 4) for match in re.finditer(rb"(?s)ltxt..\0\0....", chunk.data)]
    for offset, size in fields:
        if offset + size <= len(data):
            value = round(int.from_bytes(data[offset : offset + size], "little") * ratio)
            data[offset : offset + size] = min(value, 256**size - 1).to_bytes(size, "little")
    return Chunk(chunk.name, bytes(data))


def encode_chunks(chunks: list[Chunk], layout: ChunkLayout = WAV) -> bytes:
    """Return `chunks` with their headers and padding."""
    extra_size = (layout.name_bytes + layout.size_bytes) * layout.size_counts_header
    return b"".join(
        name
        + (len(data) + extra_size).to_bytes(layout.size_bytes, layout.byte_order)
        + data
        + bytes(-len(data) % layout.alignment)
        for name, data in chunks
    )


def append_chunks(path: Path, chunks: list[Chunk], layout: ChunkLayout) -> None:
    """Append `chunks` to the file `path`, and update the size in its header."""
    with path.open("r+b") as file:
        file.write(bytes(-get_size(file) % layout.alignment) + encode_chunks(chunks, layout))
        if layout is not CAF:
            size = file.tell() - (0 if layout.size_counts_header else layout.name_bytes + layout.size_bytes)
            file.seek(layout.name_bytes)
            file.write(size.to_bytes(layout.size_bytes, layout.byte_order))


def repair_alac_header(path: Path, bit_depth: int | None) -> None:
    """Correct FFmpeg's header of the ALAC samples in the CAF file `path`.

    It omits the bit depth, which libsndfile needs. It also counts the frames that the short last packet lacks as
    padding, which its own demuxer then cuts off.
    """
    with path.open("r+b") as file:
        offsets = {name: offset for name, offset, _ in scan_chunks(file, CAF)}
        for offset, value in ((offsets[b"desc"] + 12, 1 if bit_depth == 16 else 3), (offsets[b"pakt"] + 20, 0)):
            file.seek(offset)
            file.write(value.to_bytes(4))


def build_wav_chunks(metadata: Metadata, id3_tag: bytes) -> list[Chunk]:
    """Return an INFO list, which all programs read, and an ID3 chunk if there is more than that list holds."""
    tags = {name.lower(): value for name, value in metadata.tags.items()}
    fields = [Chunk(INFO_NAMES[name], value.encode() + b"\0") for name, value in tags.items() if name in INFO_NAMES]
    chunks = [Chunk(b"LIST", b"INFO" + encode_chunks(fields))] if fields else []
    if id3_tag or len(fields) < len(tags) or metadata.pictures or metadata.chapters:
        chunks.append(Chunk(b"id3 ", id3_tag or id3.build_tag(metadata)))
    return chunks


def read_wav_extension(file: BinaryIO) -> tuple[int, bytes] | None:
    """Return the channel mask and the last 14 bytes of the subformat GUID of a WAVE_FORMAT_EXTENSIBLE file."""
    for name, offset, size in islice(scan_chunks(file, WAV), MAX_CHUNK_COUNT):
        if name == b"fmt " and size >= 40 and (data := read_range(file, offset, 40)).startswith(b"\xfe\xff"):
            return struct.unpack_from("<I", data, 20)[0], data[26:]
    return None
