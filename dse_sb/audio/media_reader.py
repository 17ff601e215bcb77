"""Block-wise reading of MP3, M4A and the sound track of a video, through the FFmpeg libraries that PyAV bundles."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np

from dse_sb.audio.formats import AudioFormat, AudioSource
from dse_sb.errors import AudioError

logger = logging.getLogger(__name__)

BLOCK_FRAMES = 2**15
MAX_INVALID_PACKET_COUNT = 50
# A decoder needs some packets after a seek before its output is complete.
SEEK_MARGIN_FRAMES = 8192
# A jump in the timestamps within this range, in seconds, is a dropout. A longer one is a new clock.
MIN_GAP_SECONDS, MAX_GAP_SECONDS = 0.05, 600


@contextmanager
def convert_errors(path: Path, cause: str) -> Iterator[None]:
    """Turn FFmpeg's errors, and PyAV's own `ValueError`, into an `AudioError` that names `path`."""
    try:
        yield
    except AudioError:
        raise
    except (av.FFmpegError, ValueError) as error:
        raise AudioError(f"{path}: {cause}: {getattr(error, 'strerror', error)}") from error


@contextmanager
def open_container(path: Path, track_index: int | None = None) -> Iterator[tuple[Any, Any]]:
    """Yield the container in the file `path` and its main audio stream."""
    with convert_errors(path, "not audio in a supported format"):
        container = av.open(path)
    with container:
        streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
        stream = max(streams, key=lambda stream: stream.disposition & av.stream.Disposition.default, default=None)
        if track_index is not None:
            stream = next(iter(container.streams.audio[track_index:]), None)
        if stream is None or not stream.codec_context.sample_rate or not stream.codec_context.channels:
            raise AudioError(f"{path}: not audio in a supported format: the file has no decodable audio stream")
        yield container, stream


def read_tags(container: Any, stream: Any) -> dict[str, str]:
    """Return the file's tags by FFmpeg's names. Ogg stores them in the stream."""
    return container.metadata | (stream.metadata if container.format.name == "ogg" else {})


def get_subtype(decoder: Any) -> str:
    """Return libsndfile's name of the sample format that `decoder` holds."""
    if not decoder.codec.lossless or decoder.codec.lossy:
        return "PCM_16"
    subtypes = {"u8": "PCM_U8", "s16": "PCM_16", "flt": "FLOAT", "dbl": "DOUBLE"}
    return subtypes.get(decoder.format.packed.name, "PCM_32" if "s32" in decoder.name else "PCM_24")


@contextmanager
def open_media_reader(path: Path, start: int = 0, track_index: int | None = None) -> Iterator[AudioSource]:
    """Yield the format of the main audio stream of `path`, and its blocks from frame `start` on."""
    with open_container(path, track_index) as (container, stream):
        decoder = stream.codec_context
        tags = {name.lower(): value for name, value in read_tags(container, stream).items()}
        tags.setdefault("tracknumber", tags.get("track", ""))
        estimate = round(container.duration / av.time_base * decoder.sample_rate) if container.duration else None
        audio_format = AudioFormat(
            decoder.sample_rate, decoder.channels, get_subtype(decoder), estimate, False, None, tags, path
        )
        frames = decode_packets(path, container, stream)
        # Only MP4 has both an index and timestamps that are exact to the sample.
        if (
            start > SEEK_MARGIN_FRAMES
            and "mp4" in container.format.name
            and stream.time_base * decoder.sample_rate == 1
        ):
            with convert_errors(path, "cannot seek"):
                container.seek((stream.start_time or 0) + start - SEEK_MARGIN_FRAMES, stream=stream)
                if (first := next(frames, None)) is not None:
                    start, frames = start - (first.pts - (stream.start_time or 0)), chain([first], frames)
        yield audio_format, join_blocks(convert_frames(path, frames, audio_format), start)


def decode_packets(path: Path, container: Any, stream: Any) -> Iterator[Any]:
    """Yield the decoded frames. Like a player, skip a few invalid packets of a lossy codec, as joined MP3s have."""
    invalid_count = 0
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            invalid_count += 1
            if not stream.codec_context.codec.lossy or invalid_count > MAX_INVALID_PACKET_COUNT:
                raise
    if invalid_count:
        logger.warning("%s: skipped %d audio packets that cannot be decoded", path, invalid_count)


def convert_frames(path: Path, frames: Iterator[Any], audio_format: AudioFormat) -> Iterator[np.ndarray]:
    """Yield each frame as `[time, channels]`, with silence for a dropout so that sound and picture stay in sync."""
    sample_rate, channel_count = audio_format.sample_rate, audio_format.channel_count
    converter = av.AudioResampler("dbl" if audio_format.dtype == "float64" else "flt")
    expected_time = None
    with convert_errors(path, "cannot decode audio"):
        for frame in frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (sample_rate, channel_count):
                raise AudioError(f"{path}: the sample rate or the channel count changes within the file")
            if frame.time is not None:
                gap_seconds = 0 if expected_time is None else frame.time - expected_time
                if MIN_GAP_SECONDS < gap_seconds < MAX_GAP_SECONDS:
                    for remaining_frames in range(round(gap_seconds * sample_rate), 0, -BLOCK_FRAMES):
                        yield np.zeros((min(remaining_frames, BLOCK_FRAMES), channel_count), audio_format.dtype)
                if expected_time is None or abs(gap_seconds) > MIN_GAP_SECONDS:
                    expected_time = frame.time
                expected_time += frame.samples / sample_rate
            for converted in converter.resample(frame):
                yield converted.to_ndarray().reshape(-1, channel_count)


def join_blocks(frames: Iterator[np.ndarray], start: int) -> Iterator[np.ndarray]:
    """Concatenate a codec's short `frames`, from sample `start` on, into blocks of about `BLOCK_FRAMES`."""
    parts, frame_count = [], 0
    for frame in frames:
        if start < len(frame):
            parts.append(frame[start:])
            frame_count += len(frame) - start
        start = max(start - len(frame), 0)
        if frame_count >= BLOCK_FRAMES:
            yield np.concatenate(parts)
            parts, frame_count = [], 0
    if parts:
        yield np.concatenate(parts)
