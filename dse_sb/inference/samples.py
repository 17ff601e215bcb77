"""Checks and conversions of the arrays that users pass in."""

import sys
from typing import Any

import numpy as np

from dse_sb.audio.formats import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, quantize_samples
from dse_sb.errors import AudioError

MAX_CHANNEL_COUNT = 64
# 120 dB above full scale. The models' intermediate powers stay within float32 below it.
MAX_AMPLITUDE = 1e6
MAX_DOT_SIZE = 8192
# The formats of a `memoryview` that holds interleaved int16 samples.
PCM_FORMATS = ("B", "b", "h")
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def check_sample_rate(sample_rate: Any) -> int:
    """Return `sample_rate` as an int, or raise `AudioError` if it is not supported."""
    is_integer = isinstance(sample_rate, int | float | np.number) and float(sample_rate).is_integer()
    if not (is_integer and MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE):
        raise AudioError(
            f"the sample rate must be an integer from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz, not {sample_rate!r}"
        )
    return int(sample_rate)


def check_channel_count(channel_count: int) -> None:
    """Raise `AudioError` if `channel_count` is not supported."""
    if channel_count not in range(1, MAX_CHANNEL_COUNT + 1):
        raise AudioError(f"the channel count must be from 1 to {MAX_CHANNEL_COUNT}, not {channel_count!r}")


def get_channel_count(shape: tuple[int, ...]) -> int:
    """Return the channel count of an array of `shape`, which must be `[time]` or `[time, channels]`."""
    if len(shape) not in (1, 2):
        raise AudioError(f"expected audio of shape [time] or [time, channels], not {list(shape)}")
    if len(shape) == 2 and shape[1] > MAX_CHANNEL_COUNT >= shape[0] > 0:
        raise AudioError(
            f"audio of shape {list(shape)} has more than {MAX_CHANNEL_COUNT} channels and seems to be transposed: "
            "expected [time, channels], so pass its .T"
        )
    return shape[1] if len(shape) == 2 else 1


def convert_to_array(audio: Any, channel_count: int = 1) -> np.ndarray:
    """Return `audio` as a NumPy array. It may be a torch tensor, or the bytes of `channel_count` int16 channels."""
    if isinstance(audio, bytes | bytearray) or (isinstance(audio, memoryview) and audio.format in PCM_FORMATS):
        content = audio.tobytes() if isinstance(audio, memoryview) else audio
        if len(content) % (2 * channel_count):
            raise AudioError(
                f"{len(content)} bytes are not a whole number of int16 samples for channel_count={channel_count}"
            )
        array = np.frombuffer(content, np.int16)
        return array if channel_count == 1 else array.reshape(-1, channel_count)
    if (torch := sys.modules.get("torch")) and isinstance(audio, torch.Tensor):
        return (audio.float() if audio.dtype == torch.bfloat16 else audio).numpy(force=True)
    try:
        return np.asarray(audio)
    except ValueError as error:
        raise AudioError(f"expected an array of samples: {error}") from error


def restore_container(array: np.ndarray, original: Any) -> Any:
    """Invert `convert_to_array` for an `array` that was computed from `original`."""
    if isinstance(original, bytes):
        return array.tobytes()
    if isinstance(original, bytearray):
        return bytearray(array.tobytes())
    if isinstance(original, memoryview):
        return memoryview(array.reshape(-1).view(original.format) if original.format in PCM_FORMATS else array)
    if (torch := sys.modules.get("torch")) and isinstance(original, torch.Tensor):
        return torch.from_numpy(array).to(original)
    return array


def convert_to_float(array: np.ndarray, start_index: int = 0) -> np.ndarray:
    """Return `array` as float32 or float64 with a full scale of 1. Errors count samples from `start_index`."""
    dtype = array.dtype
    if dtype.kind == "i" and dtype.itemsize in (2, 4):
        return np.multiply(array, 0.5 ** (8 * dtype.itemsize - 1), dtype=FLOAT32 if dtype.itemsize == 2 else FLOAT64)
    if dtype.kind != "f":
        raise AudioError(f"expected floating-point, int16 or int32 samples, not {dtype}")
    samples = array if dtype is FLOAT32 or dtype is FLOAT64 else array.astype(FLOAT64)
    # For a live chunk, a sum of squares is the cheaper test. For a long one, BLAS would start threads.
    is_valid = samples.size <= MAX_DOT_SIZE and float(np.vdot(samples, samples)) <= MAX_AMPLITUDE**2
    if not is_valid and not np.abs(samples).max() <= MAX_AMPLITUDE:
        samples = np.atleast_1d(samples)
        index = np.argwhere(~(np.abs(samples) <= MAX_AMPLITUDE))[0]
        raise AudioError(
            f"sample {start_index + index[0]} is {samples[tuple(index)]}: samples must not be NaN, infinite or above "
            f"{MAX_AMPLITUDE:g} in magnitude (full scale is 1)"
        )
    return samples


def convert_from_float(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Invert `convert_to_float`. Integers saturate. `samples` that already have `dtype` keep their values."""
    if dtype.kind == "i" and samples.dtype.kind == "f":
        samples = quantize_samples(samples, 8 * dtype.itemsize)
    return samples.astype(dtype, order="C", copy=False)
