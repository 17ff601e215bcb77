"""Random access to the audio of manifest rows, at one sample rate and in bounded memory."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dse_sb.audio import read_audio, read_audio_info, resample_audio
from dse_sb.corpora.demand import find_channel_files
from dse_sb.data.noise import compute_power
from dse_sb.errors import AudioError

BLOCK_SECONDS = 2
CACHE_BYTES, MAX_CACHED_RECORDING_BYTES = 512 * 2**20, 32 * 2**20
SAMPLE_BYTES = 4
LOSSLESS_SUFFIXES = (".wav", ".flac", ".aif", ".aiff")
RESAMPLING_MARGIN_SECONDS = 0.05
LEVEL_PROBE_COUNT = 8
# -100 dBFS: below the quantization noise of 16-bit audio, above the residue that a lossy codec leaves in silence.
SILENCE_POWER = 1e-10


class RecordingSlice(NamedTuple):
    """Frames `start` to `stop` of the file `path`, whose own rate is `sample_rate`."""

    path: str
    start: int
    stop: int
    sample_rate: int

    def count_samples(self, sample_rate: int) -> int:
        """Return the length after conversion to `sample_rate`."""
        return (self.stop - self.start) * sample_rate // self.sample_rate


class UnreadableFileError(AudioError):
    """The file `path` is missing, truncated, silent or changed. `message` names it."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(path, message)
        self.path, self.message = path, message

    def __str__(self) -> str:
        return self.message


def list_recording_slices(manifest: pd.DataFrame, path_column: str = "wav") -> list[RecordingSlice]:
    """Return one `RecordingSlice` per row of `manifest`."""
    columns = (manifest[name].tolist() for name in (path_column, "start", "stop", "sample_rate"))
    return [RecordingSlice(str(path), *numbers) for path, *numbers in zip(*columns, strict=True)]


def downmix_channels(waveform: np.ndarray) -> np.ndarray:
    """`[time, channels]` or `[time]` -> `[time]`, by the mean."""
    if waveform.ndim == 1:
        return waveform
    channel_count = waveform.shape[1]
    # `mean` over a short last axis is ten times slower.
    return waveform[:, 0] if channel_count == 1 else np.einsum("ij->i", waveform) / np.float32(channel_count)


def is_lossless(path: str) -> bool:
    """Return whether the suffix of `path` names a format whose samples do not depend on where decoding starts."""
    return path.lower().endswith(LOSSLESS_SUFFIXES)


