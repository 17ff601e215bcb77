"""Reading and rewriting the pages of an Ogg file (RFC 3533)."""

import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, count, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dse_sb.files import write_atomically

# Signature, version, flags, granule position, serial number, sequence number, checksum, segment count.
PAGE_HEADER = struct.Struct("<4sBBqIIIB")
CONTINUED_FLAG, LAST_PAGE_FLAG, MAX_SEGMENT_BYTES, MAX_SEGMENT_COUNT = 1, 4, 255, 255
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    """An Ogg page."""

    flags: int
    granule_position: int
    serial_number: int
    segment_sizes: bytes
    data: bytes


def read_pages(file: BinaryIO) -> Iterator[Page]:
    """Yield the Ogg pages from the start of `file` up to the first invalid one."""
    file.seek(0)
    while len(header := file.read(PAGE_HEADER.size)) == PAGE_HEADER.size and header.startswith(b"OggS"):
        _, _, flags, granule_position, serial_number, _, _, segment_count = PAGE_HEADER.unpack(header)
        segment_sizes = file.read(segment_count)
        yield Page(flags, granule_position, serial_number, segment_sizes, file.read(sum(segment_sizes)))


def is_ogg_complete(path: Path) -> bool:
    """Return whether the pages of the file `path` lead without a gap to a whole last page."""
    with path.open("rb") as file:
        pages = deque(read_pages(file), 1)
    return any(page.flags & LAST_PAGE_FLAG and 0 < sum(page.segment_sizes) == len(page.data) for page in pages)


def join_packets(pages: Iterator[Page]) -> Iterator[bytes]:
    """Yield the packets of the first logical stream in `pages`."""
    packet, serial_number = bytearray(), None
    for page in pages:
        serial_number, offset = page.serial_number if serial_number is None else serial_number, 0
        for size in page.segment_sizes if page.serial_number == serial_number else ():
            packet += page.data[offset : offset + size]
            offset += size
            if size < MAX_SEGMENT_BYTES:
                yield bytes(packet)
                packet.clear()


def split_packet(packet: bytes, serial_number: int) -> Iterator[Page]:
    """Yield the pages of the header packet `packet`."""
    full_count, remainder = divmod(len(packet), MAX_SEGMENT_BYTES)
    offset = 0
    for sizes in batched([MAX_SEGMENT_BYTES] * full_count + [remainder], MAX_SEGMENT_COUNT, strict=False):
        # A page on which no packet ends has the granule position -1.
        granule_position, data = -(sizes[-1] == MAX_SEGMENT_BYTES), packet[offset : offset + sum(sizes)]
        yield Page(CONTINUED_FLAG * bool(offset), granule_position, serial_number, bytes(sizes), data)
        offset += len(data)


def encode_page(page: Page, sequence_number: int) -> bytes:
    """Return `page` with its header and checksum."""
    fields, body = (b"OggS", 0, *page[:3], sequence_number), page.segment_sizes + page.data
    # Ogg's checksum is zlib's with the opposite bit order, and without the inversions before and after.
    unchecked = PAGE_HEADER.pack(*fields, 0, len(page.segment_sizes)) + body
    reflected = zlib.crc32(unchecked.translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return PAGE_HEADER.pack(*fields, int(f"{reflected:032b}"[::-1], 2), len(page.segment_sizes)) + body


def rewrite_pages(path: Path, convert: Callable[[Iterator[Page]], Iterable[Page]]) -> None:
    """Replace the pages of the file `path`, which has one logical stream, with what `convert` makes of them."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as output, path.open("rb") as file:
        output.writelines(map(encode_page, convert(read_pages(file)), count()))


def split_only_audio_page(path: Path) -> None:
    """If the Vorbis file `path` has one page of audio, give its first two packets a page of their own.

    FFmpeg finds the start of the audio from the first page and the end from the last, and both wrongly from one.
    """
    with path.open("rb") as file:
        page = next(page for page in read_pages(file) if page.granule_position > 0 or page.flags & LAST_PAGE_FLAG)
    packet_ends = [index + 1 for index, size in enumerate(page.segment_sizes) if size < MAX_SEGMENT_BYTES]
    if page.flags != LAST_PAGE_FLAG or len(packet_ends) < 3:
        return
    import av

    with av.open(str(path.absolute())) as container:
        packets = islice(container.demux(audio=0), 2)
        frame_count = sum(frame.samples for packet in packets for frame in packet.decode())
    sizes = page.segment_sizes[: packet_ends[1]]
    parts = [
        Page(0, frame_count, page.serial_number, sizes, page.data[: sum(sizes)]),
        page._replace(segment_sizes=page.segment_sizes[len(sizes) :], data=page.data[sum(sizes) :]),
    ]
    rewrite_pages(path, lambda pages: [*pages][:-1] + parts)
