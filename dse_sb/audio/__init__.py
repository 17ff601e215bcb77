"""The only code that reads, writes or resamples audio."""

from dse_sb.audio.basic import AudioInfo, find_audio_files, read_audio, read_audio_info, resample_audio, write_audio

__all__ = ["AudioInfo", "find_audio_files", "read_audio", "read_audio_info", "resample_audio", "write_audio"]
