"""Reading audio files: one choice of decoder, behind whole reads, spans, blocks and lengths.

The content decides, never the suffix: libsndfile reads plain PCM and FLAC, and FFmpeg everything else.

Each function raises `DamagedAudioError` when it finds that the file is truncated or has a hole. With `on_damage`, it
passes the message to that function instead and reads all that is left, with silence in place of each hole.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from dse_sb.audio.damage import DamagedAudioError, DamageReporter, OnDamage
from dse_sb.audio.formats import AudioSource
from dse_sb.audio.resampling import resample_audio
from dse_sb.audio.sndfile_reader import SIGNATURES, MediaHints, open_sndfile
from dse_sb.errors import AudioError

__all__ = [
    "AudioInfo",
    "DamagedAudioError",
    "open_reader",
    "read_audio",
    "read_audio_end",
    "read_audio_info",
    "read_first_channel",
]


@dataclass(frozen=True)
class AudioInfo:
    """The dimensions of a file's decoded audio. `frame_count` is the number of samples per channel."""

    sample_rate: int
    channel_count: int
    frame_count: int


class Decoder(Protocol):
    """An open file, which serves one of these calls."""

    def read_span(self, start: int, stop: int | None) -> tuple[np.ndarray, int]:
        """Return frames `start` to `stop`, as float32 `[time, channels]`, and the sample rate."""

    def read_end(self, frame_count: int) -> tuple[np.ndarray, int, int]:
        """Return the last `frame_count` frames, the sample rate, and the number of frames in the file."""

    def open_blocks(self) -> AudioSource:
        """Return the format, and an iterator over all frames."""


def open_input_file(path: str | Path) -> BinaryIO:
    """Open `path` without a buffer, or raise `AudioError` unless it is a readable regular file with content."""
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path per call slows short reads by a tenth
        if stat.S_ISREG(status.st_mode) and status.st_size:
            return open(path, "rb", buffering=0)  # noqa: PTH123
    except FileNotFoundError as error:
        raise AudioError(f"{path}: no such file") from error
    except (OSError, ValueError) as error:
        raise AudioError(f"{path}: {getattr(error, 'strerror', error)}") from error
    cause = "the file is empty (0 bytes)" if stat.S_ISREG(status.st_mode) else "not a regular file"
    raise AudioError(f"{path}: {cause}")


def open_decoder(
    path: str | Path, stack: ExitStack, on_damage: OnDamage | None, track_index: int | None = None
) -> Decoder:
    """Return the decoder of `path`, which `stack` closes."""
    file, reporter, hints = stack.enter_context(open_input_file(path)), DamageReporter(path, on_damage), MediaHints()
    if not track_index and file.read(4) in SIGNATURES:
        file.seek(0)
        if not isinstance(result := open_sndfile(file, reporter, stack), MediaHints):
            return result
        hints = result
    # A late import, because PyAV takes longer to load than a short WAV file takes to enhance.
    from dse_sb.audio.media_decoder import MediaDecoder

    return MediaDecoder(Path(path), track_index, hints, reporter, stack)


@contextmanager
def open_reader(
    path: str | Path, *, track_index: int | None = None, on_damage: OnDamage | None = None
) -> Iterator[AudioSource]:
    """Yield the format of `path` and an iterator over its blocks, `[time, channels]` with a full scale of 1.

    `track_index` counts the file's audio streams from 0. None selects the default one.
    """
    with ExitStack() as stack:
        yield open_decoder(path, stack, on_damage, track_index).open_blocks()


def read_audio(
    path: str | Path, start: int = 0, stop: int | None = None, *, on_damage: OnDamage | None = None
) -> tuple[np.ndarray, int]:
    """Return frames `start` to `stop` of `path` as float32 `[time, channels]`, and the file's sample rate.

    The result is shorter if the file ends before `stop`.
    """
    if start < 0 or (stop is not None and stop < 0):
        raise AudioError(f"{path}: start ({start}) and stop ({stop}) must not be negative")
    with ExitStack() as stack:
        return open_decoder(path, stack, on_damage).read_span(start, stop)


def read_audio_end(
    path: str | Path, frame_count: int, *, on_damage: OnDamage | None = None
) -> tuple[AudioInfo, np.ndarray]:
    """Return what `read_audio_info` returns, and the last `frame_count` frames of `path`, at most 128."""
    with ExitStack() as stack:
        frames, sample_rate, total_count = open_decoder(path, stack, on_damage).read_end(frame_count)
        return AudioInfo(sample_rate, frames.shape[1], total_count), frames


def read_audio_info(path: str | Path, *, on_damage: OnDamage | None = None) -> AudioInfo:
    """Return the exact dimensions of `path`. This decodes the last frame of PCM or FLAC, and all of any other codec."""
    return read_audio_end(path, 1, on_damage=on_damage)[0]


def read_first_channel(path: str | Path, sample_rate: int) -> np.ndarray:
    """Return the first channel of `path` as float32 `[time]`, converted to `sample_rate` Hz."""
    frames, file_rate = read_audio(path)
    return resample_audio(np.ascontiguousarray(frames[:, 0]), file_rate, sample_rate)
