"""Reading audio files."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dse_sb.audio.formats import SNDFILE_CONTAINERS, AudioSource
from dse_sb.audio.resampling import resample_audio
from dse_sb.audio.sndfile_reader import UNKNOWN_FRAME_COUNT, SequentialFile, convert_errors, open_sndfile_reader
from dse_sb.errors import AudioError

OnDamage = Callable[[str], None]


class DamagedAudioError(AudioError):
    """A file is truncated or has a hole."""


@dataclass(frozen=True)
class AudioInfo:
    """What a file's header states. `frame_count` is the number of samples per channel."""

    sample_rate: int
    channel_count: int
    frame_count: int


def open_seekable_file(path: str | Path) -> SequentialFile | None:
    """Open `path` with libsndfile, or return None if its format or a missing length allows only sequential decoding."""
    if Path(path).suffix.lower() not in SNDFILE_CONTAINERS:
        return None
    try:
        with convert_errors(path, "read"):
            file = SequentialFile(path)
    except AudioError:
        check_input_file(Path(path))
        raise
    return file.close() if file.frames == UNKNOWN_FRAME_COUNT else file


def read_audio_info(path: str | Path, *, on_damage: OnDamage | None = None) -> AudioInfo:
    """Read the header of `path`. A format whose header has no exact length, such as M4A, is decoded."""
    if (file := open_seekable_file(path)) is not None:
        with file:
            return AudioInfo(file.samplerate, file.channels, file.frames)
    with open_reader(Path(path)) as (audio_format, blocks):
        return AudioInfo(audio_format.sample_rate, audio_format.channel_count, sum(map(len, blocks)))


def read_audio(
    path: str | Path, start: int = 0, stop: int | None = None, *, on_damage: OnDamage | None = None
) -> tuple[np.ndarray, int]:
    """Return frames `start` to `stop` of `path` as float32 `[time, channels]`, and the file's sample rate.

    The result is shorter if the file ends before `stop`.
    """
    if (file := open_seekable_file(path)) is not None:
        with file, convert_errors(path, "decode"):
            indices = range(file.frames)[start:stop]
            if indices and indices.start:
                file.seek(indices.start)
            return file.read_frames(len(indices)), file.samplerate
    from dse_sb.audio.media_reader import open_media_reader

    check_input_file(Path(path))
    with open_media_reader(Path(path), start) as (audio_format, blocks):
        parts = [np.zeros((0, audio_format.channel_count))]
        remaining_frames = sys.maxsize if stop is None else stop - start
        while remaining_frames > 0 and (block := next(blocks, None)) is not None:
            parts.append(block[:remaining_frames])
            remaining_frames -= len(block)
        return np.concatenate(parts, dtype=np.float32), audio_format.sample_rate


def read_first_channel(path: str | Path, sample_rate: int) -> np.ndarray:
    """Return the first channel of `path` as float32 `[time]`, converted to `sample_rate` Hz."""
    frames, file_rate = read_audio(path)
    return resample_audio(np.ascontiguousarray(frames[:, 0]), file_rate, sample_rate)


def check_input_file(path: Path) -> None:
    """Raise `AudioError` unless `path` is a readable regular file with content."""
    if not path.is_file():
        raise AudioError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    try:
        with path.open("rb") as file:
            is_empty = not file.read(1)
    except OSError as error:
        raise AudioError(f"{path}: {error.strerror}") from error
    if is_empty:
        raise AudioError(f"{path}: the file is empty (0 bytes)")


@contextmanager
def open_reader(
    path: Path, *, track_index: int | None = None, on_damage: OnDamage | None = None
) -> Iterator[AudioSource]:
    """Yield the format of `path` and an iterator over its blocks, `[time, channels]` with a full scale of 1."""
    check_input_file(path)
    with ExitStack() as stack:
        reader = None
        # libsndfile estimates the length of an MP3 file without a Xing header, and stops decoding there.
        if path.suffix.lower() in SNDFILE_CONTAINERS.keys() - {".mp3"}:
            try:
                reader = stack.enter_context(open_sndfile_reader(path))
            except AudioError:
                # FFmpeg has more codecs, and reads the WebM and M4A data that recorders often save as ".wav".
                reader = None
        if reader is None or track_index or reader[0].container == "MP3":
            from dse_sb.audio.media_reader import open_media_reader

            reader = stack.enter_context(open_media_reader(path, 0, track_index))
        yield reader