class AudioReader:
    """Reads any span of a recording by seeking.

    A span has the same samples whether or not it was cached. Resampling and lossy decoding depend on where they
    start, so such files are decoded in blocks on a fixed grid. The cache keeps the first `cache_bytes` that are
    decoded: under random access, no eviction policy has a higher hit rate. It is empty in a pickled copy.
    """

    def __init__(self, sample_rate: int, cache_bytes: int = CACHE_BYTES) -> None:
        self.sample_rate, self.cache_bytes = sample_rate, cache_bytes
        self.block_samples = BLOCK_SECONDS * sample_rate
        self.cache: dict[tuple[RecordingSlice, int | None, bool], np.ndarray] = {}
        self.cached_bytes = 0
        self.loud_spans: dict[RecordingSlice, tuple[int, int] | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return AudioReader, (self.sample_rate, self.cache_bytes)

    def read_span(
        self, recording: RecordingSlice, start: int = 0, stop: int | None = None, keep_channels: bool = False
    ) -> np.ndarray:
        """Return samples `start` to `stop` as a new float32 array, `[time]` or else `[time, channels]`.

        Raises:
            UnreadableFileError: The file cannot be decoded, or no longer matches `recording`.
        """
        stop = recording.count_samples(self.sample_rate) if stop is None else stop
        if stop <= start:
            raise UnreadableFileError(recording.path, f"{recording.path}: the recording is empty")
        if keep_channels or recording.sample_rate != self.sample_rate or not is_lossless(recording.path):
            return self.read_blocks(recording, start, stop, keep_channels)
        if (waveform := self.read_whole_recording(recording)) is not None:
            return waveform[start:stop].copy()
        offset = recording.start
        return downmix_channels(read_frames(recording.path, offset + start, offset + stop, self.sample_rate))

    def store_samples(self, key: tuple[RecordingSlice, int | None, bool], samples: np.ndarray) -> None:
        """Cache `samples`, which are a block or with the index None a whole recording, if they fit."""
        if self.cached_bytes + samples.nbytes <= self.cache_bytes:
            self.cache[key] = samples
            self.cached_bytes += samples.nbytes

    def read_whole_recording(self, recording: RecordingSlice) -> np.ndarray | None:
        """Return `recording` from the cache, where it is stored first. Return None if it is too large or damaged."""
        key = (recording, None, False)
        free_bytes = min(self.cache_bytes - self.cached_bytes, MAX_CACHED_RECORDING_BYTES)
        if key not in self.cache and (recording.stop - recording.start) * SAMPLE_BYTES <= free_bytes:
            with suppress(UnreadableFileError):
                self.store_samples(key, downmix_channels(read_frames(*recording)))
        return self.cache.get(key)

    def read_blocks(self, recording: RecordingSlice, start: int, stop: int, keep_channels: bool) -> np.ndarray:
        """Return samples `start` to `stop` from the blocks that hold them."""
        pieces = []
        for index in range(start // self.block_samples, (stop - 1) // self.block_samples + 1):
            key, offset = (recording, index, keep_channels), index * self.block_samples
            if (block := self.cache.get(key)) is None:
                self.store_samples(key, block := self.decode_block(*key))
            pieces.append(block[max(start - offset, 0) : stop - offset])
        return np.concatenate(pieces)

    def decode_block(self, recording: RecordingSlice, index: int, keep_channels: bool) -> np.ndarray:
        """Decode block `index`, with enough frames on each side for the resampling filter to settle."""
        path, file_rate = recording.path, recording.sample_rate
        common_rate = math.gcd(file_rate, self.sample_rate)
        margin_periods = 0 if file_rate == self.sample_rate else math.ceil(RESAMPLING_MARGIN_SECONDS * common_rate)
        margin_frames = margin_periods * file_rate // common_rate
        block_start = recording.start + index * BLOCK_SECONDS * file_rate
        start = max(block_start - margin_frames, recording.start)
        stop = min(block_start + BLOCK_SECONDS * file_rate + margin_frames, recording.stop)
        if keep_channels:
            frames = np.hstack([read_frames(file, start, stop, file_rate) for file in find_channel_files(path)])
        else:
            frames = downmix_channels(read_frames(path, start, stop, file_rate))
        if file_rate == self.sample_rate:
            return frames
        offset = (block_start - start) * self.sample_rate // file_rate
        return resample_audio(frames, file_rate, self.sample_rate)[offset : offset + self.block_samples].copy()

    def find_loud_block(self, recording: RecordingSlice) -> np.ndarray:
        """Return a block that represents the level of `recording` or, if that is silent, of the rest of its file.

        Raises:
            UnreadableFileError: The whole file is silent.
        """
        path = recording.path
        if (span := self.locate_loud_block(recording)) is None:
            try:
                recording = recording._replace(start=0, stop=read_audio_info(path).frame_count)
            except AudioError as error:
                raise UnreadableFileError(path, str(error)) from error
            span = self.locate_loud_block(recording)
        if span is None:
            raise UnreadableFileError(path, f"{path}: the file is silent")
        return self.read_span(recording, *span)

    def locate_loud_block(self, recording: RecordingSlice) -> tuple[int, int] | None:
        """Return the span of the loudest of a few blocks, else of the first that is not silent, else None."""
        if recording not in self.loud_spans:
            length = recording.count_samples(self.sample_rate)
            spans = [(start, min(start + self.block_samples, length)) for start in range(0, length, self.block_samples)]

            def measure_power(span: tuple[int, int]) -> float:
                return compute_power(self.read_span(recording, *span))

            probes = sorted(spans[:: len(spans) // LEVEL_PROBE_COUNT + 1], key=measure_power)
            audible_spans = (span for span in probes[-1:] + spans if measure_power(span) > SILENCE_POWER)
            self.loud_spans[recording] = next(audible_spans, None)
        return self.loud_spans[recording]


def read_frames(path: str, start: int, stop: int, expected_rate: int) -> np.ndarray:
    """Return exactly frames `start` to `stop` of `path`, `[time, channels]`, or raise `UnreadableFileError`."""
    try:
        frames, sample_rate = read_audio(path, start, stop)
    except AudioError as error:
        raise UnreadableFileError(path, str(error)) from error
    if sample_rate != expected_rate:
        cause = f"the sample rate is {sample_rate} Hz, but the manifest states {expected_rate} Hz"
    elif len(frames) != stop - start:
        cause = f"the file is truncated: it ends before frame {stop}, which the manifest includes"
    elif not math.isfinite(compute_power(frames)):
        cause = "the file holds NaN or infinity"
    else:
        return frames
    raise UnreadableFileError(path, f"{path}: {cause}")
