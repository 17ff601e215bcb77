"""Block-wise reading and writing of any supported file, through the library that suits it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from dse_sb.audio.formats import MEDIA_CODECS, SNDFILE_CONTAINERS, WRITABLE_SUFFIXES, AudioFormat, AudioSource
from dse_sb.audio.resampling import resample_blocks
from dse_sb.audio.sndfile import open_sndfile_reader, open_sndfile_writer
from dse_sb.audio.wav_pipe import open_wav_writer, read_wav_stream
from dse_sb.errors import AudioError
from dse_sb.files import write_atomically

# In place of a path: a WAV stream on standard input or standard output.
STANDARD_STREAM = Path("-")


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
def open_reader(path: Path) -> Iterator[AudioSource]:
    """Yield the format of `path` and an iterator over its blocks, `[time, channels]` with a full scale of 1."""
    if path == STANDARD_STREAM:
        yield read_wav_stream(sys.stdin.buffer, "standard input")
        return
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
        if reader is None or reader[0].container == "MP3":
            from dse_sb.audio.media_reader import open_media_reader

            reader = stack.enter_context(open_media_reader(path))
        yield reader


def write_blocks(
    path: Path, blocks: Iterable[np.ndarray], audio_format: AudioFormat, sample_rate: int | None = None
) -> None:
    """Write `blocks`, which have `audio_format`, atomically to `path`, keeping all that its suffix allows.

    The output has `sample_rate` if one is given, and otherwise the input's or the next higher one that its codec has.
    """
    suffix, source_rate = path.suffix.lower(), audio_format.sample_rate
    if path != STANDARD_STREAM and suffix not in WRITABLE_SUFFIXES:
        raise AudioError(f"{path}: the output's suffix must be one of {', '.join(sorted(WRITABLE_SUFFIXES))}")
    target_rate, frame_count = sample_rate or source_rate, audio_format.frame_count
    output_format = replace(
        audio_format,
        sample_rate=target_rate,
        frame_count=frame_count and int(frame_count * target_rate / source_rate + 0.5),
    )
    with ExitStack() as stack:
        if path == STANDARD_STREAM:
            # A separate object, so that no unwritten data is left in sys.stdout after the consumer has closed the pipe.
            output = stack.enter_context(open(sys.stdout.fileno(), "wb", closefd=False))
            write_block = stack.enter_context(open_wav_writer(output, output_format))
        elif suffix in MEDIA_CODECS:
            from dse_sb.audio.media_writer import open_media_writer

            temporary_path = stack.enter_context(write_atomically(path))
            write_block, target_rate = stack.enter_context(open_media_writer(temporary_path, path, output_format))
            if sample_rate not in (None, target_rate):
                raise AudioError(f"{path}: its codec has no sample rate of {sample_rate} Hz; it has {target_rate} Hz")
        else:
            temporary_path = stack.enter_context(write_atomically(path))
            write_block = stack.enter_context(open_sndfile_writer(temporary_path, path, output_format))
        for block in resample_blocks(blocks, source_rate, target_rate, audio_format.channel_count):
            if len(block):
                write_block(block)
