"""The shipped models on arrays, in one stream and in many, beside RNNoise's C call. Needs no torch.

`python -m benchmarks.streaming SPEECH_DIRECTORY` prints what does not fit the table: the calls that one core serves,
and the distribution of the time per tick. Run it under each Python version, since the back end depends on that.
"""

import argparse
import platform
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks import rnnoise
from benchmarks.harness import Case, Context, time_call
from dse_sb import Enhancer
from dse_sb.audio import find_audio_files, read_audio, resample_audio
from dse_sb.audio.formats import quantize_samples
from dse_sb.inference.network import find_backend
from dse_sb.inference.stream import Stream

SMALL_SECONDS, FRAME_SECONDS, STREAM_COUNT = 10, 0.02, 64
SAMPLE_RATES = (16000, 48000)


def read_noisy_speech(directory: Path, seconds: int, sample_rate: int = 16000) -> np.ndarray:
    """Return `seconds` of the speech under `directory` in white noise, `[time]`."""
    parts, missing_count = [], seconds * sample_rate
    paths = cycle(find_audio_files(directory))
    while missing_count:
        samples, source_rate = read_audio(next(paths))
        parts.append(resample_audio(samples[:, 0], source_rate, sample_rate)[:missing_count])
        missing_count -= len(parts[-1])
    return np.concatenate(parts) + 0.01 * np.random.default_rng(0).standard_normal(seconds * sample_rate, np.float32)


def split_frames(waveform: np.ndarray, sample_rate: int, frame_seconds: float = FRAME_SECONDS) -> list[bytes]:
    """Return `waveform` as int16 frames, as a voice product has them."""
    samples, size = quantize_samples(waveform, 16), round(sample_rate * frame_seconds)
    return [samples[start : start + size].tobytes() for start in range(0, len(samples) - size + 1, size)]


def run_stream(stream: Stream, frames: Sequence[bytes]) -> None:
    """Pass `frames` through `stream`."""
    for frame in frames:
        stream.process_frame(frame)


def create_calls(enhancer: Enhancer, sample_rate: int, frames: Sequence[bytes], count: int) -> Callable[[], object]:
    """Return a function that runs the next tick of `count` streams, which have started at different ticks."""
    streams = [enhancer.create_stream(sample_rate) for _ in range(count)]
    for stream, tick_count in zip(streams, np.random.default_rng(0).integers(1, 9, count), strict=True):
        run_stream(stream, frames[:tick_count])
    source = cycle(frames)
    return lambda: enhancer.process_frames(streams, list(islice(source, count)))


def run_ticks(run_tick: Callable[[], object], tick_count: int) -> None:
    """Call `run_tick` repeatedly."""
    for _ in range(tick_count):
        run_tick()


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the cases for 10 s of audio times `context.scale`."""
    seconds = SMALL_SECONDS * context.scale
    live, studio = (Enhancer.from_pretrained(name, thread_count=1) for name in ("live", "studio"))
    waveforms = {rate: read_noisy_speech(context.speech_directory, seconds, rate) for rate in SAMPLE_RATES}
    rnnoise_frames = rnnoise.split_frames(waveforms[48000], 48000)
    baseline = ("RNNoise, C call", lambda: rnnoise.RnnoiseStream().process_frames(rnnoise_frames))
    for rate, waveform in waveforms.items():
        frames, label = split_frames(waveform, rate), f"{rate // 1000} kHz"
        for name, enhancer in (("live", live), ("studio", studio)):
            yield Case(f"{name}, array, {label}", partial(enhancer.enhance_waveform, waveform, rate), *baseline)
        for frame_seconds in (0.01, FRAME_SECONDS):
            run = partial(run_stream, live.create_stream(rate), split_frames(waveform, rate, frame_seconds))
            yield Case(f"live, one stream of {frame_seconds * 1000:.0f} ms frames, {label}", run, *baseline)
        # The streams divide the same audio, rounded up to whole ticks.
        run = partial(run_ticks, create_calls(live, rate, frames, STREAM_COUNT), -(-len(frames) // STREAM_COUNT))
        yield Case(f"live, {STREAM_COUNT} streams of 20 ms frames, {label}", run, *baseline)
    run_dual, run_single = (
        partial(enhancer.enhance_waveform, np.tile(waveforms[48000], 3), 48000)
        for enhancer in (Enhancer.from_pretrained("studio", thread_count=2), studio)
    )
    yield Case("studio, mono array, 48 kHz, two cores", run_dual, "one core", run_single, "Two cores give at most 2")


def print_tick_times(speech_directory: Path, tick_count: int) -> None:
    """Print the cost of a 20 ms tick of one stream and of many. Every 20 ticks, RNNoise runs 20 of one stream."""
    enhancer = Enhancer.from_pretrained(thread_count=1)
    print(f"Python {platform.python_version()}, {getattr(find_backend(), '__name__', 'torch')}")
    rnnoise_frames = rnnoise.split_frames(read_noisy_speech(speech_directory, SMALL_SECONDS, 48000), 48000)
    for rate in SAMPLE_RATES:
        frames = split_frames(read_noisy_speech(speech_directory, SMALL_SECONDS, rate), rate)
        stream = enhancer.create_stream(rate)
        runs: dict[int, Callable[[], object]] = {
            1: partial(next, map(stream.process_frame, cycle(frames))),
            STREAM_COUNT: create_calls(enhancer, rate, frames, STREAM_COUNT),
        }
        for count, run_tick in runs.items():
            run_tick()
            run_rnnoise = partial(rnnoise.RnnoiseStream().process_frames, rnnoise_frames[:40])
            seconds, ratios = [], []
            for _ in range(tick_count // 20):
                seconds += [time_call(run_tick) for _ in range(20)]
                ratios.append(count * time_call(run_rnnoise) / sum(seconds[-20:]))
            print(
                f"{rate} Hz, {count} streams: {np.median(ratios):.2f} times RNNoise, "
                f"{count * FRAME_SECONDS / np.mean(seconds):.0f} calls per core, "
                f"tick median {np.median(seconds) * 1e3:.2f} ms, p99 {np.percentile(seconds, 99) * 1e3:.2f} ms"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech_directory", type=Path)
    parser.add_argument("--tick-count", type=int, default=1000, help="default: 1000")
    print_tick_times(**vars(parser.parse_args()))
