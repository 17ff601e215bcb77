"""Writing audio in any supported format, with all that the format can hold of the input."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np

from dse_sb.audio.damage import OnDamage
from dse_sb.audio.formats import (
    MEDIA_FORMATS,
    MULTITRACK_SUFFIXES,
    SNDFILE_FORMATS,
    WAV_SUFFIXES,
    WRITABLE_SUFFIXES,
    AudioFormat,
    AudioSource,
)
from dse_sb.audio.input_file import InputFile
from dse_sb.audio.omissions import find_omissions
from dse_sb.audio.output import Output
from dse_sb.audio.sndfile_writer import write_sndfile
from dse_sb.audio.tagging import write_metadata
from dse_sb.audio.wav_writer import write_raw, write_wav
from dse_sb.errors import AudioError
from dse_sb.files import can_rewrite_header, name_write_errors, write_atomically

# In place of a path: standard input or standard output.
STANDARD_STREAM = Path("-")


def check_output_format(path: Path, track_count: int = 1) -> None:
    """Raise `AudioError` unless the suffix of `path` names a format that holds `track_count` audio tracks."""
    if path != STANDARD_STREAM and path.suffix.lower() not in WRITABLE_SUFFIXES:
        raise AudioError(f"{path}: the output's suffix must be one of {', '.join(sorted(WRITABLE_SUFFIXES))}")
    if track_count > 1 and path.suffix.lower() not in MULTITRACK_SUFFIXES:
        raise AudioError(f"{path}: this format holds one audio track, not {track_count}: use .mka")


def write_file(path: Path, output: Output, tracks: Sequence[AudioSource]) -> None:
    """Write `tracks` and the input's metadata to `path`, through the library that suits the format."""
    if output.suffix in WAV_SUFFIXES:
        with path.open("wb", buffering=0) as file:
            return write_wav(file, output, tracks[0], is_seekable=True)
    media_codecs = MEDIA_FORMATS[output.suffix][1] if output.suffix in MEDIA_FORMATS else ()
    if output.suffix in SNDFILE_FORMATS and not (
        # Opus and FLAC stay in Ogg. Any other codec becomes Vorbis.
        tracks[0][0].container == "OGG" and output.input_file.get_stream(tracks[0][0]).codec_name in media_codecs
    ):
        write_sndfile(path, output, tracks[0])
    else:
        from dse_sb.audio.media_writer import write_media

        write_media(path, output, tracks)
    return write_metadata(path, output)


def write_standard_output(output: Output, track: AudioSource, raw_subtype: str | None) -> None:
    """Write `track` to standard output as it arrives, as WAV or as samples of `raw_subtype`."""
    # A separate object, so that no unwritten data is left in sys.stdout after the consumer has closed the pipe.
    with open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as file:
        if raw_subtype:
            write_raw(file, output, track, raw_subtype)
        else:
            write_wav(file, output, track, is_seekable=can_rewrite_header(file.fileno()))


def write_tracks(
    path: Path,
    tracks: Sequence[AudioSource],
    sample_rate: int | None = None,
    *,
    is_live: bool = False,
    raw_subtype: str | None = None,
    on_damage: OnDamage | None = None,
) -> list[str]:
    """Write `tracks`, which all come from one input, and return a message for each difference from that input.

    Args:
        path: The output, whose suffix selects the format, or `STANDARD_STREAM`.
        tracks: The format and the blocks of each track to encode. The input's other streams are copied.
        sample_rate: The output's rate in Hz. By default it is the input's, or the next one that the codec has.
        is_live: Whether to write in place, so that an error leaves what has arrived, instead of atomically.
        raw_subtype: The sample format of a standard output without a header.
        on_damage: Receives a message for each copied stream that is damaged.
    """
    check_output_format(path, len(tracks))
    formats = [audio_format for audio_format, _ in tracks]
    with ExitStack() as stack:
        input_file = InputFile(formats[0], stack)
        output = Output(path, input_file, sample_rate, is_live, on_damage)
        if path == STANDARD_STREAM:
            write_standard_output(output, tracks[0], raw_subtype)
            omissions = find_omissions(None, output, formats)
        elif is_live:
            # An existing file is replaced only once audio has arrived, and the format has proved to hold it.
            blocks = filter(len, tracks[0][1])
            first_block = next(blocks)
            with write_atomically(path) as temporary_path:
                first_sample = formats[0], iter([first_block[:1]])
                write_file(temporary_path, Output(path, input_file, sample_rate), [first_sample])
            with name_write_errors(path):
                write_file(path, output, [(formats[0], chain([first_block], blocks))])
            omissions = find_omissions(path, output, formats)
        else:
            with write_atomically(path) as temporary_path:
                write_file(temporary_path, output, tracks)
                omissions = find_omissions(temporary_path, output, formats)
    messages = output.warnings + [f"this format does not take the input's {', '.join(omissions)}"] * bool(omissions)
    return [
        f"{'standard output' if path == STANDARD_STREAM else path}: {message}" for message in dict.fromkeys(messages)
    ]


def write_audio(path: str | Path, waveform: np.ndarray, sample_rate: int, subtype: str | None = None) -> None:
    """Write `waveform`, `[time]` or `[time, channels]`, atomically in the format that the suffix of `path` names.

    `subtype` is libsndfile's name of the sample format of a lossless file, by default "PCM_16".
    """
    frames = waveform[:, None] if waveform.ndim == 1 else waveform
    if frames.dtype.kind == "i":
        frames = frames / -float(np.iinfo(frames.dtype).min)
    audio_format = AudioFormat(sample_rate, frames.shape[1], subtype or "PCM_16", len(frames))
    write_tracks(Path(path), [(audio_format, iter([frames]))], sample_rate)
