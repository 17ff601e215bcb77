"""Copying the packets of the streams that are not enhanced: pictures, subtitles, timecode and other audio tracks."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import av

from dse_sb.audio import vfw_mode
from dse_sb.audio.formats import MEDIA_FORMATS
from dse_sb.audio.media_encoder import can_write
from dse_sb.audio.output import Output

# In a format whose clock may restart, a step outside this range, in seconds, is a new clock, as it is for the audio.
MIN_STEP_SECONDS, MAX_STEP_SECONDS = -0.5, 600


def has_clock_resets(container: Any) -> bool:
    """Return whether the clock of the input `container` starts anywhere and may restart, as in MPEG-TS."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def add_template_stream(container: Any, source: Any, keeps_codec_tag: bool = False) -> Any:
    """Add a stream to the output `container` that takes the packets of `source`, and return it."""
    stream = container.add_stream_from_template(source, opaque=True)
    if keeps_codec_tag:
        stream.codec_context.codec_tag = source.codec_context.codec_tag
    is_new_avi = container.format.name == "avi" != source.container.format.name
    if is_new_avi and source.type == "video" and source.guessed_rate:
        # AVI stores an empty frame for each unused tick.
        stream.time_base = 1 / source.guessed_rate
    return stream


def has_length_prefixes(source: Any) -> bool:
    """Return whether the video stream `source` frames H.264 or HEVC as MP4 does, and not with AVI's start codes."""
    decoder = source.codec_context
    return bool(decoder and decoder.name in ("h264", "hevc") and (decoder.extradata or b"").startswith(b"\1"))


def copy_pixel_aspect(source: Any, stream: Any) -> None:
    """Give the video `stream` the pixel aspect of `source`. The container's overrides the codec's."""
    if source.sample_aspect_ratio and stream.codec_context:
        # PyAV warns that the stream's property will no longer set the codec's.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            stream.sample_aspect_ratio = stream.codec_context.sample_aspect_ratio = source.sample_aspect_ratio


@dataclass
class Copy:
    """An output stream. `offset` is added to the input's timestamps. All three integers are in its time base."""

    stream: Any
    offset: int
    vfw_codec_private: bytes | None = None
    last_dts: int | None = None
    last_duration: int = 1


class StreamCopier:
    """Copies streams from the container `source` to `container`, with the time `origin_seconds` moved to 0."""

    def __init__(self, source: Any, container: Any, output: Output, origin_seconds: float) -> None:
        self.source, self.container, self.output, self.origin_seconds = source, container, output, origin_seconds
        self.copies: dict[int, Copy] = {}
        self.packets, self.copied_seconds = self.read_packets(), -math.inf
        # AVI and ASF store no presentation times.
        source.flags |= av.container.Flags.gen_pts.value

    def add_stream(self, source: Any) -> Any:
        """Return a new stream that receives the packets of `source`, or None if the output cannot hold it."""
        muxer, is_video, codec_private = MEDIA_FORMATS[self.output.suffix][0], source.type == "video", None
        if is_video and muxer == "avi" and has_length_prefixes(source):
            return None
        candidates = [partial(add_template_stream, source=source)]
        # A codec tag such as "hvc1" means the same only within the family of QuickTime, or that of AVI.
        if is_video and source.codec_context and muxer in self.source.format.name.split(","):
            candidates.insert(0, partial(add_template_stream, source=source, keeps_codec_tag=True))
        if add_stream := next((candidate for candidate in candidates if can_write(muxer, candidate)), None):
            stream = add_stream(self.container)
        elif is_video and muxer == "matroska" and (codec_private := vfw_mode.build_codec_private(source)):
            stream = vfw_mode.add_placeholder_stream(self.container, source, codec_private)
        else:
            return None
        if is_video:
            copy_pixel_aspect(source, stream)
        if source.type != "attachment":
            self.copies[source.index] = Copy(stream, -round(self.origin_seconds / source.time_base), codec_private)
        return stream

    def rename_codecs(self, path: Path) -> None:
        """Complete the closed output file `path`."""
        for copy in self.copies.values():
            if copy.vfw_codec_private:
                vfw_mode.rename_placeholder_codec(path, copy.vfw_codec_private)

    def read_packets(self) -> Iterator[Any]:
        """Yield the packets of the copied streams, and report damage."""
        corrupt_indices, cause = set(), ""
        try:
            for packet in self.source.demux(list(self.copies)) if self.copies else ():
                if packet.is_corrupt:
                    corrupt_indices.add(packet.stream.index)
                if packet.size:
                    yield packet
        except av.FFmpegError as error:
            cause = f"the copied streams end at {max(self.copied_seconds, 0):.2f} s: {error.strerror}"
        streams = self.output.input_file.contents.streams
        causes = [
            f"{streams[index].label} has incomplete packets" for index in sorted(corrupt_indices & streams.keys())
        ]
        for message in filter(None, [*causes, cause]):
            if self.output.on_damage:
                self.output.on_damage(f"{self.output.input_file.path}: damaged: {message}")

    def copy_packets(self, end_seconds: float) -> None:
        """Copy the input's packets until one of them is later than `end_seconds`."""
        while self.copied_seconds <= end_seconds and (packet := next(self.packets, None)) is not None:
            copy = self.copies[packet.stream.index]
            self.adjust_timestamps(packet, copy)
            if packet.dts is not None:
                self.copied_seconds = float(packet.dts * packet.time_base)
            packet.stream = copy.stream
            self.container.mux(packet)

    def adjust_timestamps(self, packet: Any, copy: Copy) -> None:
        """Move `packet` to the output's clock, on which muxers need decoding times that never decrease."""
        expected_dts = 0 if copy.last_dts is None else copy.last_dts + copy.last_duration
        if packet.dts is None and packet.pts is None:
            packet.dts = expected_dts - copy.offset
        if packet.dts is not None and copy.last_dts is not None and has_clock_resets(self.source):
            step = packet.dts + copy.offset - expected_dts
            if not MIN_STEP_SECONDS < step * float(packet.time_base) < MAX_STEP_SECONDS:
                copy.offset -= step
        packet.pts = (packet.dts if packet.pts is None else packet.pts) + copy.offset
        if packet.dts is not None:
            packet.dts += copy.offset
            if copy.last_dts is not None:
                is_strict = not self.container.format.flags & av.format.Flags.ts_nonstrict.value
                packet.dts = max(packet.dts, copy.last_dts + is_strict)
            # The Video for Windows mode stores decoding times.
            packet.pts = packet.dts if copy.vfw_codec_private else max(packet.pts, packet.dts)
            copy.last_dts, copy.last_duration = packet.dts, packet.duration or copy.last_duration
