"""The input of an enhancement, as the source of all that is not samples."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from dse_sb.audio.channel_layouts import Layout, decode_mask, get_stream_layout
from dse_sb.audio.formats import AudioFormat
from dse_sb.audio.metadata import chunks
from dse_sb.audio.metadata.description import Metadata, clean_tags, is_picture, read_metadata
from dse_sb.errors import AudioError

VARIABLE_RATE_CODECS, ESTIMATE_PACKET_COUNT = ("aac", "opus"), 250
# What a container may say about a picture stream, by FFmpeg's name of its side data.
PICTURE_PROPERTIES = {
    "display_matrix": "rotation",
    "frame_cropping": "cropping",
    "stereo_3d": "3D layout",
    "spherical": "spherical projection",
    "icc_profile": "ICC profile",
    "dovi_conf": "Dolby Vision configuration",
    "mastering_display_metadata": "HDR mastering display",
    "content_light_level": "HDR light level",
}


@dataclass
class StreamInfo:
    """A stream of a container.

    Attributes:
        media_type: "audio", "video", "subtitle", "attachment" or "data".
        label: How messages refer to it.
        codec_name: FFmpeg's name of the codec.
        tags: The tags that describe the recording.
        layout: The channel layout of audio.
        bit_rate: The bit rate of audio, or 0 if it is unknown.
        track_index: The index of audio among the audio streams.
        properties: The values of `PICTURE_PROPERTIES` that a video stream has.
    """

    media_type: str
    label: str
    codec_name: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    layout: Layout = ()
    bit_rate: int = 0
    track_index: int = 0
    properties: list[str] = field(default_factory=list)


@dataclass
class Contents:
    """What FFmpeg finds in a file. `streams` has all but the cover art, by their index in the container."""

    metadata: Metadata = field(default_factory=Metadata)
    streams: dict[int, StreamInfo] = field(default_factory=dict)
    default_index: int = 0


def describe_stream(stream: Any) -> StreamInfo:
    """Return the description of PyAV's `stream`."""
    decoder, tags = stream.codec_context, clean_tags(stream.metadata)
    codec_name = decoder.codec.canonical_name if decoder else stream.name
    codec_name = codec_name or ("timecode" if "timecode" in tags else tags.get("handler_name", "unknown"))
    info = StreamInfo(stream.type, f"{stream.type} stream {stream.index} ({codec_name})", codec_name, tags)
    if stream.type == "audio":
        info.track_index = [other.index for other in stream.container.streams.audio].index(stream.index)
        info.label = f"audio track {info.track_index}"
        info.layout, info.bit_rate = (get_stream_layout(stream), decoder.bit_rate or 0) if decoder else ((), 0)
    elif stream.type == "video" and decoder:
        info.properties = [label for name, label in PICTURE_PROPERTIES.items() if name in decoder.coded_side_data]
    return info


@contextmanager
def open_input_container(source: Path | BinaryIO) -> Iterator[tuple[Any, Any]]:
    """Yield the container in `source`, a path or the chunks of a WAV stream, and its default audio stream."""
    import av

    from dse_sb.audio.media_reader import convert_errors, open_container

    if isinstance(source, Path):
        with open_container(source) as result:
            yield result
        return
    source.seek(0)
    with convert_errors(Path("-"), "cannot read the WAV header"):
        container = av.open(source, "r", "wav")
    with container:
        yield container, container.streams.audio[0]


def estimate_bit_rates(container: Any, streams: dict[int, StreamInfo]) -> None:
    """Measure the bit rate of each audio stream whose header has none, as in Matroska, on its first packets."""
    import av

    indices = [
        index for index, stream in streams.items() if stream.codec_name in VARIABLE_RATE_CODECS and not stream.bit_rate
    ]
    totals = {index: [0.0, 0.0] for index in indices}
    with suppress(av.FFmpegError):
        for packet in islice(container.demux(indices), ESTIMATE_PACKET_COUNT) if indices else ():
            totals[packet.stream.index][0] += 8 * packet.size
            totals[packet.stream.index][1] += float((packet.duration or 0) * packet.time_base)
    for index, (bit_count, seconds) in totals.items():
        streams[index].bit_rate = round(bit_count / seconds) if seconds > 0 else 0


def read_contents(source: Path | BinaryIO) -> Contents:
    """Return the contents of `source`, which are empty if FFmpeg cannot open it."""
    with suppress(AudioError), open_input_container(source) as (container, audio_stream):
        streams = {
            stream.index: describe_stream(stream)
            for stream in container.streams
            # The demuxer of MP4 marks the text track that it has turned into chapters as discarded.
            if not (is_picture(stream) and not stream.frames) and stream.discard.name != "all"
        }
        contents = Contents(read_metadata(container, audio_stream), streams, audio_stream.index)
        estimate_bit_rates(container, streams)
        return contents
    return Contents()


class InputFile:
    """The file or WAV stream from which `audio_format` was read. Only `contents` loads PyAV."""

    def __init__(self, audio_format: AudioFormat, stack: ExitStack) -> None:
        self.path, self.source = audio_format.path, audio_format.path or audio_format.stream_chunks
        self.file = (
            stack.enter_context(self.path.open("rb")) if self.path else audio_format.stream_chunks or io.BytesIO()
        )
        self.chunk_layout = chunks.detect_layout(self.file)
        self.wav_extension = chunks.read_wav_extension(self.file) if self.chunk_layout is chunks.WAV else None

    @cached_property
    def contents(self) -> Contents:
        """The streams and metadata."""
        return Contents() if self.source is None else read_contents(self.source)

    def get_stream_index(self, audio_format: AudioFormat) -> int:
        """Return the index in the container of the track that has `audio_format`."""
        return self.contents.default_index if audio_format.stream_index is None else audio_format.stream_index

    def get_stream(self, audio_format: AudioFormat) -> StreamInfo:
        """Return the description of the track that has `audio_format`."""
        return self.contents.streams.get(self.get_stream_index(audio_format), StreamInfo("audio", "audio track 0"))

    def get_layout(self, audio_format: AudioFormat) -> Layout:
        """Return the layout of the track that has `audio_format`, if it has more than two channels."""
        if audio_format.channel_count <= 2:
            return ()
        if self.chunk_layout is chunks.WAV:
            return decode_mask(self.wav_extension[0] if self.wav_extension else 0, audio_format.channel_count)
        layout = self.get_stream(audio_format).layout
        return layout if len(layout) == audio_format.channel_count else ()
