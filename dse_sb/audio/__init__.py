"""The only code that reads, writes or resamples audio."""

from dse_sb.audio.discovery import find_audio_files, find_audio_names
from dse_sb.audio.reading import (
    AudioInfo,
    DamagedAudioError,
    open_reader,
    read_audio,
    read_audio_info,
    read_first_channel,
)
from dse_sb.audio.resampling import resample_audio
from dse_sb.audio.writing import write_audio

__all__ = [
    "AudioInfo",
    "DamagedAudioError",
    "find_audio_files",
    "find_audio_names",
    "open_reader",
    "read_audio",
    "read_audio_info",
    "read_first_channel",
    "resample_audio",
    "write_audio",
]
