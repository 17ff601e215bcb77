"""Reads a file's header, and detects a damaged or silent file without decoding an intact one.

libsndfile reports neither a truncated WAV file nor a truncated FLAC file on opening it. Both formats are therefore
checked against their own headers here, which is also several times faster than opening a decoder.
"""

import os
import struct
from typing import BinaryIO, NamedTuple

from dse_sb.audio.formats import MIN_PLACEHOLDER_SIZE, WAV_EXTENSIBLE, WAV_FLOAT, WAV_PCM
from dse_sb.audio.reading import read_audio, read_audio_info
from dse_sb.errors import AudioError

HEAD_BYTES, DECODE_FRAME_COUNT = 4096, 1 << 18
# A compressed file under this size, after its metadata, may hold nothing but silence.
METADATA_BYTES, SILENT_BYTES_PER_FRAME = 10000, 0.05


class Header(NamedTuple):
    """What a header states. `error` is the reason to skip the file, if there is one."""

    sample_rate: int = 0
    channel_count: int = 0
    frame_count: int = 0
    error: str = ""


def parse_wav_header(head: bytes, byte_count: int) -> Header | None:
    """Return the header of an uncompressed WAV file that begins with `head`, or None if that takes a decoder."""
    offset, format_tag, channel_count, sample_rate, frame_bytes = 12, 0, 0, 0, 0
    while offset + 24 <= len(head):
        chunk_id, chunk_bytes = struct.unpack_from("<4sI", head, offset)
        offset += 8
        if chunk_id == b"fmt ":
            format_tag, channel_count, sample_rate, _, frame_bytes = struct.unpack_from("<HHIIH", head, offset)
        elif chunk_id == b"data":
            if byte_count - offset < chunk_bytes < MIN_PLACEHOLDER_SIZE:
                return Header(error=f"truncated: {byte_count - offset} of {chunk_bytes} bytes of audio")
            is_linear = format_tag in (WAV_PCM, WAV_FLOAT, WAV_EXTENSIBLE)
            is_complete = 0 < chunk_bytes <= byte_count - offset and sample_rate * channel_count * frame_bytes > 0
            has_signal = head[offset : offset + chunk_bytes].strip(b"\0\x80")
            if is_linear and is_complete and has_signal:
                return Header(sample_rate, channel_count, chunk_bytes // frame_bytes)
            break
        offset += chunk_bytes + chunk_bytes % 2
    return None


def parse_flac_header(head: bytes, file: BinaryIO, byte_count: int) -> Header | None:
    """Return the header of a FLAC file whose last block is present, or None if that takes a decoder (RFC 9639)."""
    block_frames, max_block_bytes, fields = (int.from_bytes(head[i:j]) for i, j in ((10, 12), (15, 18), (18, 26)))
    header = Header(fields >> 44, (fields >> 41 & 7) + 1, fields & (1 << 36) - 1)
    if not block_frames * header.sample_rate * header.frame_count or may_be_silent(header, byte_count):
        return None
    last_block_index = (header.frame_count - 1) // block_frames
    if last_block_index > 0x10FFFF:
        return None
    # A block starts with a sync code, two bytes of parameters, and its index in the encoding of UTF-8.
    coded_index = chr(last_block_index).encode(errors="surrogatepass")
    file.seek(max(0, byte_count - max_block_bytes))
    tail = file.read()
    offset = len(tail)
    while (offset := tail.rfind(b"\xff\xf8", 0, offset)) >= 0:
        if tail.startswith(coded_index, offset + 4):
            return header
    return None


def may_be_silent(header: Header, byte_count: int) -> bool:
    """Return whether a compressed file is small enough to be digital silence."""
    return byte_count < METADATA_BYTES + SILENT_BYTES_PER_FRAME * header.frame_count


def read_decoder_header(path: str, byte_count: int, is_compressed: bool) -> Header:
    """Read the header with a decoder. If the file may be silent, decode it up to its first nonzero sample."""
    info = read_audio_info(path)
    header = Header(info.sample_rate, info.channel_count, info.frame_count)
    if header.frame_count == 0:
        return Header(error="empty: no samples")
    if not is_compressed or may_be_silent(header, byte_count):
        starts = range(0, header.frame_count, DECODE_FRAME_COUNT)
        blocks = (read_audio(path, i, min(i + DECODE_FRAME_COUNT, header.frame_count))[0] for i in starts)
        if not any(block.any() for block in blocks):
            return Header(error="silent: every sample is zero")
    return header


def read_header(path: str) -> Header:
    """Return the header of `path`, or the reason why the file is unusable."""
    try:
        path.encode()
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path per file adds a third to the time
            head, byte_count = file.read(HEAD_BYTES), os.fstat(file.fileno()).st_size
            if not head:
                return Header(error="empty: 0 bytes")
            if head.startswith(b"RIFF"):
                return parse_wav_header(head, byte_count) or read_decoder_header(path, byte_count, False)
            if not head.startswith(b"fLaC"):
                return read_decoder_header(path, byte_count, not head.startswith(b"FORM"))
            if header := parse_flac_header(head, file, byte_count):
                return header
        header = read_decoder_header(path, byte_count, True)
        return header if header.error or has_last_frame(path, header) else Header(error="truncated: the end is missing")
    except UnicodeEncodeError:
        return Header(error="the path is not valid UTF-8; rename the file")
    except ValueError as error:
        return Header(error=f"unreadable: {str(error).removeprefix(f'{path}: ')}")
    except OSError as error:
        return Header(error=f"unreadable: {error.strerror}")


def has_last_frame(path: str, header: Header) -> bool:
    """Return whether the last frame that `header` states can be decoded."""
    try:
        return len(read_audio(path, header.frame_count - 1, header.frame_count)[0]) == 1
    except AudioError:
        return False
