"""Single-channel waveforms of any length in bounded memory: short ones are arrays, and long ones are scratch files."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dse_sb.audio.resampling import resample_blocks

# Audio with more samples in all channels goes to scratch files.
MAX_RESIDENT_SAMPLES = 1 << 22
BLOCK_SAMPLES, FRAMES_PER_CHUNK = 1 << 18, 256
SCRATCH_PREFIX = ".dse-sb-scratch-"


class Waveform(Protocol):
    """One channel, `[time]`. A NumPy array is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class StoredWaveform:
    """The `sample_count` samples from `offset` of a raw float32 file, which counts as zero outside its bounds."""

    path: Path
    sample_count: int
    offset: int = 0

    def __len__(self) -> int:
        return self.sample_count

    def __getitem__(self, span: slice, /) -> np.ndarray:
        indices = range(self.offset, self.offset + self.sample_count)[span]
        samples, first = np.zeros(len(indices), np.float32), max(indices.start, 0)
        with self.path.open("rb") as file:
            file.seek(first * samples.itemsize)
            file.readinto(samples[first - indices.start :].data)
        return samples


class WaveformStore:
    """Creates waveforms. Their scratch files are below `parent` (default: the system's) until the context exits."""

    def __init__(self, parent: Path | None = None) -> None:
        self.parent, self.file_numbers = parent, count()
        self.directory: tempfile.TemporaryDirectory[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self.directory:
            self.directory.cleanup()

    def collect_channels(self, blocks: Iterable[np.ndarray], channel_count: int) -> list[Waveform]:
        """Return the channels of the consecutive `blocks`, `[time, channel_count]`."""
        blocks, resident_blocks, sample_count = iter(blocks), [np.zeros((0, channel_count), np.float32)], 0
        for block in blocks:
            resident_blocks.append(block)
            if (sample_count := sample_count + block.size) > MAX_RESIDENT_SAMPLES:
                return self.write_channels(chain(resident_blocks, blocks), channel_count)
        return list(np.ascontiguousarray(np.concatenate(resident_blocks, dtype=np.float32).T))

    def write_channels(self, blocks: Iterable[np.ndarray], channel_count: int) -> list[Waveform]:
        """Write each channel of `blocks` to a scratch file."""
        self.directory = self.directory or tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=self.parent)
        paths, sample_count = [Path(self.directory.name, str(next(self.file_numbers))) for _ in range(channel_count)], 0
        for block in blocks:
            sample_count += len(block)
            for path, samples in zip(paths, block.T, strict=True):
                with path.open("ab") as file:
                    file.write(np.ascontiguousarray(samples, np.float32).data)
        return [StoredWaveform(path, sample_count) for path in paths]

    def resample_waveform(self, waveform: Waveform, source_rate: int, target_rate: int) -> Waveform:
        """Convert `waveform` from `source_rate` to `target_rate`."""
        if source_rate == target_rate:
            return waveform
        return self.collect_channels(resample_blocks(iterate_blocks([waveform]), source_rate, target_rate, 1), 1)[0]

    def mix_channels(self, channels: list[Waveform]) -> Waveform:
        """Return the mean of `channels`."""
        if len(channels) == 1:
            return channels[0]
        return self.collect_channels((block.mean(axis=1, keepdims=True) for block in iterate_blocks(channels)), 1)[0]


def remove_scratch_directories(parent: Path) -> None:
    """Remove the directories of all stores below `parent`."""
    for directory in parent.glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(directory, ignore_errors=True)


def read_span(waveform: Waveform, start: int, stop: int) -> np.ndarray:
    """Return the samples from `start` to `stop`, with zeros where these lie outside `waveform`."""
    samples = waveform[max(start, 0) : max(stop, 0)]
    if len(samples) == stop - start:
        return samples
    padded = np.zeros(stop - start, samples.dtype)
    padded[max(-start, 0) :][: len(samples)] = samples
    return padded


def crop_waveform(waveform: Waveform, start: int, sample_count: int) -> Waveform:
    """Return what `read_span` returns, without reading a scratch file."""
    if isinstance(waveform, StoredWaveform):
        return replace(waveform, offset=waveform.offset + start, sample_count=sample_count)
    return read_span(waveform, start, start + sample_count)


def iterate_chunks(waveform: Waveform) -> Iterator[np.ndarray]:
    """Yield consecutive parts `[time]` of `waveform`."""
    return (waveform[start : start + BLOCK_SAMPLES] for start in range(0, len(waveform), BLOCK_SAMPLES))


def iterate_blocks(channels: list[Waveform]) -> Iterator[np.ndarray]:
    """Yield consecutive blocks `[time, channels]` of `channels`."""
    return map(np.column_stack, zip(*map(iterate_chunks, channels), strict=True))


def iterate_frames(
    waveform: Waveform, frame_samples: int, hop_samples: int, frame_count: int, start: int = 0
) -> Iterator[np.ndarray]:
    """Yield `frame_count` frames from sample `start`, in chunks `[frames, frame_samples]` that fit the CPU cache."""
    for first in range(0, frame_count, FRAMES_PER_CHUNK):
        last = min(first + FRAMES_PER_CHUNK, frame_count) - 1
        samples = read_span(waveform, start + first * hop_samples, start + last * hop_samples + frame_samples)
        yield sliding_window_view(samples, frame_samples)[::hop_samples]


def compute_frame_energy(waveform: Waveform, frame_samples: int) -> np.ndarray:
    """Return the sum of squares of each complete frame of `waveform`. The frames do not overlap."""
    chunks = iterate_frames(waveform, frame_samples, frame_samples, len(waveform) // frame_samples)
    return np.concatenate([np.zeros(0), *(np.einsum("ft,ft->f", frames, frames, dtype=float) for frames in chunks)])


def compute_power_spectra(windowed_frames: np.ndarray, fft_size: int | None = None) -> np.ndarray:
    """Return the power `[frames, bins]` of frames that have the window that their metric prescribes."""
    spectra = np.fft.rfft(windowed_frames, fft_size)
    return spectra.real**2 + spectra.imag**2


def iterate_stft_power(waveform: Waveform, fft_size: int, hop_samples: int) -> Iterator[np.ndarray]:
    """Yield chunks `[frames, bins]` of the power of centered frames with a periodic Hann window, as librosa's."""
    chunks = iterate_frames(waveform, fft_size, hop_samples, len(waveform) // hop_samples + 1, -(fft_size // 2))
    window = np.hanning(fft_size + 1)[:-1]
    return (compute_power_spectra(frames * window) for frames in chunks)


def split_at_pauses(energy: np.ndarray, max_frame_count: int, pause_frame_count: int) -> list[int]:
    """Return the frame indices, 0 and the end included, that cut `energy` at its quietest `pause_frame_count` frames.

    No segment exceeds `max_frame_count`, and after a cut none has less than a third of it.
    """
    boundaries = [0]
    while len(energy) - boundaries[-1] > max_frame_count:
        first = boundaries[-1] + max_frame_count // 3
        last = min(boundaries[-1] + max_frame_count, len(energy) - max_frame_count // 3)
        margin = pause_frame_count // 2
        sums = np.convolve(energy[first - margin : last + margin - 1], np.ones(2 * margin), "valid")
        boundaries.append(first + int(sums.argmin()))
    return [*boundaries, len(energy)]
