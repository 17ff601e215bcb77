"""Enhancement of one file or pipe, in constant memory."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from threading import Event

import numpy as np

from dse_sb.audio.blocks import STANDARD_STREAM, open_reader, write_blocks
from dse_sb.errors import AudioError, ModelError
from dse_sb.inference.samples import check_channel_count, check_sample_rate, convert_to_float

# `Enhancer.enhance_blocks`: (blocks, sample_rate, channel_count, thread_count) -> enhanced blocks.
EnhanceBlocks = Callable[[Iterable[np.ndarray], int, int, int], Iterator[np.ndarray]]


def check_output_path(input_path: Path, output_path: Path, overwrite: bool) -> None:
    """Raise `AudioError` if writing `output_path` would replace the input, or another file without `overwrite`."""
    if output_path == STANDARD_STREAM or not output_path.exists():
        return
    if output_path.is_dir():
        raise AudioError(f"{output_path} is a directory: the output of a file must be a file")
    input_status = os.fstat(sys.stdin.fileno()) if input_path == STANDARD_STREAM else input_path.stat()
    if os.path.samestat(input_status, output_path.stat()):
        raise AudioError(f"{output_path} is the input, which is never overwritten: choose another output")
    if not overwrite:
        raise AudioError(f"{output_path} exists: pass --overwrite (overwrite=True) or --skip-existing")


def enhance_file(
    enhance_blocks: EnhanceBlocks,
    input_path: Path,
    output_path: Path,
    sample_rate: int | None,
    overwrite: bool,
    thread_count: int = 1,
    cancellation: Event | None = None,
) -> None:
    """Implement `Enhancer.enhance_file`. Setting `cancellation` raises `InterruptedError` and leaves no output."""
    is_live = input_path == STANDARD_STREAM
    name = "standard input" if is_live else input_path
    sample_rate = None if sample_rate is None else check_sample_rate(sample_rate)

    def check_input(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        frame_count = 0
        for block in blocks:
            if cancellation is not None and cancellation.is_set():
                raise InterruptedError(f"{name}: cancelled")
            try:
                convert_to_float(block, frame_count)
            except AudioError as error:
                raise AudioError(f"{name}: {error}") from error
            frame_count += len(block)
            yield block
        if not frame_count:
            raise AudioError(f"{name}: the audio is empty (0 samples)")

    def check_output(block: np.ndarray) -> np.ndarray:
        if not np.isfinite(block).all():
            raise ModelError(f"{name}: the model's output holds NaN or infinity")
        return block

    with open_reader(input_path) as (audio_format, blocks):
        check_output_path(input_path, output_path, overwrite)
        try:
            check_sample_rate(audio_format.sample_rate)
            check_channel_count(audio_format.channel_count)
        except AudioError as error:
            raise AudioError(f"{name}: {error}") from error
        # Concurrent channels return a block only when later ones have arrived, which a listener would hear as delay.
        arguments = (audio_format.sample_rate, audio_format.channel_count, 1 if is_live else thread_count)
        enhanced = enhance_blocks(check_input(blocks), *arguments)
        write_blocks(output_path, map(check_output, enhanced), audio_format, sample_rate)
