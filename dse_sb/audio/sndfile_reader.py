"""Block-wise reading through libsndfile."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from dse_sb.audio.formats import (
    AudioFormat,
    AudioSource,
)
from dse_sb.errors import AudioError

UNKNOWN_FRAME_COUNT = 2**63 - 1
BLOCK_SAMPLES = 2**16
# libvorbis copies a whole block to the stack, so a long one crashes the process.
WRITE_FRAMES = 2**16
# RIFF and AIFF chunk sizes have 32 bits. The rest is room for the header.
MAX_CHUNK_BYTES = 2**32 - 2**20
SF_ERR_SYSTEM, SFC_RF64_AUTO_DOWNGRADE = 2, 0x1210
TAG_NAMES = ("title", "copyright", "software", "artist", "comment", "date", "album", "license", "tracknumber", "genre")
LOSSY_SUBTYPES = {"OGG": ("VORBIS", "OPUS"), "MP3": ("MPEG_LAYER_III",)}
# For each channel of an Ogg stream, its index in the order of WAV and FFmpeg. libsndfile does not reorder them.
OGG_CHANNEL_ORDERS = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}


class SequentialFile(soundfile.SoundFile):
    """A `SoundFile` without the seek that follows each read, which makes a FLAC or Ogg decoder search the file."""

    def __init__(self, path: str | Path, *arguments: Any) -> None:
        # soundfile cannot encode a POSIX name that is not valid UTF-8.
        super().__init__(path if os.name == "nt" else os.fsencode(path), *arguments)

    def seekable(self) -> bool:
        """Return False. An explicit `seek` still works."""
        return False

    @property
    def channel_order(self) -> list[int] | None:
        """The file's channel order, if it differs from that of WAV."""
        return OGG_CHANNEL_ORDERS.get(self.channels) if self.channels > 2 and self.format == "OGG" else None

    def read_frames(self, frame_count: int, dtype: str = "float32") -> np.ndarray:
        """Return at most `frame_count` frames, `[time, channels]`."""
        frames = self.read(frame_count, dtype, always_2d=True)
        return frames[:, np.argsort(order)] if (order := self.channel_order) else frames


@contextmanager
def convert_errors(path: str | Path, action: str) -> Iterator[None]:
    """Turn libsndfile's errors into an `AudioError` that names `path`."""
    try:
        yield
    except soundfile.LibsndfileError as error:
        # For a failed system call, libsndfile says only "System error".
        errno = soundfile._ffi.errno if error.code == SF_ERR_SYSTEM else 0
        cause = os.strerror(errno) if errno else error.error_string
        raise AudioError(f"{path}: cannot {action} audio: {cause}") from error


@contextmanager
def open_sndfile_reader(path: Path) -> Iterator[AudioSource]:
    """Yield the format and the blocks of `path`."""

    def read_blocks() -> Iterator[np.ndarray]:
        with convert_errors(path, "decode"):
            while len(block := file.read_frames(BLOCK_SAMPLES // file.channels, audio_format.dtype)):
                yield block

    with convert_errors(path, "read"):
        file = SequentialFile(path)
    with file:
        frame_count = None if file.frames == UNKNOWN_FRAME_COUNT else file.frames
        audio_format = AudioFormat(
            file.samplerate, file.channels, file.subtype, frame_count, True, file.format, file.copy_metadata(), path
        )
        yield audio_format, read_blocks()
