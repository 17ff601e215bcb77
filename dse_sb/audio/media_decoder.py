"""Blocks, spans and lengths of everything but plain PCM and FLAC, as FFmpeg decodes it."""

import functools
import itertools
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from dse_sb.audio.damage import DamageReporter
from dse_sb.audio.formats import AudioFormat, AudioSource
from dse_sb.audio.media_index import PREROLL_FRAMES, SeekIndex
from dse_sb.audio.media_parts import Part, open_parts
from dse_sb.audio.media_reader import convert_errors, read_tags
from dse_sb.audio.media_timeline import TimedFrame, Timeline
from dse_sb.audio.sndfile_reader import END_FRAMES, MediaHints
from dse_sb.errors import AudioError

BLOCK_FRAMES = 2**14
# These decoders give the same samples wherever they start. The others carry state, such as the seed of AAC's noise.
STATELESS_CODECS = ("mp3", "vorbis", "flac", "alac", "wavpack", "tta", "pcm_", "adpcm_ms", "adpcm_ima_wav")
# A span that starts before this is decoded from the start of the file, without an index.
SEQUENTIAL_FRAMES, STATEFUL_SEQUENTIAL_SECONDS = 4 * PREROLL_FRAMES, 60
MAX_CACHED_SCAN_COUNT = 2**13


class TrackScan(NamedTuple):
    """The result of decoding a whole track. `damage` has the messages, and `end_frames` the last `END_FRAMES`."""

    audio_format: AudioFormat
    layout_name: str
    is_stateless: bool
    frame_count: int
    end_frames: np.ndarray
    indices: list[SeekIndex]
    damage: list[str]


def get_subtype(decoder: Any) -> str:
    """Return libsndfile's name of the sample format that `decoder` holds."""
    if not decoder.codec.lossless or decoder.codec.lossy:
        return {"vorbis": "VORBIS", "opus": "OPUS"}.get(decoder.codec.canonical_name, "PCM_16")
    subtypes = {"u8": "PCM_U8", "s16": "PCM_16", "flt": "FLOAT", "dbl": "DOUBLE"}
    return subtypes.get(
        decoder.format.packed.name if decoder.format else "", "PCM_32" if "s32" in decoder.name else "PCM_24"
    )


def convert_frames(frames: Iterable[Any], audio_format: AudioFormat, layout_name: str) -> Iterator[np.ndarray]:
    """Yield `frames`, which all have one format, as blocks of `audio_format`."""
    sample_format = "dbl" if audio_format.dtype == "float64" else "flt"
    converter = av.AudioResampler(sample_format, layout_name, audio_format.sample_rate, BLOCK_FRAMES)
    for frame in itertools.chain(frames, [None]):
        for block in converter.resample(frame):
            yield block.to_ndarray().reshape(-1, audio_format.channel_count)


def join_span(blocks: Iterable[np.ndarray], start: int, stop: int, channel_count: int) -> np.ndarray:
    """Return frames `start` to `stop` of the concatenated `blocks` as float32, and read no further."""
    pieces, position = [np.zeros((0, channel_count), np.float32)], 0
    for block in blocks:
        if position + len(block) > start:
            pieces.append(block[max(start - position, 0) : stop - position])
        if (position := position + len(block)) >= stop:
            break
    return np.concatenate(pieces, dtype=np.float32)


class TrackReader:
    """Decodes a track from its start, at the sample rate and with the channels of its first frame."""

    def __init__(self, path: Path, track_index: int | None, hints: MediaHints, reporter: DamageReporter) -> None:
        self.path, self.timeline = path, Timeline(reporter)
        # With `sortdts`, the AVI demuxer follows the file's index, and so keeps the time across a hole.
        options = {"fflags": "+sortdts"} | ({"ignore_length": "1"} if hints.has_stale_size else {})
        self.parts = open_parts(path, track_index, options, reporter)
        self.indices: list[SeekIndex] = []
        self.position = 0
        with convert_errors(path, "cannot decode audio"):
            self.part = first_part = next(self.parts)
            container, stream = first_part.container, first_part.stream
            tags = {name.lower(): value for name, value in read_tags(container, stream).items()}
            tags.setdefault("tracknumber", tags.get("track", ""))
            self.codec_name, seconds = stream.codec_context.codec.canonical_name, container.duration
            subtype, stream_index = hints.subtype or get_subtype(stream.codec_context), stream.index
            container_name = hints.container or ("OGG" if container.format.name == "ogg" else None)
            self.frames = self.read_frames()
            if (first := next(self.frames, None)) is None:
                raise AudioError(f"{path}: the audio is empty (0 samples can be decoded)")
        self.first_frame, self.layout_name, sample_rate = first, first.frame.layout.name, first.frame.sample_rate
        self.audio_format = AudioFormat(
            sample_rate,
            first.frame.layout.nb_channels,
            subtype,
            frame_count=round(seconds / av.time_base * sample_rate) if seconds else None,
            is_frame_count_exact=False,
            container=container_name,
            tags=tags,
            path=path,
            stream_index=stream_index,
            start_seconds=self.timeline.start_seconds or 0.0,
        )

    def close(self) -> None:
        """Close the container."""
        self.frames.close()
        self.parts.close()

    def read_frames(self) -> Generator[TimedFrame]:
        """Yield the frames of all parts. `part` is that of the last one."""
        for part in itertools.chain([self.part], self.parts):
            self.part = part
            yield from self.timeline.place_frames(part)

    def read_blocks(self) -> Iterator[np.ndarray]:
        """Yield all blocks. Each run of frames with one format, part and clock gets a converter and an index."""
        audio_format, break_count = self.audio_format, 0

        def get_run_key(timed_frame: TimedFrame) -> tuple[Any, ...]:
            nonlocal break_count
            break_count += bool(timed_frame.gap_seconds or timed_frame.has_new_clock)
            frame = timed_frame.frame
            return frame.sample_rate, frame.layout.name, frame.format.name, self.part.offset, break_count

        ambiguous_part = None
        with convert_errors(self.path, "cannot decode audio"):
            for _, run in itertools.groupby(itertools.chain([self.first_frame], self.frames), get_run_key):
                first = next(run)
                for remaining in range(round(first.gap_seconds * audio_format.sample_rate), 0, -BLOCK_FRAMES):
                    yield self.count_block(
                        np.zeros((min(remaining, BLOCK_FRAMES), audio_format.channel_count), audio_format.dtype)
                    )
                ambiguous_part = self.part if first.has_new_clock else ambiguous_part
                is_seekable = self.part is not ambiguous_part and first.frame.sample_rate == audio_format.sample_rate
                frames = self.index_frames(itertools.chain([first], run), self.part if is_seekable else None)  # noqa: B031
                yield from map(self.count_block, convert_frames(frames, audio_format, self.layout_name))

    def count_block(self, block: np.ndarray) -> np.ndarray:
        """Advance `position` past `block`, and return it."""
        self.position += len(block)
        return block

    def index_frames(self, run: Iterable[TimedFrame], part: Part | None) -> Iterator[Any]:
        """Yield the frames of `run`, and if `part` is given, add their index to `indices`."""
        if part is None:
            yield from (timed_frame.frame for timed_frame in run)
            return
        index, previous_packet = SeekIndex.from_part(part, self.position), None
        index.stop = self.position
        for frame, packet, _, _ in run:
            if packet is not None and packet is not previous_packet:
                index.add_packet(packet, index.stop)
            index.stop, previous_packet = index.stop + frame.samples, packet
            yield frame
        if len(index.addresses) > 1:
            self.indices.append(index)


