"""Where a stream ends within a file, and what follows it. Neither libsndfile nor FFmpeg reports this."""

import os
import re
from typing import BinaryIO, Literal

SEARCH_BYTES = 2**16
TAG_PATTERN = re.compile(rb"\0*(?:TAG|ID3|APETAGEX|LYRICSBEGIN)")
CHUNK_ID_PATTERN = re.compile(rb"[A-Za-z_(][A-Za-z0-9_) ]{3}")
COMMON_CHUNK_IDS = (b"LIST", b"id3 ", b"cue ", b"smpl", b"bext", b"iXML", b"JUNK", b"info", b"free")
FLAC_MARKER = b"fLaC\0\0\0\x22"
MAX_PADDING_BYTES, MAX_CHUNK_COUNT = 2**16, 4
OGG_HEADER_BYTES, MAX_OGG_PAGE_BYTES, OGG_LAST_PAGE_FLAG = 27, 65307, 4


def find_marker(file: BinaryIO, marker: bytes, start: int, stop: int | None = None) -> int | None:
    """Return the offset of the first `marker` in `file` that starts from `start` to `stop`, or None."""
    stop = file.seek(0, os.SEEK_END) if stop is None else stop
    for offset in range(start, stop, SEARCH_BYTES):
        file.seek(offset)
        data = file.read(min(SEARCH_BYTES, stop - offset) + len(marker) - 1)
        # In compressed data, `rfind` rules a marker out faster than `find` does.
        if data.rfind(marker) >= 0:
            return offset + data.find(marker)
    return None


def has_samples_at(file: BinaryIO, offset: int, byte_order: Literal["little", "big"]) -> bool:
    """Return whether the bytes from `offset` on are samples, rather than padding, a tag or RIFF or AIFF chunks."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(offset)
    if file_size - offset <= MAX_PADDING_BYTES and not file.read().strip(b"\0"):
        return False
    for index in range(MAX_CHUNK_COUNT):
        file.seek(offset)
        data = file.read(9)
        # A chunk of odd size is followed by a zero byte, which some programs omit.
        header = data.removeprefix(b"\0")
        if len(header) < 8:
            return index > 0 and offset > file_size + 1
        if header[:4] in COMMON_CHUNK_IDS or header.startswith((b"ID3", b"APETAGEX")):
            return False
        if header.startswith(b"TAG") and file_size - offset <= 129:
            return False
        if not CHUNK_ID_PATTERN.match(header):
            return True
        offset += len(data) - len(header) + 8 + int.from_bytes(header[4:8], byte_order)
    return False


def is_ogg_complete(file: BinaryIO, needs_last_page_flag: bool) -> bool:
    """Return whether `file` ends with a whole Ogg page (RFC 3533), which if required is marked as the last one."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * MAX_OGG_PAGE_BYTES))
    data = file.read()
    page = data[max(0, data.rfind(b"OggS\0")) :]
    if len(page) < OGG_HEADER_BYTES:
        return False
    body_offset = OGG_HEADER_BYTES + page[OGG_HEADER_BYTES - 1]
    page_size = body_offset + sum(page[OGG_HEADER_BYTES:body_offset])
    if page[5] & OGG_LAST_PAGE_FLAG:
        return page_size <= len(page)
    return page_size == len(page) and not needs_last_page_flag
