"""Whole-array audio input and output."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from dse_sb.errors import AudioError

AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"}


@dataclass(frozen=True)
class AudioInfo:
    """What a file's header states. `frame_count` is the number of samples per channel."""

    sample_rate: int
    channel_count: int
    frame_count: int


def find_audio_files(directory: Path) -> list[Path]:
    """Return the audio files under `directory`, sorted, following symbolic links and skipping hidden entries."""
    paths = directory.rglob("[!.]*", recurse_symlinks=True)
    return sorted(path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)


def read_audio_info(path: str | Path) -> AudioInfo:
    """Read the header of `path`."""
    try:
        with soundfile.SoundFile(path) as file:
            return AudioInfo(file.samplerate, file.channels, file.frames)
    except soundfile.LibsndfileError as error:
        raise AudioError(f"{path}: {error.error_string}") from error


def read_audio(path: str | Path, start: int = 0, stop: int | None = None) -> tuple[np.ndarray, int]:
    """Return frames `start` to `stop` of `path` as float32 `[time, channels]`, and the file's sample rate."""
    try:
        return soundfile.read(path, start=start, stop=stop, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise AudioError(f"{path}: {error.error_string}") from error


def resample_audio(waveform: np.ndarray, source_rate: int, target_rate: int) -> np.ndarray:
    """Convert `waveform`, `[time]` or `[time, channels]`, from `source_rate` to `target_rate`."""
    return waveform if source_rate == target_rate else soxr.resample(waveform, source_rate, target_rate)


def write_audio(path: str | Path, waveform: np.ndarray, sample_rate: int, subtype: str | None = None) -> None:
    """Write `waveform`, `[time]` or `[time, channels]`, in the format that the suffix of `path` names."""
    soundfile.write(path, waveform, sample_rate, subtype)
