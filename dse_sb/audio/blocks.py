"""Block-wise reading and writing of any supported file, through the library that suits it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from dse_sb.audio import reading
from dse_sb.audio.formats import MEDIA_CODECS, SNDFILE_CONTAINERS, WRITABLE_SUFFIXES, AudioFormat, AudioSource
from dse_sb.audio.resampling import resample_blocks
from dse_sb.audio.sndfile import open_sndfile_writer
from dse_sb.audio.wav_pipe import open_wav_writer, read_wav_stream
from dse_sb.errors import AudioError
from dse_sb.files import write_atomically

# In place of a path: a WAV stream on standard input or standard output.
STANDARD_STREAM = Path("-")


@contextmanager
def open_reader(path: Path) -> Iterator[AudioSource]:
    """Yield the format of `path` and an iterator over its blocks, `[time, channels]` with a full scale of 1."""
    if path == STANDARD_STREAM:
        yield read_wav_stream(sys.stdin.buffer, "standard input")
        return
    with reading.open_reader(path) as source:
        yield source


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
