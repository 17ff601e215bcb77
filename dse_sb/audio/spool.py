"""Temporary storage for audio that is read more than once, on disk so that memory stays constant."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

BLOCK_FRAMES = 2**15


class Spool:
    """Float32 frames of `channel_count` channels in `file`."""

    def __init__(self, file: IO[bytes], channel_count: int) -> None:
        self.file, self.channel_count = file, channel_count

    def record_blocks(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield `blocks`, and store each."""
        for block in blocks:
            yield block
            self.file.write(block.astype(np.float32, copy=False).tobytes())

    def read_blocks(self) -> Iterator[np.ndarray]:
        """Yield the stored frames from the start."""
        self.file.seek(0)
        while data := self.file.read(BLOCK_FRAMES * self.channel_count * np.float32().itemsize):
            yield np.frombuffer(data, np.float32).reshape(-1, self.channel_count)


@contextmanager
def open_spool(directory: Path | None, channel_count: int) -> Iterator[Spool]:
    """Yield a spool in an anonymous file in `directory`, or in the system's temporary directory."""
    with tempfile.TemporaryFile(dir=directory) as file:
        yield Spool(file, channel_count)
