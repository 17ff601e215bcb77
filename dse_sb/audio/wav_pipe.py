"""WAV streams in a pipe. libsndfile cannot write them, and its reads wait for a whole block."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from dse_sb.audio.formats import (
    FLOAT_SUBTYPES,
    MIN_PLACEHOLDER_SIZE,
    WAV_EXTENSIBLE,
    WAV_FLOAT,
    WAV_PCM,
    AudioFormat,
    AudioSource,
    WriteBlock,
    quantize_samples,
)
from dse_sb.errors import AudioError

ENCODINGS = {
    "PCM_U8": (WAV_PCM, 8),
    "PCM_16": (WAV_PCM, 16),
    "PCM_24": (WAV_PCM, 24),
    "PCM_32": (WAV_PCM, 32),
    "FLOAT": (WAV_FLOAT, 32),
    "DOUBLE": (WAV_FLOAT, 64),
}
# Format code, channel count, sample rate, bytes per second, bytes per frame, bits per sample.
FORMAT_CHUNK = struct.Struct("<HHIIHH")
UNKNOWN_SIZE = 0xFFFFFFFF
MAX_HEADER_CHUNK_BYTES = 2**26
READ_BYTES = 2**18


def read_wav_stream(file: Any, name: str) -> AudioSource:
    """Read the header from the buffered binary `file`. Each block then holds the frames that have arrived so far."""

    def read_exactly(size: int) -> bytes:
        if size > MAX_HEADER_CHUNK_BYTES or len(data := file.read(size)) < size:
            raise AudioError(f"{name}: the WAV stream is empty, or its header is incomplete or damaged")
        return data

    header = read_exactly(12)
    if header[:4] not in (b"RIFF", b"RF64") or header[8:] != b"WAVE":
        raise AudioError(f"{name}: not a WAV stream (with ffmpeg, use `-f wav -`)")
    format_chunk = b""
    while True:
        chunk_id, size = struct.unpack("<4sI", read_exactly(8))
        if chunk_id == b"data":
            break
        chunk = read_exactly(size + size % 2)
        format_chunk = chunk if chunk_id == b"fmt " else format_chunk
    if len(format_chunk) < FORMAT_CHUNK.size:
        raise AudioError(f"{name}: the WAV header has no fmt chunk")
    code, channel_count, sample_rate, _, _, bit_depth = FORMAT_CHUNK.unpack_from(format_chunk)
    code = int.from_bytes(format_chunk[24:26], "little") if code == WAV_EXTENSIBLE else code
    subtype = next((subtype for subtype, encoding in ENCODINGS.items() if encoding == (code, bit_depth)), None)
    if subtype is None or channel_count == 0:
        raise AudioError(
            f"{name}: the WAV stream has format code {code}, {bit_depth} bits and {channel_count} channels; "
            "expected integer or floating-point PCM"
        )
    frame_bytes = channel_count * bit_depth // 8
    frame_count = size // frame_bytes if 0 < size < MIN_PLACEHOLDER_SIZE else None
    audio_format = AudioFormat(sample_rate, channel_count, subtype, frame_count)

    def read_blocks() -> Iterator[np.ndarray]:
        remaining_bytes, pending = size if frame_count is not None else np.inf, b""
        while remaining_bytes and (data := file.read1(min(READ_BYTES, remaining_bytes))):
            remaining_bytes, pending = remaining_bytes - len(data), pending + data
            if whole_bytes := len(pending) - len(pending) % frame_bytes:
                yield decode_samples(pending[:whole_bytes], audio_format).reshape(-1, channel_count)
                pending = pending[whole_bytes:]

    return audio_format, read_blocks()


def decode_samples(data: bytes, audio_format: AudioFormat) -> np.ndarray:
    """Convert WAV sample data to floating point with a full scale of 1."""
    width = ENCODINGS[audio_format.subtype][1] // 8
    if audio_format.subtype in FLOAT_SUBTYPES:
        return np.frombuffer(data, f"<f{width}")
    if width == 1:
        return np.frombuffer(data, np.uint8).astype(np.float32) / 128 - 1
    if width == 3:
        data, width = np.pad(np.frombuffer(data, np.uint8).reshape(-1, 3), ((0, 0), (1, 0))).tobytes(), 4
    return np.frombuffer(data, f"<i{width}").astype(audio_format.dtype) / 2 ** (8 * width - 1)


def encode_samples(samples: np.ndarray, code: int, bit_depth: int) -> bytes:
    """Invert `decode_samples`, with saturation."""
    if code == WAV_FLOAT:
        return samples.astype(f"<f{bit_depth // 8}").tobytes()
    integers = quantize_samples(samples, bit_depth)
    if bit_depth == 8:
        return ((integers >> 8) + 128).astype(np.uint8).tobytes()
    return integers.view(np.uint8).reshape(-1, integers.itemsize)[:, -bit_depth // 8 :].tobytes()


@contextmanager
def open_wav_writer(file: BinaryIO, audio_format: AudioFormat) -> Iterator[WriteBlock]:
    """Write a WAV header to `file`, and yield a function that appends a block and flushes it."""
    code, bit_depth = ENCODINGS.get(audio_format.subtype, (WAV_PCM, -(-audio_format.bit_depth // 8) * 8))
    sample_rate, frame_bytes = audio_format.sample_rate, audio_format.channel_count * bit_depth // 8
    size = (audio_format.frame_count or 0) * frame_bytes
    if not audio_format.is_frame_count_exact or not 0 < size < MIN_PLACEHOLDER_SIZE:
        size = UNKNOWN_SIZE
    fields = (code, audio_format.channel_count, sample_rate, sample_rate * frame_bytes, frame_bytes, bit_depth)
    file.write(struct.pack("<4sI4s4sI", b"RIFF", min(size + 36, UNKNOWN_SIZE), b"WAVE", b"fmt ", FORMAT_CHUNK.size))
    file.write(FORMAT_CHUNK.pack(*fields) + struct.pack("<4sI", b"data", size))
    file.flush()

    def write_block(block: np.ndarray) -> None:
        file.write(encode_samples(block, code, bit_depth))
        file.flush()

    yield write_block
