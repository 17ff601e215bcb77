"""Reading WAV and raw PCM from a pipe as it arrives. libsndfile and FFmpeg both wait for whole blocks."""

import io
import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from dse_sb.audio.damage import OnDamage
from dse_sb.audio.formats import MIN_PLACEHOLDER_SIZE, WAV_EXTENSIBLE, AudioFormat, AudioSource
from dse_sb.audio.metadata.chunks import CHUNK_NAME, MAX_CHUNK_COUNT, Chunk, encode_chunks
from dse_sb.audio.pcm import ENCODINGS, decode_samples
from dse_sb.errors import AudioError

# Format code, channel count, sample rate, bytes per second, bytes per frame, bits per sample.
FORMAT_CHUNK = struct.Struct("<HHIIHH")
SIGNATURES = (b"RIFF", b"RF64", b"BW64")
CHUNK_HEADER_BYTES, MAX_HEADER_BYTES, READ_BYTES = 8, 2**26, 2**18


class PcmStream:
    """The samples in the buffered binary `file`. Messages refer to it as `name`."""

    def __init__(self, file: Any, name: str, on_damage: OnDamage) -> None:
        self.file, self.name, self.on_damage = file, name, on_damage
        # Bytes that have arrived and are not decoded yet.
        self.pending = b""

    def read_samples(self, audio_format: AudioFormat, size: float = math.inf) -> Iterator[np.ndarray]:
        """Yield the frames in the next `size` bytes, each block with those that have arrived so far."""
        frame_bytes = audio_format.channel_count * ENCODINGS[audio_format.subtype][1]
        remaining_bytes = size
        while True:
            if whole_bytes := len(self.pending) - len(self.pending) % frame_bytes:
                data, self.pending = self.pending[:whole_bytes], self.pending[whole_bytes:]
                yield decode_samples(data, audio_format.subtype).reshape(-1, audio_format.channel_count)
            if not remaining_bytes or not (data := self.file.read1(min(READ_BYTES, remaining_bytes))):
                break
            remaining_bytes, self.pending = remaining_bytes - len(data), self.pending + data
        if 0 < remaining_bytes < math.inf:
            self.on_damage(f"{self.name}: truncated: {size - remaining_bytes} of {size} bytes of audio arrived")


