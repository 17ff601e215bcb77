"""Decodes the packets of an audio track with FFmpeg, to the end of the last of several joined files."""

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av

from dse_sb.audio.boundaries import FLAC_MARKER, TAG_PATTERN, find_marker, is_ogg_complete
from dse_sb.audio.damage import TRUNCATED, DamageReporter
from dse_sb.audio.media_reader import open_container
from dse_sb.errors import AudioError

MP4_FORMAT = "mov,mp4,m4a,3gp,3g2,mj2"
# Bare sequences of packets, which can be opened at any packet.
ELEMENTARY_FORMATS = ("mp3", "aac", "ac3", "eac3")
# Formats without timestamps. FFmpeg counts their packets, and may estimate their duration from the bit rate.
UNTIMED_FORMATS = (*ELEMENTARY_FORMATS, "wav", "w64", "caf", "dts", "loas", "amr")
# A recording of a broadcast starts within a packet, and its duration is that of whatever the file holds.
BROADCAST_FORMATS = ("mpegts", "mpeg")
# FFmpeg may stop at the end of the first of these files. The next starts this many bytes before its marker.
PART_MARKERS = {"ogg": (b"OggS\0\2", 0), "wav": (b"WAVE", 8), MP4_FORMAT: (b"ftyp", 4)}
TRANSPORT_PACKET_SIZES = (188, 192, 204)
AVI_UNKNOWN_LENGTH, CAF_UNKNOWN_SIZE_MARKER = 2**30, b"data" + b"\xff" * 8
# How much earlier than its stated duration a file may end. The last picture may have no duration.
DURATION_TOLERANCE_SECONDS, VIDEO_TOLERANCE_SECONDS = 0.1, 1.0


class DecodedFrame(NamedTuple):
    """`frame` comes from `packet`. `lost_bytes` is None, or the size of the undecodable data that precedes it."""

    frame: Any
    packet: Any
    lost_bytes: int | None


