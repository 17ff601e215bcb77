"""Random access to compressed audio, from the packets that a complete decode has located."""

import bisect
import itertools
import zlib
from array import array
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av

from dse_sb.audio.media_parts import ELEMENTARY_FORMATS, Part
from dse_sb.audio.media_reader import open_container

# The least distance between indexed packets, which is decoded and dropped before a span. The bytes cover
# MP3's bit reservoir at the lowest bit rates.
PREROLL_FRAMES, PREROLL_BYTES = 2**14, 2**11
# A seek may end this many packets before its target.
MAX_SKIPPED_PACKET_COUNT = 20000


@dataclass
class SeekIndex:
    """Locates packets within frames `start` to `stop` of a file, which one decoder yields without a hole.

    `addresses` are timestamps, or if `format_name` is that of an elementary stream, byte offsets.
    """

    offset: int
    format_name: str
    start: int
    stop: int = 0
    preroll_bytes: int = 0
    frame_indices: array[int] = field(default_factory=lambda: array("q"))
    addresses: array[int] = field(default_factory=lambda: array("q"))
    checksums: array[int] = field(default_factory=lambda: array("I"))

    @classmethod
    def from_part(cls, part: Part, start: int) -> SeekIndex:
        """Return an empty index of the frames of `part` from `start` on."""
        return cls(part.offset, part.container.format.name, start)

    def add_packet(self, packet: Any, frame_index: int) -> None:
        """Note that the output of `packet` starts at `frame_index`, if that is far enough from the last entry."""
        self.preroll_bytes += packet.size
        if self.frame_indices and (
            frame_index < self.frame_indices[-1] + PREROLL_FRAMES or self.preroll_bytes < PREROLL_BYTES
        ):
            return
        if (address := packet.pos if self.format_name in ELEMENTARY_FORMATS else packet.pts) is not None:
            self.preroll_bytes = 0
            self.frame_indices.append(frame_index)
            self.addresses.append(address)
            self.checksums.append(zlib.crc32(packet))

    def find_entry(self, start: int, stop: int) -> int | None:
        """Return the entry from which frames `start` to `stop` can be decoded, if there is one with a predecessor."""
        entry = bisect.bisect_right(self.frame_indices, start) - 1
        return entry if entry > 0 and stop <= self.stop else None

    def decode_frames(self, path: Path, track_index: int | None, entry: int, stop: int) -> Generator[Any]:
        """Yield the frames from `entry` until frame `stop`, or nothing if the container cannot seek to it."""
        is_elementary = self.format_name in ELEMENTARY_FORMATS
        preroll_address, address = self.addresses[entry - 1 : entry + 1]
        offset = preroll_address if is_elementary else self.offset
        format_name = self.format_name if is_elementary else None
        context = open_container(path, track_index, offset=offset, format_name=format_name)
        with context as (container, stream), suppress(av.FFmpegError):
            if not is_elementary:
                container.seek(preroll_address, stream=stream)
            packets, decoder = container.demux(stream), stream.codec_context
            for packet in itertools.islice(packets, MAX_SKIPPED_PACKET_COUNT):
                current = (packet.pos or 0) + offset if is_elementary else packet.pts
                if current == address and zlib.crc32(packet) == self.checksums[entry]:
                    break
                if current is not None and current > address:
                    return
                if current is None or current >= preroll_address:
                    decode_packet(decoder, packet)
            else:
                return
            position = self.frame_indices[entry]
            for later_packet in itertools.chain([packet], packets):
                for frame in decode_packet(decoder, later_packet):
                    yield frame
                    if (position := position + frame.samples) >= stop:
                        return


def decode_packet(decoder: Any, packet: Any) -> list[Any]:
    """Return the frames of `packet`: none if it is a tag, or needs the packets before it."""
    try:
        return decoder.decode(packet)
    except av.FFmpegError:
        return []
