"""Writing WAV to a file or a pipe. libsndfile writes to no pipe, and carries over few of the input's chunks."""

import io
import struct
from dataclasses import dataclass
from typing import BinaryIO

from dse_sb.audio.channel_layouts import encode_mask
from dse_sb.audio.formats import MIN_PLACEHOLDER_SIZE, WAV_EXTENSIBLE, WAV_PCM, AudioSource
from dse_sb.audio.metadata import chunks, id3
from dse_sb.audio.metadata.byte_ranges import read_range
from dse_sb.audio.metadata.chunks import Chunk, encode_chunks
from dse_sb.audio.output import Output
from dse_sb.audio.pcm import ENCODINGS, choose_subtype, encode_samples, get_clipping_depth
from dse_sb.audio.wav_pipe import FORMAT_CHUNK
from dse_sb.errors import AudioError

UNKNOWN_SIZE = MAX_RIFF_SIZE = 2**32 - 1
# The sizes of the file and the samples, the frame count, and the length of an unused table (EBU Tech 3306).
LONG_SIZES = struct.Struct("<QQQI")
# What follows the format code in the subformat GUID of plain samples.
SUBFORMAT_SUFFIX = bytes.fromhex("000000001000800000aa00389b71")


@dataclass
class WavHeader:
    """The chunks before the samples. `has_long_sizes` reserves room for the sizes of RF64."""

    format_chunk: bytes
    metadata: bytes
    has_long_sizes: bool
    is_rf64: bool

    def encode(self, data_size: int | None, trailer_size: int = 0) -> tuple[bytes, bytes]:
        """Return the bytes before and after `metadata`. Their lengths do not depend on the arguments."""
        code, _, _, _, frame_bytes, _ = FORMAT_CHUNK.unpack_from(self.format_chunk)
        frame_count, parts = (data_size or 0) // frame_bytes, [Chunk(b"fmt ", self.format_chunk)]
        if code != WAV_PCM:
            parts.append(Chunk(b"fact", struct.pack("<I", min(frame_count, UNKNOWN_SIZE))))
        if self.has_long_sizes:
            parts.insert(0, Chunk(b"JUNK", bytes(LONG_SIZES.size)))
        signature, file_size = b"RIFF", UNKNOWN_SIZE
        if data_size is not None:
            file_size = len(b"WAVEdata....") + len(encode_chunks(parts)) + len(self.metadata) + data_size + trailer_size
            if self.is_rf64 or (self.has_long_sizes and file_size >= MAX_RIFF_SIZE):
                parts[0] = Chunk(b"ds64", LONG_SIZES.pack(file_size, data_size, frame_count, 0))
                signature, file_size, data_size = b"RF64", UNKNOWN_SIZE, None
        head = struct.pack("<4sI4s", signature, min(file_size, UNKNOWN_SIZE), b"WAVE") + encode_chunks(parts)
        return head, struct.pack("<4sI", b"data", UNKNOWN_SIZE if data_size is None else min(data_size, UNKNOWN_SIZE))

    def update(self, file: BinaryIO, data_size: int, trailer_size: int = 0) -> None:
        """Write the sizes into `file`, and return to its end."""
        head, data_header = self.encode(data_size, trailer_size)
        for offset, data in ((0, head), (len(head) + len(self.metadata), data_header)):
            file.seek(offset)
            file.write(data)
        file.seek(0, io.SEEK_END)


def build_format_chunk(output: Output, track: AudioSource, subtype: str, sample_rate: int) -> bytes:
    """Return the content of the `fmt` chunk, which is extensible if the input's is, or if it has a channel layout."""
    (code, width), channel_count = ENCODINGS[subtype], track[0].channel_count
    fields = (channel_count, sample_rate, sample_rate * channel_count * width, channel_count * width, 8 * width)
    layout = output.get_layout(track[0])
    if extension := output.input_file.wav_extension or (layout and (encode_mask(layout), SUBFORMAT_SUFFIX)):
        return (
            FORMAT_CHUNK.pack(WAV_EXTENSIBLE, *fields)
            + struct.pack("<HHIH", 22, 8 * width, extension[0], code)
            + extension[1]
        )
    return FORMAT_CHUNK.pack(code, *fields) + bytes(0 if code == WAV_PCM else 2)