@dataclass
class Part:
    """One of the files that were joined, or the only one, from byte `offset` on."""

    container: Any
    stream: Any
    file: BinaryIO
    offset: int
    # These are known when all packets have been read.
    end_position: int = 0
    end_seconds: float = 0
    has_demuxing_error: bool = False
    has_lost_end: bool = False

    def demux_packets(self) -> Iterator[Any]:
        """Yield the packets of `stream`, and then None, which flushes the decoder."""
        index, is_alone = self.stream.index, self.container.format.name in (MP4_FORMAT, "avi")
        # MP4 and AVI state a duration for each stream. Elsewhere, only the longest stream reaches the duration.
        streams = [
            stream
            for stream in self.container.streams
            if stream.index == index or not (is_alone or stream.disposition & av.stream.Disposition.attached_pic)
        ]
        end_times = {stream.index: 0 for stream in streams}
        try:
            for packet in self.container.demux(streams):
                stream_index, pts = packet.stream_index, packet.pts
                if pts is not None:
                    end_times[stream_index] = max(end_times[stream_index], pts + (packet.duration or 0))
                if stream_index == index and packet.size:
                    if (position := packet.pos) is not None:
                        self.end_position = position + packet.size
                    yield packet
        except av.FFmpegError:
            self.has_demuxing_error = True
        self.end_seconds = max(end_times[stream.index] * float(stream.time_base or 0) for stream in streams)
        yield None

    def decode_frames(self) -> Iterator[DecodedFrame]:
        """Yield the frames of `stream`. The tags between joined files, which arrive as packets, are no loss."""
        decoder, format_name = self.stream.codec_context, self.container.format.name
        if decoder.codec.lossless and not decoder.codec.lossy:
            decoder.options = {"err_detect": "crccheck+explode"}
        # FFmpeg also marks the last packet of a WAV file of unknown length, and the joint of two transport streams.
        is_flag_reliable, is_elementary = format_name not in ("wav", "mpegts"), format_name in ELEMENTARY_FORMATS
        is_ignoring_errors = is_elementary or format_name in BROADCAST_FORMATS
        lost_bytes, previous_packet = None, None
        for packet in self.demux_packets():
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                if packet is not None and not is_ignoring_errors:
                    is_ignoring_errors = is_elementary and bool(TAG_PATTERN.match(bytes(packet)))
                    lost_bytes = lost_bytes if is_ignoring_errors else (lost_bytes or 0) + packet.size
                continue
            if lost_bytes and format_name == "aac" and previous_packet is not None and packet is not None:
                lost_bytes = max(lost_bytes, self.measure_distance(previous_packet, packet))
            previous_packet = packet
            for frame in frames:
                yield DecodedFrame(frame, packet, lost_bytes)
                is_corrupt = frame.is_corrupt or (is_flag_reliable and packet is not None and packet.is_corrupt)
                lost_bytes, is_ignoring_errors = 0 if is_corrupt else None, False
        self.has_lost_end = lost_bytes is not None

    def measure_distance(self, first_packet: Any, second_packet: Any) -> int:
        """Return the bytes between two packets. The AAC demuxer drops what has no sync word, and does not count it."""
        start = find_marker(self.file, bytes(first_packet), first_packet.pos or 0) or 0
        stop = find_marker(self.file, bytes(second_packet), start + first_packet.size)
        return 0 if stop is None else stop - start - first_packet.size

    def get_stated_seconds(self) -> float | None:
        """Return the duration that the header states, or None if there is none or FFmpeg may have estimated it."""
        container, stream, format_name = self.container, self.stream, self.container.format.name
        if format_name == MP4_FORMAT:
            return stream.duration and stream.duration * float(stream.time_base)
        if format_name == "avi":
            # FFmpeg scales the duration to the size of a truncated file, but not the length in the stream's header.
            return stream.frames * float(stream.time_base) if stream.frames < AVI_UNKNOWN_LENGTH else None
        if not container.duration or format_name in ("ogg", *BROADCAST_FORMATS):
            return None
        seconds = container.duration / av.time_base
        may_be_estimated = seconds * (stream.codec_context.bit_rate or 0) / 8 < 1.01 * container.size
        return None if format_name in UNTIMED_FORMATS and may_be_estimated else seconds

    def find_successor(self) -> int | None:
        """Return the offset of the file that follows the packets that FFmpeg has read, if there is one."""
        if (format_name := self.container.format.name) not in PART_MARKERS or not self.end_position:
            return None
        marker, marker_offset = PART_MARKERS[format_name]
        position: int | None = self.offset + self.end_position
        while position is not None and (position := find_marker(self.file, marker, position)) is not None:
            self.file.seek(position - marker_offset)
            if format_name == "ogg" or self.file.read(4).startswith((b"RIFF", b"RF64", b"\0\0\0")):
                return position - marker_offset
            position += 1
        return None

    def describe_truncation(self, is_last: bool) -> str | None:
        """Return how the end of this part is missing, or None if it is complete."""
        format_name = self.container.format.name
        has_other_streams = format_name not in (MP4_FORMAT, "avi") and self.container.streams.video
        tolerance = VIDEO_TOLERANCE_SECONDS if has_other_streams else DURATION_TOLERANCE_SECONDS
        # Some muxers count the encoder's delay in the duration.
        tolerance += 2 * self.stream.codec_context.frame_size / (self.stream.codec_context.sample_rate or math.inf)
        if (seconds := self.get_stated_seconds()) and self.end_seconds < seconds - tolerance:
            return f"it ends at {self.end_seconds:.2f} s of the {seconds:.2f} s that its header states"
        is_cut = self.has_lost_end or (self.has_demuxing_error and is_last)
        if format_name == "caf" and is_cut:
            is_cut = find_marker(self.file, CAF_UNKNOWN_SIZE_MARKER, 0) is None
        elif format_name == "mpegts":
            is_cut |= all(self.container.size % size for size in TRANSPORT_PACKET_SIZES)
        elif format_name == "ogg" and is_last:
            # Some messengers write Opus without the mark on the last page.
            is_cut |= not is_ogg_complete(self.file, self.stream.codec_context.codec.canonical_name != "opus")
        return f"its end, at about {self.end_seconds:.2f} s, is missing or cannot be decoded" if is_cut else None


def open_parts(
    path: Path, track_index: int | None, options: Mapping[str, str], reporter: DamageReporter
) -> Generator[Part]:
    """Yield each part of `path`, whose frames the caller reads before it asks for the next one."""
    offset: int | None = 0
    while offset is not None:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            # FFmpeg's FLAC parser drops frames around a joint, so it is given one stream at a time.
            is_flac = find_marker(file, FLAC_MARKER, offset, offset + 1) is not None
            stop = find_marker(file, FLAC_MARKER, offset + 1) if is_flac else None
            try:
                context = open_container(path, track_index, offset=offset, stop=stop, options=options)
                part = Part(*stack.enter_context(context), file, offset)
            except AudioError:
                if not offset:
                    raise
                reporter.report_damage(TRUNCATED, f"the file that is joined to it at byte {offset} cannot be read")
                return
            yield part
            offset = stop or part.find_successor()
            if description := part.describe_truncation(offset is None):
                reporter.report_damage(TRUNCATED, description)
