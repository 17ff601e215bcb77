"""The stream driver, which serves live audio, arrays and files."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dse_sb.errors import AudioError
from dse_sb.inference.samples import (
    check_channel_count,
    convert_from_float,
    convert_to_array,
    convert_to_float,
    get_channel_count,
    restore_container,
)
from dse_sb.inference.stages import DelayLine, Stage


class Stream:
    """Enhances one recording chunk by chunk. Create it with `Enhancer.create_stream`, and use it from one thread.

    The results of `process_chunk` and `flush_output`, concatenated, are aligned with the input and equally long.

    Attributes:
        sample_rate: Sample rate in Hz.
        channel_count: Number of channels, or None until the first chunk has set it.
        slice_samples: The longest input of one network call. A longer chunk is divided.
        latency_samples: The most by which the total output is ever shorter than the total input.
    """

    def __init__(
        self,
        build_stage: Callable[[int], tuple[Stage, int]],
        sample_rate: int,
        channel_count: int | None,
        slice_samples: int,
        noisy_share: float,
    ) -> None:
        if channel_count is not None:
            check_channel_count(channel_count)
        self.sample_rate, self.channel_count = sample_rate, channel_count
        self.slice_samples = slice_samples
        self._build_stage, self._noisy_share, self._noisy_samples = build_stage, noisy_share, DelayLine()
        self._stage, self.latency_samples = build_stage(channel_count or 1)
        self._input_count = self._output_count = 0
        self._is_flushed = False
        self._last_chunk: Any = np.zeros((0, channel_count) if (channel_count or 1) > 1 else 0, np.float32)

    @property
    def latency_seconds(self) -> float:
        """`latency_samples` in seconds."""
        return self.latency_samples / self.sample_rate

    def process_chunk(self, chunk: Any) -> Any:
        """Consume `chunk` and return the enhanced samples that are now complete, which may be none.

        `chunk` is a float, int16 or int32 array or tensor, `[time]` or `[time, channels]`, of any length. The result
        has the same type and number of axes. An invalid chunk raises `AudioError` and leaves the stream unchanged.
        """
        array = chunk if type(chunk) is np.ndarray else convert_to_array(chunk)
        samples = convert_to_float(array, self._input_count)
        if (channel_count := get_channel_count(array.shape)) != self.channel_count or self._is_flushed:
            self._set_channel_count(channel_count)
        self._input_count, self._last_chunk = self._input_count + len(array), chunk
        rows = samples[None] if array.ndim == 1 else samples.T
        if len(array) <= self.slice_samples:
            enhanced = self._stage(rows)
        else:
            slices = np.array_split(rows, math.ceil(len(array) / self.slice_samples), 1)
            enhanced = np.concatenate([self._stage(part) for part in slices], 1)
        return self._finish_output(enhanced, rows, array)

    def flush_output(self) -> Any:
        """End the stream, and return the remaining samples in the type of the last chunk."""
        array = convert_to_array(self._last_chunk)
        padding = np.zeros((self.channel_count or 1, self.latency_samples), np.float32)
        # The empty input collects the result of channels that run concurrently.
        enhanced = np.concatenate([self._stage(padding), self._stage(padding[:, :0])], 1)
        self._is_flushed = True
        return self._finish_output(enhanced[:, : self._input_count - self._output_count], padding[:, :0], array)

    def _set_channel_count(self, channel_count: int) -> None:
        if self._is_flushed:
            raise AudioError("the stream has ended with flush_output: create another one")
        if self.channel_count is not None:
            raise AudioError(
                f"the stream has {self.channel_count} channels, but the chunk has {channel_count}: "
                "expected [time, channels]"
            )
        check_channel_count(channel_count)
        self.channel_count = channel_count
        if channel_count > 1:
            self._stage, self.latency_samples = self._build_stage(channel_count)

    def _finish_output(self, enhanced: np.ndarray, noisy: np.ndarray, array: np.ndarray) -> Any:
        """Limit the attenuation of `enhanced`, `[channels, time]`, and convert it to the form of the chunk `array`."""
        self._output_count += enhanced.shape[1]
        if self._noisy_share:
            noisy = self._noisy_samples.exchange_items(noisy, enhanced.shape[1])
            enhanced = self._noisy_share * noisy + (1 - self._noisy_share) * enhanced
        output = convert_from_float(enhanced[0] if array.ndim == 1 else enhanced.T, array.dtype)
        return output if array is self._last_chunk else restore_container(output, self._last_chunk)
