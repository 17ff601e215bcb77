"""The stream driver, which serves live audio, arrays and files."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from dse_sb.errors import AudioError
from dse_sb.inference.attenuation import AttenuationLimit
from dse_sb.inference.pipeline import Pipeline
from dse_sb.inference.samples import (
    check_channel_count,
    convert_from_float,
    convert_to_array,
    convert_to_float,
    get_channel_count,
    restore_container,
)
from dse_sb.inference.stages import DelayLine

# For a model without a speech probability, it is a root of the power gain in the latest output, and 0.5 at -12 dB.
GAIN_SECONDS, GAIN_EXPONENT = 0.016, 0.25


class Stream:
    """Enhances one recording piece by piece. Create it with `Enhancer.create_stream`, and use it from one thread.

    Call either `process_frame`, whose output is delayed, or `process_chunk`, whose output is aligned.

    Attributes:
        sample_rate: Sample rate in Hz.
        channel_count: Number of channels, or None until the first input has set it.
        latency_samples: The delay of `process_frame`, and the most by which `process_chunk` is ever behind.

    Example:
        >>> from dse_sb import Enhancer
        >>> stream = Enhancer.from_pretrained().create_stream(16000)
        >>> len(stream.process_frame(bytes(640))), stream.latency_samples
        (640, 512)
    """

    def __init__(
        self,
        create_pipeline: Callable[[int, float], Pipeline],
        sample_rate: int,
        channel_count: int | None,
        max_attenuation_db: float | None,
        dereverb: float,
    ) -> None:
        if channel_count is not None:
            check_channel_count(channel_count)
        self.sample_rate, self.channel_count = sample_rate, channel_count
        self._create_pipeline, self._max_attenuation_db, self._dereverb = create_pipeline, max_attenuation_db, dereverb
        self._limit = AttenuationLimit(sample_rate)
        self.reset_state()

    def reset_state(self) -> None:
        """Forget all audio, as for a new call. The channel count, `max_attenuation_db` and `dereverb` stay."""
        channel_count = self.channel_count or 1
        self.pipeline = self._create_pipeline(channel_count, self._dereverb)
        self.latency_samples = self.pipeline.latency_samples
        self._limit.set_limit(self._max_attenuation_db, is_faded=False)
        self._noisy_samples = DelayLine()
        self._output_queue = DelayLine(np.zeros((channel_count, self.latency_samples), np.float32))
        self._input_count = self._output_count = 0
        self._probability_index = self.pipeline.settings.state_indices.get("speech_probability")
        self._gain_probability = 0.0
        # The method that has received input: "process_frame", "process_chunk" or, at the end, "flush_output".
        self._method_name: str | None = None
        self._last_input: Any = np.zeros((0, channel_count) if channel_count > 1 else 0, np.float32)
        self.last_array: np.ndarray = self._last_input

    @property
    def latency_seconds(self) -> float:
        """`latency_samples` in seconds."""
        return self.latency_samples / self.sample_rate

    @property
    def speech_probability(self) -> float:
        """The probability, from 0 to 1, that the latest complete block holds speech in any channel."""
        if self._probability_index is None:
            return self._gain_probability
        return max(runner.get_state_value(self._probability_index) for runner in self.pipeline.runners)

    @property
    def max_attenuation_db(self) -> float | None:
        """The most by which noise is lowered, in dB, or None. An assignment fades in within 20 ms."""
        return self._max_attenuation_db

    @max_attenuation_db.setter
    def max_attenuation_db(self, value: float | None) -> None:
        self._limit.set_limit(value, is_faded=self._output_count > 0)
        self._max_attenuation_db = value

    @property
    def dereverb(self) -> float:
        """The amount of reverberation that is removed, from 0 to 1. An assignment fades in over one block."""
        return self._dereverb

    @dereverb.setter
    def dereverb(self, value: float | None) -> None:
        self._dereverb = self.pipeline.settings.check_dereverb(value)
        self.pipeline.set_dereverb(self._dereverb)

    def process_frame(self, frame: Any) -> Any:
        """Consume `frame` and return as many enhanced samples in the same type, late by `latency_samples`.

        `frame` is a float, int16 or int32 array or tensor, `[time]` or `[time, channels]`, or the bytes of interleaved
        int16 samples. It has any length. An invalid frame raises `AudioError` and leaves the stream unchanged.
        """
        rows = self.accept_input(frame, "process_frame")
        return self.convert_output(self.queue_output(self.enhance_rows(rows), rows))

    def process_chunk(self, chunk: Any) -> Any:
        """Consume `chunk`, which is like a frame, and return the enhanced samples that are now complete, if any.

        These results and that of `flush_output`, concatenated, are aligned with the input and equally long.
        """
        rows = self.accept_input(chunk, "process_chunk")
        return self.convert_output(self._limit_attenuation(self.enhance_rows(rows), rows))

    def process_chunks(self, chunks: Iterable[Any]) -> Iterator[Any]:
        """Yield the result of `process_chunk` for each of `chunks`, and then that of `flush_output`."""
        yield from map(self.process_chunk, chunks)
        yield self.flush_output()

    def flush_output(self) -> Any:
        """End the stream, and return the remaining samples in the type of the last input."""
        padding = np.zeros((self.channel_count or 1, self.latency_samples - 1), np.float32)
        output = padding[:, :0]
        if self._input_count and self._method_name != "flush_output":
            enhanced = self.pipeline.stage(padding, True)[:, : self._input_count - self._output_count]
            output = self._limit_attenuation(enhanced, output)
            if self._method_name == "process_frame":
                output = self._output_queue.exchange_items(output, self.latency_samples)
        self._method_name = "flush_output"
        return self.convert_output(output)

    # The steps of `process_frame`, which `Enhancer.process_frames` takes for many streams together.

    def accept_input(self, audio: Any, method_name: str) -> np.ndarray:
        """Check and count `audio`, which `method_name` has received, and return it as floats, `[channels, time]`."""
        array = audio if type(audio) is np.ndarray else convert_to_array(audio, self.channel_count or 1)
        samples = convert_to_float(array, self._input_count)
        channel_count = 1 if array.ndim == 1 else get_channel_count(array.shape)
        if channel_count != self.channel_count or method_name != self._method_name:
            self._start_input(channel_count, method_name)
        self._input_count += len(array)
        self._last_input, self.last_array = audio, array
        return samples[None] if array.ndim == 1 else samples.T

    def enhance_rows(self, rows: np.ndarray) -> np.ndarray:
        """Pass `rows`, `[channels, time]`, through the pipeline."""
        stage, step = self.pipeline.stage, self.pipeline.slice_samples
        if rows.shape[1] <= step:
            return stage(rows)
        return np.concatenate([stage(rows[:, start : start + step]) for start in range(0, rows.shape[1], step)], 1)

    def queue_output(self, enhanced: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the delayed output for the frame `rows`, for which the pipeline has returned `enhanced`."""
        return self._output_queue.exchange_items(self._limit_attenuation(enhanced, rows), rows.shape[1])

    def convert_output(self, rows: np.ndarray) -> Any:
        """Convert `rows`, `[channels, time]`, of floats or the input's sample type, to the form of the last input."""
        array = self.last_array
        output = convert_from_float(rows[0] if array.ndim == 1 else rows.T, array.dtype)
        return output if array is self._last_input else restore_container(output, self._last_input)

    def _start_input(self, channel_count: int, method_name: str) -> None:
        if self._method_name == "flush_output":
            raise AudioError("the stream has ended with flush_output: call reset_state, or create another one")
        if self._method_name not in (None, method_name):
            raise AudioError(f"{method_name} cannot follow {self._method_name} on one stream: call reset_state first")
        if self.channel_count not in (None, channel_count):
            raise AudioError(
                f"the stream has {self.channel_count} channels, but the chunk has {channel_count}: "
                "expected [time, channels]"
            )
        check_channel_count(channel_count)
        has_other_pipeline, self.channel_count = channel_count != (self.channel_count or 1), channel_count
        if has_other_pipeline:
            self.reset_state()
        self._method_name = method_name

    def _limit_attenuation(self, enhanced: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Mix into `enhanced` the input that is aligned with it, where `rows` is the latest input."""
        self._output_count += enhanced.shape[1]
        noisy = self._noisy_samples.exchange_items(rows, enhanced.shape[1])
        if self._probability_index is None and enhanced.size:
            start = -round(GAIN_SECONDS * self.sample_rate)
            enhanced_power, noisy_power = (float(np.square(part[:, start:]).sum()) for part in (enhanced, noisy))
            self._gain_probability = min(enhanced_power / noisy_power, 1) ** GAIN_EXPONENT if noisy_power else 0.0
        return self._limit.mix_samples(enhanced, noisy)