class WavStream(PcmStream):
    """One WAV file, or several of one format in a row, in the buffered binary `file`."""

    def read_header(self, head: bytes = b"") -> tuple[AudioFormat, int | None, int]:
        """Read up to the samples, after `head`. Return the format, their size if stated, and the size that follows."""
        head += self.read_exactly(12 - len(head))
        if head[:4] not in SIGNATURES or head[8:] != b"WAVE":
            raise AudioError(f"{self.name}: not a WAV stream (with ffmpeg, use `-f wav -`; for raw PCM, --raw-format)")
        chunks: list[Chunk] = []
        offset = len(head)
        while True:
            name, size = struct.unpack("<4sI", self.read_exactly(CHUNK_HEADER_BYTES))
            offset += CHUNK_HEADER_BYTES
            if name == b"data":
                break
            offset += size + size % 2
            if offset > MAX_HEADER_BYTES or len(chunks) == MAX_CHUNK_COUNT:
                raise AudioError(f"{self.name}: the WAV header is damaged, or exceeds {MAX_HEADER_BYTES >> 20} MiB")
            chunks.append(Chunk(name, self.read_exactly(size + size % 2)[:size]))
        subtype, channel_count, sample_rate = self.parse_format(dict(chunks).get(b"fmt ", b""))
        file_size, frame_bytes = int.from_bytes(head[4:8], "little"), channel_count * ENCODINGS[subtype][1]
        is_size_known = 0 < size < MIN_PLACEHOLDER_SIZE
        if len(long_sizes := dict(chunks).get(b"ds64", b"")) >= 16 and size == 2**32 - 1:
            file_size, size = struct.unpack_from("<QQ", long_sizes)
            is_size_known = 0 < size < 2**62
        # A WAV file with the stream's chunks and two frames, from which the writers copy the metadata.
        chunks = [*(chunk for chunk in chunks if chunk.name != b"ds64"), Chunk(b"data", bytes(2 * frame_bytes))]
        stream_chunks = io.BytesIO(b"RIFF\xff\xff\xff\xffWAVE" + encode_chunks(chunks))
        frame_count = size // frame_bytes if is_size_known else None
        audio_format = AudioFormat(sample_rate, channel_count, subtype, frame_count, stream_chunks=stream_chunks)
        return audio_format, size if is_size_known else None, file_size + CHUNK_HEADER_BYTES - offset - size - size % 2

    def read_exactly(self, size: int) -> bytes:
        """Return the next `size` bytes of a header."""
        if len(data := self.file.read(size)) < size:
            raise AudioError(f"{self.name}: the WAV stream is empty, or its header is incomplete")
        return data

    def parse_format(self, data: bytes) -> tuple[str, int, int]:
        """Return the subtype, channel count and sample rate in the `fmt` chunk `data`."""
        if len(data) < FORMAT_CHUNK.size:
            raise AudioError(f"{self.name}: the WAV header has no fmt chunk")
        code, channel_count, sample_rate, _, frame_bytes, bit_depth = FORMAT_CHUNK.unpack_from(data)
        code, width = int.from_bytes(data[24:26], "little") if code == WAV_EXTENSIBLE else code, -(-bit_depth // 8)
        subtype = next((subtype for subtype, encoding in ENCODINGS.items() if encoding == (code, width)), None)
        if subtype is None or channel_count == 0:
            raise AudioError(
                f"{self.name}: the WAV stream has format code {code}, {bit_depth} bits and {channel_count} channels; "
                "expected integer, floating-point, A-law or mu-law PCM"
            )
        if frame_bytes != channel_count * width:
            raise AudioError(
                f"{self.name}: the WAV stream has {channel_count} samples of {bit_depth} bits in {frame_bytes} bytes, "
                "in a layout that its header does not state (with arecord, use -f S24_3LE or S32_LE)"
            )
        return subtype, channel_count, sample_rate

    def read_blocks(self, audio_format: AudioFormat, size: int | None, trailer_size: int) -> Iterator[np.ndarray]:
        """Yield all samples of the stream, whose first header has been read."""
        while size is not None:
            yield from self.read_samples(audio_format, size)
            padding, head = self.file.read(size % 2), self.file.read(CHUNK_HEADER_BYTES)
            if CHUNK_HEADER_BYTES <= trailer_size <= MAX_HEADER_BYTES and CHUNK_NAME.match(head):
                trailer = head + self.file.read(trailer_size - CHUNK_HEADER_BYTES)
                if (chunks := audio_format.stream_chunks) and chunks.seek(0, io.SEEK_END) <= MAX_HEADER_BYTES:
                    chunks.write(trailer)
                padding, head = b"", self.file.read(CHUNK_HEADER_BYTES)
            if (data := padding + head).startswith(SIGNATURES) or head.startswith(SIGNATURES):
                try:
                    next_format, size, trailer_size = self.read_header(head if head.startswith(SIGNATURES) else data)
                    check_same_format(self.name, audio_format, next_format)
                except AudioError as error:
                    return self.on_damage(f"{error}; the audio ends there")
                self.pending = b""
            elif (trailer_size >= CHUNK_HEADER_BYTES and not head.strip(b"\0")) or not head or is_appended_tag(head):
                # Tags or padding. Reading them keeps the producer from failing on a closed pipe.
                while self.file.read(READ_BYTES):
                    pass
                return None
            else:
                # The size is stale, as in a file whose recorder died.
                size, self.pending = None, self.pending + data
        yield from self.read_samples(audio_format)


def is_appended_tag(head: bytes) -> bool:
    """Return whether `head` starts a tag that a program appended without updating the RIFF size."""
    return head.startswith((b"LIST", b"id3 ", b"ID3", b"TAG", b"APETAGEX"))


def check_same_format(name: str, expected: AudioFormat, actual: AudioFormat) -> None:
    """Raise `AudioError` unless the samples of a later header continue those of the first."""
    expected_text, actual_text = (
        f"{item.channel_count} channels of {item.subtype} at {item.sample_rate} Hz" for item in (expected, actual)
    )
    if expected_text != actual_text:
        raise AudioError(f"{name}: the stream changes from {expected_text} to {actual_text}")


def read_wav_stream(file: Any, name: str, on_damage: OnDamage) -> AudioSource:
    """Read the header from the buffered binary `file`, and return the format and the blocks."""
    stream = WavStream(file, name, on_damage)
    audio_format, size, trailer_size = stream.read_header()
    return audio_format, stream.read_blocks(audio_format, size, trailer_size)


def read_raw_stream(file: Any, name: str, audio_format: AudioFormat, on_damage: OnDamage) -> AudioSource:
    """Return the blocks of the buffered binary `file`, which holds samples of `audio_format` and no header."""
    return audio_format, PcmStream(file, name, on_damage).read_samples(audio_format)
