"""Reading and writing whole arrays."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dse_sb.audio.blocks import check_input_file, open_reader
from dse_sb.audio.formats import SNDFILE_CONTAINERS, AudioFormat
from dse_sb.audio.resampling import resample_audio
from dse_sb.audio.sndfile import UNKNOWN_FRAME_COUNT, SequentialFile, convert_errors, open_sndfile_writer
from dse_sb.errors import AudioError
from dse_sb.files import write_atomically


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


def read_audio_info(path: str | Path) -> AudioInfo:
    """Read the header of `path`. A format whose header has no exact length, such as M4A, is decoded."""
    if (file := open_seekable_file(path)) is not None:
        with file:
            return AudioInfo(file.samplerate, file.channels, file.frames)
    with open_reader(Path(path)) as (audio_format, blocks):
        return AudioInfo(audio_format.sample_rate, audio_format.channel_count, sum(map(len, blocks)))


def read_audio(path: str | Path, start: int = 0, stop: int | None = None) -> tuple[np.ndarray, int]:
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


def write_audio(path: str | Path, waveform: np.ndarray, sample_rate: int, subtype: str | None = None) -> None:
    """Write `waveform`, `[time]` or `[time, channels]`, atomically in the format that the suffix of `path` names.

    `subtype` is libsndfile's name of the sample format: by default "PCM_16", or the suffix's lossy codec.
    """
    path = Path(path)
    if path.suffix.lower() not in SNDFILE_CONTAINERS:
        raise AudioError(f"{path}: the suffix must be one of {', '.join(SNDFILE_CONTAINERS)}")
    frames = waveform[:, None] if waveform.ndim == 1 else waveform
    if frames.dtype.kind == "i":
        frames = frames / -float(np.iinfo(frames.dtype).min)
    audio_format = AudioFormat(sample_rate, frames.shape[1], subtype or "PCM_16", len(frames) or 1)
    with write_atomically(path) as temporary_path, open_sndfile_writer(temporary_path, path, audio_format) as write:
        write(frames)