def get_chunks(output: Output) -> tuple[bytes, bytes]:
    """Return the metadata chunks that go before the samples and after them."""
    input_file = output.input_file
    if input_file.chunk_layout not in (chunks.WAV, chunks.W64):
        return encode_chunks(
            chunks.build_wav_chunks(output.get_metadata(), id3.read_leading_tags(input_file.file))
        ), b""
    leading, trailing = (
        encode_chunks(
            [Chunk(name[:4], data) for name, data in chunks.rescale_chunks(part, output.rate_ratio, output.omissions)]
        )
        for part in chunks.read_chunks(input_file.file, input_file.chunk_layout, output.omissions)
    )
    return leading, trailing


def write_all(file: BinaryIO, data: bytes) -> None:
    """Write `data` to the unbuffered `file`, which may take only a part at a time."""
    view = memoryview(data)
    while view:
        view = view[file.write(view) :]


def write_wav(file: BinaryIO, output: Output, track: AudioSource, is_seekable: bool) -> None:
    """Write `track` to the unbuffered `file`. If that `is_seekable`, it is a valid WAV file after each block."""
    audio_format = track[0]
    subtype, sample_rate = choose_subtype(audio_format), output.sample_rate or audio_format.sample_rate
    blocks = output.convert_blocks(track, sample_rate, get_clipping_depth(subtype))
    frame_bytes, expected_size = audio_format.channel_count * ENCODINGS[subtype][1], None
    if audio_format.is_frame_count_exact and (frame_count := audio_format.count_frames(sample_rate)):
        expected_size = frame_count * frame_bytes if frame_count * frame_bytes < MIN_PLACEHOLDER_SIZE else None
    leading, trailing = get_chunks(output)
    is_rf64 = is_seekable and (output.suffix == ".rf64" or read_range(output.input_file.file, 0, 4) == b"RF64")
    header = WavHeader(
        build_format_chunk(output, track, subtype, sample_rate),
        leading if is_seekable else leading + trailing,
        is_rf64 or (is_seekable and expected_size is None),
        is_rf64,
    )
    head, data_header = header.encode(expected_size, (expected_size or 0) % 2)
    write_all(file, head + header.metadata + data_header)
    data_start, data_size = len(head + header.metadata + data_header), 0
    try:
        for block in blocks:
            data = encode_samples(block, subtype)
            if is_seekable and not header.has_long_sizes and data_start + data_size + len(data) > MAX_RIFF_SIZE:
                raise AudioError(f"{output.name}: the input is longer than it states, and exceeds 4 GiB: use .rf64")
            write_all(file, data)
            data_size += len(data)
            if is_seekable:
                header.update(file, data_size)
    except OSError:
        if is_seekable:
            # A full disk ends the file within a block.
            data_size = (file.tell() - data_start) // frame_bytes * frame_bytes
            file.truncate(data_start + data_size)
            header.update(file, data_size)
        raise
    if is_seekable:
        # A pipe delivers its last chunks after the samples.
        trailer = bytes(data_size % 2) + (trailing if output.input_file.path else get_chunks(output)[1])
        write_all(file, trailer)
        header.update(file, data_size, len(trailer))
    elif expected_size == data_size:
        write_all(file, bytes(data_size % 2))
    elif expected_size is not None and expected_size < data_size:
        output.warnings.append("the input is longer than its header states, and so is the output")


def write_raw(file: BinaryIO, output: Output, track: AudioSource, subtype: str) -> None:
    """Write `track` to the unbuffered `file` as samples of `subtype` without a header."""
    for block in output.convert_blocks(track, output.sample_rate or track[0].sample_rate, get_clipping_depth(subtype)):
        write_all(file, encode_samples(block, subtype))
