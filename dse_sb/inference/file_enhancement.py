"""Enhancement of one file or pipe, in constant memory."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from threading import Event

import numpy as np

from dse_sb.audio.damage import DamagedAudioError, OnDamage
from dse_sb.audio.formats import LOSSY_SUFFIXES, AudioFormat, AudioSource
from dse_sb.audio.input_file import InputFile
from dse_sb.audio.reading import open_reader
from dse_sb.audio.resampling import resample_blocks
from dse_sb.audio.spool import open_spool
from dse_sb.audio.wav_pipe import read_raw_stream, read_wav_stream
from dse_sb.audio.writing import STANDARD_STREAM, check_output_format, write_tracks
from dse_sb.errors import AudioError, ModelError, SettingError
from dse_sb.inference.samples import MAX_AMPLITUDE, check_channel_count, check_sample_rate, convert_to_float

logger = logging.getLogger(__name__)

# `Enhancer.enhance_blocks`: (blocks, sample_rate, channel_count, thread_count) -> enhanced blocks.
EnhanceBlocks = Callable[[Iterable[np.ndarray], int, int, int], Iterator[np.ndarray]]
MIN_LOUDNESS_LUFS, MAX_LOUDNESS_LUFS = -60, -5


@dataclass
class FileOptions:
    """The arguments of `Enhancer.enhance_file`, and the format of a pipe without a header.

    Attributes:
        raw_input: The format of standard input, if that is raw PCM.
        raw_output_subtype: The sample format of standard output, if that is raw PCM.
    """

    sample_rate: int | None = None
    overwrite: bool = False
    loudness_lufs: float | None = None
    audio_tracks: Sequence[int] | None = None
    raw_input: AudioFormat | None = None
    raw_output_subtype: str | None = None

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            self.sample_rate = check_sample_rate(self.sample_rate)
        loudness, tracks = self.loudness_lufs, self.audio_tracks
        if loudness is not None and not (
            isinstance(loudness, Real) and MIN_LOUDNESS_LUFS <= loudness <= MAX_LOUDNESS_LUFS
        ):
            raise SettingError(
                f"--loudness (loudness_lufs) must be from {MIN_LOUDNESS_LUFS} to {MAX_LOUDNESS_LUFS} LUFS, "
                f"such as -16, not {loudness!r}"
            )
        if tracks is not None:
            if not (
                isinstance(tracks, Sequence) and tracks and all(isinstance(i, Integral) and i >= 0 for i in tracks)
            ):
                raise SettingError(f"--audio-track (audio_tracks) must be a list of indices from 0, not {tracks!r}")
            self.audio_tracks = sorted(set(map(int, tracks)))


def check_output_path(input_path: Path, output_path: Path, overwrite: bool) -> None:
    """Raise `AudioError` if writing `output_path` would change the input, or another file without `overwrite`."""
    if output_path == STANDARD_STREAM:
        if input_path != STANDARD_STREAM and os.path.samestat(input_path.stat(), os.fstat(sys.stdout.fileno())):
            raise AudioError(f"standard output is the input {input_path}, which is never overwritten")
        return
    if not output_path.exists():
        return
    if not output_path.is_file():
        kind = "a directory" if output_path.is_dir() else "not a regular file"
        raise AudioError(f"{output_path} is {kind}: the output of a file must be a file, or - for a pipe")
    input_status = os.fstat(sys.stdin.fileno()) if input_path == STANDARD_STREAM else input_path.stat()
    if os.path.samestat(input_status, output_path.stat()):
        raise AudioError(f"{output_path} is the input, which is never overwritten: choose another output")
    if not overwrite:
        raise AudioError(f"{output_path} exists: pass --overwrite (overwrite=True) or --skip-existing")


def silence_invalid_samples(blocks: Iterable[np.ndarray], name: str, on_damage: OnDamage) -> Iterator[np.ndarray]:
    """Yield `blocks` with 0 for each sample that is NaN, infinite or out of range, and report the first."""
    frame_count, is_reported = 0, False
    for block in blocks:
        if not (is_valid := np.abs(block) <= MAX_AMPLITUDE).all():
            if not is_reported:
                index = tuple(np.argwhere(~is_valid)[0])
                on_damage(f"{name}: sample {frame_count + index[0]} is {block[index]}; invalid samples became silence")
            block, is_reported = np.where(is_valid, block, 0), True
        frame_count += len(block)
        yield block


def end_on_error(blocks: Iterable[np.ndarray], errors: list[BaseException]) -> Iterator[np.ndarray]:
    """Yield `blocks`. An error or interrupt after the first sample ends them, and is added to `errors`."""
    has_samples = False
    try:
        for block in blocks:
            has_samples = has_samples or len(block) > 0
            yield block
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if not has_samples:
            raise
        errors.append(error)


class FileEnhancement:
    """One call of `enhance_file`."""

    def __init__(self, input_path: Path, output_path: Path, options: FileOptions, cancellation: Event | None) -> None:
        self.input_path, self.output_path, self.options, self.cancellation = (
            input_path,
            output_path,
            options,
            cancellation,
        )
        self.is_live = input_path == STANDARD_STREAM
        # Live audio cannot be read again, so whatever ends it, the file keeps what has arrived.
        self.is_recording = self.is_live and output_path != STANDARD_STREAM
        self.name = "standard input" if self.is_live else str(input_path)
        self.damage: list[str] = []
        self.errors: list[BaseException] = []

    def open_tracks(self, stack: ExitStack) -> list[AudioSource]:
        """Open each track that is to be enhanced."""
        options, on_damage = self.options, self.damage.append
        if not self.is_live:
            indices: Sequence[int | None] = options.audio_tracks or (None,)
            return [
                stack.enter_context(open_reader(self.input_path, track_index=index, on_damage=on_damage))
                for index in indices
            ]
        if options.audio_tracks not in (None, [0]):
            raise AudioError(f"{self.name}: a pipe has only audio track 0")
        if options.raw_input:
            audio_format, blocks = read_raw_stream(sys.stdin.buffer, self.name, options.raw_input, on_damage)
        else:
            audio_format, blocks = read_wav_stream(sys.stdin.buffer, self.name, on_damage)
        blocks = silence_invalid_samples(blocks, self.name, on_damage)
        return [(audio_format, end_on_error(blocks, self.errors))]

    def check_input(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield `blocks`, and raise an error that names the input for invalid samples or none."""
        frame_count = 0
        for block in blocks:
            try:
                convert_to_float(block, frame_count)
            except AudioError as error:
                raise AudioError(f"{self.name}: {error}") from error
            frame_count += len(block)
            yield block
        if not frame_count:
            raise AudioError("; ".join([f"{self.name}: the audio is empty (0 samples)", *self.damage]))

    def check_output(self, block: np.ndarray) -> np.ndarray:
        """Return the model's output `block` if it is finite and the enhancement has not been cancelled."""
        if self.cancellation is not None and self.cancellation.is_set():
            raise InterruptedError(f"{self.name}: cancelled")
        if not np.isfinite(block).all():
            raise ModelError(f"{self.name}: the model's output holds NaN or infinity")
        return block

    def enhance_track(self, enhance_blocks: EnhanceBlocks, track: AudioSource, thread_count: int) -> AudioSource:
        """Return the lazily enhanced `track`."""
        audio_format, blocks = track
        try:
            check_sample_rate(audio_format.sample_rate)
            check_channel_count(audio_format.channel_count)
        except AudioError as error:
            raise AudioError(f"{self.name}: {error}") from error
        # Concurrent channels return a block only when later ones have arrived, which a listener would hear as delay.
        arguments = (audio_format.sample_rate, audio_format.channel_count, 1 if self.is_live else thread_count)
        blocks = map(self.check_output, enhance_blocks(self.check_input(blocks), *arguments))
        return audio_format, end_on_error(blocks, self.errors) if self.is_recording else blocks

    def normalize_track(self, track: AudioSource, loudness_lufs: float, stack: ExitStack) -> AudioSource:
        """Return `track` at the output's sample rate, which affects loudness and peaks, and at `loudness_lufs`."""
        from dse_sb.audio.loudness import normalize_loudness

        audio_format, blocks = track
        source_rate, channel_count = audio_format.sample_rate, audio_format.channel_count
        sample_rate = self.options.sample_rate or source_rate
        layout = "+".join(InputFile(audio_format, stack).get_layout(audio_format)) or f"{channel_count} channels"
        blocks = resample_blocks(blocks, source_rate, sample_rate, channel_count)
        directory, is_lossy = self.get_spool_directory(), self.output_path.suffix.lower() in LOSSY_SUFFIXES
        blocks = normalize_loudness(blocks, sample_rate, layout, loudness_lufs, self.name, directory, is_lossy)
        frame_count = audio_format.count_frames(sample_rate)
        return replace(audio_format, sample_rate=sample_rate, frame_count=frame_count, source_rate=source_rate), blocks

    def get_spool_directory(self) -> Path | None:
        """Return the output's directory, since the system's temporary one is often held in memory."""
        if self.output_path == STANDARD_STREAM:
            return None
        self.output_path.parent.mkdir(parents=True, exist_ok=True)
        return self.output_path.parent

    def write_output(self, tracks: list[AudioSource], stack: ExitStack) -> list[str]:
        """Write the enhanced `tracks`, and return the warnings."""
        path, options = self.output_path, self.options
        if self.is_recording:
            if options.loudness_lufs is None:
                return write_tracks(path, tracks, options.sample_rate, is_live=True)
            # The recording is saved at its own level first, and replaced once its loudness is known.
            audio_format, blocks = tracks[0]
            spool = stack.enter_context(open_spool(self.get_spool_directory(), audio_format.channel_count))
            write_tracks(path, [(audio_format, spool.record_blocks(blocks))], options.sample_rate, is_live=True)
            tracks = [(audio_format, spool.read_blocks())]
        if options.loudness_lufs is not None:
            tracks = [self.normalize_track(track, options.loudness_lufs, stack) for track in tracks]
        return write_tracks(
            path, tracks, options.sample_rate, raw_subtype=options.raw_output_subtype, on_damage=self.damage.append
        )


def enhance_file(
    enhance_blocks: EnhanceBlocks,
    input_path: Path,
    output_path: Path,
    options: FileOptions,
    thread_count: int = 1,
    cancellation: Event | None = None,
) -> None:
    """Implement `Enhancer.enhance_file`. Setting `cancellation` raises `InterruptedError` and leaves no output."""
    enhancement = FileEnhancement(input_path, output_path, options, cancellation)
    check_output_format(output_path, len(options.audio_tracks or [None]))
    with ExitStack() as stack:
        tracks = enhancement.open_tracks(stack)
        check_output_path(input_path, output_path, options.overwrite)
        tracks = [enhancement.enhance_track(enhance_blocks, track, thread_count) for track in tracks]
        for message in enhancement.write_output(tracks, stack):
            logger.warning("%s", message)
    output_name = "standard output" if output_path == STANDARD_STREAM else output_path
    if enhancement.errors:
        logger.warning("%s has the audio up to the error", output_name)
        raise enhancement.errors[0]
    if enhancement.damage:
        raise DamagedAudioError(
            f"{'; '.join(dict.fromkeys(enhancement.damage))}. {output_name} has all that is readable"
        )