@functools.lru_cache(MAX_CACHED_SCAN_COUNT)
def scan_track(path: Path, track_index: int | None, hints: MediaHints, file_identity: tuple[int, ...]) -> TrackScan:
    """Decode a whole track. `file_identity` changes with the file, and only keeps the cache current."""
    damage: list[str] = []
    try:
        reader = TrackReader(path, track_index, hints, DamageReporter(path, damage.append))
    except AudioError:
        DamageReporter(path, None).repeat_messages(damage)
        raise
    with closing(reader):
        end_frames = np.zeros((0, reader.audio_format.channel_count), np.float32)
        for block in reader.read_blocks():
            end_frames = np.concatenate([end_frames, block[-END_FRAMES:]], dtype=np.float32)[-END_FRAMES:]
        return TrackScan(
            reader.audio_format,
            reader.layout_name,
            reader.codec_name.startswith(STATELESS_CODECS),
            reader.position,
            end_frames.copy(),
            reader.indices,
            damage,
        )


class MediaDecoder:
    """Implements `Decoder`. A span's samples do not depend on what was read before it."""

    def __init__(
        self, path: Path, track_index: int | None, hints: MediaHints, reporter: DamageReporter, stack: ExitStack
    ) -> None:
        self.path, self.track_index, self.hints, self.reporter, self.stack = path, track_index, hints, reporter, stack

    def open_track(self) -> TrackReader:
        """Return a reader at the start of the track."""
        return self.stack.enter_context(closing(TrackReader(self.path, self.track_index, self.hints, self.reporter)))

    def get_scan(self) -> TrackScan:
        """Return the scan of the track, which is made once per process and file."""
        status = self.path.stat()
        identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        return scan_track(self.path, self.track_index, self.hints, identity)

    def open_blocks(self) -> AudioSource:
        """Implement `Decoder.open_blocks`."""
        reader = self.open_track()
        return reader.audio_format, reader.read_blocks()

    def read_end(self, frame_count: int) -> tuple[np.ndarray, int, int]:
        """Implement `Decoder.read_end`."""
        scan = self.get_scan()
        self.reporter.repeat_messages(scan.damage)
        return scan.end_frames[-frame_count:].copy(), scan.audio_format.sample_rate, scan.frame_count

    def read_span(self, start: int, stop: int | None) -> tuple[np.ndarray, int]:
        """Implement `Decoder.read_span`."""
        stop = sys.maxsize if stop is None else max(start, stop)
        if start >= SEQUENTIAL_FRAMES:
            scan = self.get_scan()
            if (frames := self.seek_span(scan, start, min(stop, scan.frame_count))) is not None:
                self.reporter.repeat_messages(scan.damage)
                return frames, scan.audio_format.sample_rate
        audio_format, blocks = self.open_blocks()
        return join_span(blocks, start, stop, audio_format.channel_count), audio_format.sample_rate

    def seek_span(self, scan: TrackScan, start: int, stop: int) -> np.ndarray | None:
        """Return frames `start` to `stop` by seeking, or None if they have to be decoded from the start."""
        audio_format = scan.audio_format
        if stop <= start:
            return scan.end_frames[:0].copy()
        if not scan.is_stateless and start < STATEFUL_SEQUENTIAL_SECONDS * audio_format.sample_rate:
            return None
        for index in scan.indices:
            if (entry := index.find_entry(start, stop)) is not None:
                with (
                    convert_errors(self.path, "cannot decode audio"),
                    closing(index.decode_frames(self.path, self.track_index, entry, stop)) as frames,
                ):
                    offset, blocks = index.frame_indices[entry], convert_frames(frames, audio_format, scan.layout_name)
                    span = join_span(blocks, start - offset, stop - offset, audio_format.channel_count)
                return span if len(span) == stop - start else None
        return None
