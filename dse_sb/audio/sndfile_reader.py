"""Plain PCM and FLAC, through libsndfile, which seeks in them to the sample."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile

from dse_sb.audio.boundaries import FLAC_MARKER, find_marker, has_samples_at
from dse_sb.audio.damage import DAMAGED, TRUNCATED, DamageReporter
from dse_sb.audio.formats import AudioFormat, AudioSource
from dse_sb.errors import AudioError

SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"caff", b".snd", b"fLaC")
SAMPLE_BYTES = dict(PCM_S8=1, PCM_U8=1, ULAW=1, ALAW=1, PCM_16=2, PCM_24=3, PCM_32=4, FLOAT=4, DOUBLE=8)  # noqa: C408
BIG_ENDIAN_CONTAINERS = ("AIFF", "CAF", "AU")
UNKNOWN_FRAME_COUNT = 2**63 - 1
BLOCK_SAMPLES = 2**16
# The most frames that `read_end` returns.
END_FRAMES = 128
# libsndfile corrects a wrong size silently. Its log, which is cut at 2 kB, has the sizes that the header states.
DATA_SIZE_PATTERN = re.compile(r"\n *(?:data|SSND|Data [Ss]ize) *: (\d+)(?: \(should be (\d+)\))?\n")
FILE_SIZE_PATTERN = re.compile(r"\n *(?:RIFF|RIFX|FORM|riff|Riff size) : (\d+) \(should be (\d+)\)")
PADDED_SAMPLES_PATTERN = re.compile(r"Block Align +: (\d+).*\n +Bit Width +: 24")
# What libsndfile guesses for such samples.
PADDED_SUBTYPES = ("PCM_24", "PCM_32", "FLOAT")
# The bytes besides the samples that a container's data size includes.
DATA_HEADER_BYTES = {"AIFF": 8, "CAF": 4, "W64": 24}
# A program that writes to a pipe states one of these sizes.
PLACEHOLDER_SIZES = (range(0x7EFFFF00, 0x7F000100), range(0x7FFF0000, 0x80000100), range(0xFFFF0000, 2**32 + 64))
# Some programs count the header twice in the size of the file.
FILE_SIZE_TOLERANCE_BYTES = 64
FLAC_BUFFER_BYTES = 2**14
MAX_CACHED_FILE_COUNT = 2**18


class SequentialFile(soundfile.SoundFile):
    """A `SoundFile` without the seek that follows each read, which makes the FLAC decoder search the file."""

    def seekable(self) -> bool:
        """Return False. An explicit `seek` still works."""
        return False


class FileSection:
    """The bytes of `file` from `offset` on, as a file object for soundfile."""

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self.file, self.offset, self.read = file, offset, file.read
        file.seek(offset)

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        """Move to `position`, and return the new position."""
        return self.file.seek(position + self.offset * (whence == os.SEEK_SET), whence) - self.offset

    def tell(self) -> int:
        """Return the position."""
        return self.file.tell() - self.offset


class SndfileDecoder:
    """Reads `frame_count` frames from `sound`. `header` is the file as its header describes it."""

    def __init__(self, header: Any, sound: Any, frame_count: int, reporter: DamageReporter, position: int = 0) -> None:
        self.header, self.sound, self.frame_count, self.reporter = header, sound, frame_count, reporter
        self.position, self.is_16_bit = position, sound.subtype == "PCM_16" and sound.format != "FLAC"

    def read_frames(self, start: int, stop: int, dtype: str) -> np.ndarray:
        """Return frames `start` to `stop`, which are within the file."""
        try:
            if start != self.position and start < stop:
                self.sound.seek(start)
            frames = self.sound.read(stop - start, "int16" if self.is_16_bit else dtype, always_2d=True)
            # NumPy converts uncompressed integers several times faster than libsndfile does.
            frames = np.multiply(frames, 2.0**-15, dtype=dtype) if self.is_16_bit else frames
            self.position = stop
        except soundfile.LibsndfileError:
            frames = np.zeros((0, self.sound.channels), dtype)
        if len(frames) < stop - start:
            kind, rate = TRUNCATED if stop == self.frame_count else DAMAGED, self.sound.samplerate
            self.reporter.report_damage(kind, f"cannot decode {start / rate:.2f} s to {stop / rate:.2f} s")
        return frames

    def read_span(self, start: int, stop: int | None) -> tuple[np.ndarray, int]:
        """Implement `Decoder.read_span`."""
        stop = self.frame_count if stop is None else min(stop, self.frame_count)
        return self.read_frames(min(start, stop), stop, "float32"), self.sound.samplerate

    def read_end(self, frame_count: int) -> tuple[np.ndarray, int, int]:
        """Implement `Decoder.read_end`."""
        return *self.read_span(max(0, self.frame_count - frame_count), None), self.frame_count

    def open_blocks(self) -> AudioSource:
        """Implement `Decoder.open_blocks`."""
        header, path = self.header, Path(self.reporter.path)
        audio_format = AudioFormat(
            header.samplerate,
            header.channels,
            header.subtype,
            self.frame_count,
            container=header.format,
            tags=header.copy_metadata(),
            path=path,
        )

        def read_blocks() -> Iterator[np.ndarray]:
            block_frames = BLOCK_SAMPLES // header.channels
            for start in range(0, self.frame_count, block_frames):
                yield self.read_frames(start, min(start + block_frames, self.frame_count), audio_format.dtype)

        return audio_format, read_blocks()


class MediaHints(NamedTuple):
    """What libsndfile found in a file that FFmpeg has to decode. `has_stale_size`: samples follow the stated end."""

    container: str | None = None
    subtype: str | None = None
    has_stale_size: bool = False


single_flac_keys: set[int] = set()


def is_single_flac(file: BinaryIO, header: Any) -> bool:
    """Return whether `file` is one whole FLAC stream. In joined files, libsndfile would seek into any of them.

    The last sample of a single stream is at the end of the file. That is also so for two streams of one length, and
    then the second starts near the middle.
    """
    status = os.fstat(file.fileno())
    key, size = hash((file.name, status.st_ino, status.st_size, status.st_mtime_ns)), status.st_size
    if key in single_flac_keys:
        return True
    try:
        header.seek(max(0, header.frames - END_FRAMES))
    except soundfile.LibsndfileError:
        return False
    position = file.tell()
    # The decoder reads ahead by up to its buffer. The second range also covers the first joint of three streams.
    ranges = (max(1, position - FLAC_BUFFER_BYTES), size), (max(1, size * 3 // 10), size * 6 // 10)
    if position < size - FLAC_BUFFER_BYTES or any(find_marker(file, FLAC_MARKER, *bounds) for bounds in ranges):
        return False
    file.seek(position)
    if len(single_flac_keys) >= MAX_CACHED_FILE_COUNT:
        single_flac_keys.clear()
    single_flac_keys.add(key)
    return True


def report_missing_bytes(stated_bytes: int, present_bytes: int, reporter: DamageReporter) -> None:
    """Report a file as truncated, unless its header states a placeholder."""
    if stated_bytes < 2**62 and not any(stated_bytes in sizes for sizes in PLACEHOLDER_SIZES):
        reporter.report_damage(TRUNCATED, f"it has {present_bytes} of the {stated_bytes} bytes that its header states")


def inspect_compressed_file(file: BinaryIO, header: Any, reporter: DamageReporter) -> MediaHints:
    """Check the stated size of a file with a codec such as ADPCM, which FFmpeg does not do."""
    has_stale_size = False
    if header.format in ("WAV", "WAVEX") and (match := DATA_SIZE_PATTERN.search(header.extra_info)):
        stated_bytes = int(match[1])
        if match[2]:
            report_missing_bytes(stated_bytes, int(match[2]), reporter)
        elif (offset := find_marker(file, b"data" + stated_bytes.to_bytes(8, "little")[:4], 0)) is not None:
            has_stale_size = has_samples_at(file, offset + 8 + stated_bytes, "little")
    return MediaHints(header.format, header.subtype, has_stale_size)


def open_pcm_decoder(
    file: BinaryIO, header: Any, subtype: str, reporter: DamageReporter, stack: ExitStack
) -> SndfileDecoder:
    """Compare the stated size of the samples with the file, and return a decoder for all that it holds."""
    container, channel_count, frame_count, log = header.format, header.channels, header.frames, header.extra_info
    match = PADDED_SAMPLES_PATTERN.search(log) if subtype in PADDED_SUBTYPES else None
    if match and int(match[1]) == 4 * channel_count:
        raise AudioError(
            f"{reporter.path}: its 24-bit samples are padded to 4 bytes, in a layout that the header does not state; "
            "convert it with the program that wrote it (with arecord, use -f S24_3LE or S32_LE)"
        )
    # On opening a file, libsndfile leaves its descriptor at the first sample.
    data_offset, frame_bytes = file.tell(), SAMPLE_BYTES[subtype] * channel_count
    present_bytes, stated_bytes = os.fstat(file.fileno()).st_size - data_offset, frame_count * frame_bytes
    if match := DATA_SIZE_PATTERN.search(log):
        stated_bytes = int(match[1]) - DATA_HEADER_BYTES.get(container, 0)
        # AIFF may have unused bytes before its samples, and the size of W64 is rounded up to 8 bytes.
        if stated_bytes - present_bytes >= max(frame_bytes, 8 * (container == "W64")) and (
            match[2] or container != "AIFF"
        ):
            report_missing_bytes(stated_bytes, present_bytes, reporter)
    elif present_bytes - stated_bytes < frame_bytes and (match := FILE_SIZE_PATTERN.search(log)):
        stated_size, file_size = map(int, match.groups())
        if stated_size > file_size + FILE_SIZE_TOLERANCE_BYTES:
            report_missing_bytes(stated_size, file_size, reporter)
    if container == "W64":
        # libsndfile reads to the end of the file, which is right unless the header is final and chunks follow.
        if stated_bytes > 0 and not FILE_SIZE_PATTERN.search(log):
            frame_count = min(frame_count, stated_bytes // frame_bytes)
    elif present_bytes // frame_bytes > frame_count:
        is_big_endian = container in BIG_ENDIAN_CONTAINERS
        end_offset = data_offset + max(stated_bytes, frame_count * frame_bytes) * bool(frame_count)
        if has_samples_at(file, end_offset, "big" if is_big_endian else "little"):
            # The recorder stopped before it wrote the size, or the size passed 4 GiB.
            endian = header.endian if header.endian != "FILE" else "BIG" if is_big_endian else "LITTLE"
            sound = SequentialFile(
                FileSection(file, data_offset), "r", header.samplerate, channel_count, subtype, endian, "RAW"
            )
            return SndfileDecoder(header, stack.enter_context(sound), sound.frames, reporter)
        file.seek(data_offset)
    return SndfileDecoder(header, header, max(0, min(frame_count, present_bytes // frame_bytes)), reporter)


def open_sndfile(file: BinaryIO, reporter: DamageReporter, stack: ExitStack) -> SndfileDecoder | MediaHints:
    """Return a decoder, which `stack` closes, if the unbuffered `file` is plain PCM or one FLAC stream."""
    try:
        header = stack.enter_context(SequentialFile(file.fileno(), closefd=False))
    except soundfile.LibsndfileError:
        return MediaHints()
    subtype = header.subtype
    if header.format == "FLAC":
        # libsndfile stops at a hole, so a caller that wants the rest of a damaged file needs FFmpeg.
        if reporter.on_damage is not None or header.frames == UNKNOWN_FRAME_COUNT or not is_single_flac(file, header):
            return MediaHints("FLAC", subtype)
        return SndfileDecoder(header, header, header.frames, reporter, header.tell())
    if subtype not in SAMPLE_BYTES:
        return inspect_compressed_file(file, header, reporter)
    return open_pcm_decoder(file, header, subtype, reporter, stack)
