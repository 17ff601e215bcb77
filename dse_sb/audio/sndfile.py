"""Block-wise writing through libsndfile."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from dse_sb.audio.formats import (
    BIT_DEPTHS,
    FLOAT_SUBTYPES,
    SNDFILE_CONTAINERS,
    AudioFormat,
    WriteBlock,
    quantize_samples,
)
from dse_sb.errors import AudioError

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


def choose_subtype(suffix: str, audio_format: AudioFormat) -> str:
    """Return the input's sample format if a file with `suffix` can hold it, and otherwise the nearest one."""
    container, subtype = SNDFILE_CONTAINERS[suffix], audio_format.subtype
    if container in LOSSY_SUBTYPES:
        subtype = "OPUS" if suffix == ".opus" else subtype
        return subtype if subtype in LOSSY_SUBTYPES[container] else LOSSY_SUBTYPES[container][0]
    candidates = [
        *([] if subtype.startswith("MPEG") else [subtype]),
        *{8: ["PCM_U8", "PCM_S8"], 20: ["PCM_24"], 24: ["PCM_24"], 32: ["PCM_32", "PCM_24"]}.get(
            audio_format.bit_depth, []
        ),
    ]
    return next((name for name in candidates if soundfile.check_format(container, name)), "PCM_16")


@contextmanager
def open_sndfile_writer(path: Path, name: str | Path, audio_format: AudioFormat) -> Iterator[WriteBlock]:
    """Yield a function that appends a block to `path`. Error messages refer to the file as `name`."""
    suffix = path.suffix.lower()
    container, subtype = SNDFILE_CONTAINERS[suffix], choose_subtype(suffix, audio_format)
    bit_depth = {"FLOAT": 32, "DOUBLE": 64}.get(subtype) or BIT_DEPTHS.get(subtype, 16)
    is_float = subtype in FLOAT_SUBTYPES or container in LOSSY_SUBTYPES
    max_frame_count = MAX_CHUNK_BYTES * 8 // (bit_depth * audio_format.channel_count)
    expected_frame_count = (audio_format.frame_count or np.inf) * (1 if audio_format.is_frame_count_exact else 2)
    if container == "WAV" and audio_format.container in ("WAVEX", "RF64"):
        container = audio_format.container
    may_overflow = container in ("WAV", "WAVEX") and expected_frame_count > max_frame_count
    if may_overflow := may_overflow and soundfile.check_format("RF64", subtype):
        container = "RF64"

    def write_block(block: np.ndarray) -> None:
        if container in ("WAV", "WAVEX", "AIFF") and file.frames + len(block) > max_frame_count:
            raise AudioError(f"{name}: {container} with {subtype} samples holds at most 4 GiB: use .flac or .w64")
        block = block[:, order] if (order := file.channel_order) else block
        for start in range(0, len(block), WRITE_FRAMES):
            frames = block[start : start + WRITE_FRAMES]
            try:
                file.write(frames if is_float else quantize_samples(frames, bit_depth))
            except AssertionError as error:
                # This is how soundfile reports a short write.
                raise AudioError(f"{name}: cannot write audio: the disk is full or the file is too large") from error

    description = f"write {audio_format.channel_count} channels at {audio_format.sample_rate} Hz as {subtype}"
    with (
        convert_errors(name, description),
        SequentialFile(
            path, "w", audio_format.sample_rate, audio_format.channel_count, subtype, None, container
        ) as file,
    ):
        if may_overflow:
            # The header is that of a plain WAV file unless the data does exceed 4 GiB. soundfile has no method for it.
            soundfile._snd.sf_command(file._file, SFC_RF64_AUTO_DOWNGRADE, soundfile._ffi.NULL, 1)
        if container not in ("W64", "AU", "NIST"):
            for tag_name in filter(audio_format.tags.get, TAG_NAMES):
                setattr(file, tag_name, audio_format.tags[tag_name])
        yield write_block
