"""Block-wise writing through FFmpeg, with the input's tags, cover art and picture streams."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.stream import Disposition

from dse_sb.audio.formats import MEDIA_CODECS, VIDEO_SUFFIXES, AudioFormat, WriteBlock, quantize_samples
from dse_sb.audio.media_reader import convert_errors, open_container, read_tags
from dse_sb.errors import AudioError

logger = logging.getLogger(__name__)

ENCODER_NAMES = {"mp3": "libmp3lame", "opus": "libopus"}
LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
COVER_ART_SUFFIXES = (".flac", ".mp3", ".m4a", ".m4b")
MP4_BRANDS = {".m4a": "M4A ", ".m4b": "M4B ", ".m4v": "M4V "}
MP4_SUFFIXES = (".mp4", ".mov", ".3gp", *MP4_BRANDS)
MAX_DEFAULT_BIT_RATE, DEFAULT_BITS_PER_SAMPLE = 96_000, 3


class MediaWriter:
    """Encodes audio into `container`, interleaved with the packets that it copies from the input file."""

    def __init__(self, container: Any, name: Path, audio_format: AudioFormat, source: tuple[Any, Any] | None) -> None:
        self.container, self.name, self.suffix = container, name, name.suffix.lower()
        self.audio_format, self.sample_index, self.copied_seconds = audio_format, 0, -np.inf
        self.copies: dict[int, Any] = {}
        self.packets: Iterator[Any] = iter(())
        if source is None:
            self.add_audio_stream(None)
            return
        source_container, source_audio = source
        container.metadata.update(read_tags(source_container, source_audio))
        for stream in source_container.streams:
            if stream.index == source_audio.index:
                self.add_audio_stream(stream)
            elif self.suffix in VIDEO_SUFFIXES or (
                self.suffix in COVER_ART_SUFFIXES and stream.disposition & Disposition.attached_pic
            ):
                self.add_copy(stream)
        container.set_chapters(source_container.chapters())
        if self.suffix in VIDEO_SUFFIXES:
            self.sample_index = round((source_audio.start_time or 0) * source_audio.time_base * self.sample_rate)
        if self.copies:
            packets = source_container.demux([source_container.streams[index] for index in self.copies])
            self.packets = (packet for packet in packets if packet.size)

    def add_audio_stream(self, source: Any) -> None:
        """Add the stream to encode. It has the codec, channel layout and bit rate of `source` where possible."""
        audio_format, decoder = self.audio_format, source and source.codec_context
        is_same_codec = decoder is not None and decoder.codec.canonical_name in MEDIA_CODECS[self.suffix]
        codec_name = decoder.codec.canonical_name if is_same_codec else MEDIA_CODECS[self.suffix][0]
        codec = av.Codec(ENCODER_NAMES.get(codec_name, codec_name), "w")
        max_channel_count = 2 if codec_name == "mp3" else max(LAYOUTS)
        if audio_format.channel_count > max_channel_count:
            raise AudioError(
                f"{self.name}: {codec_name} holds at most {max_channel_count} channels, "
                f"not {audio_format.channel_count}: use .wav"
            )
        rates = getattr(codec, "audio_rates", None) or [audio_format.sample_rate]
        self.sample_rate = min((rate for rate in rates if rate >= audio_format.sample_rate), default=max(rates))
        has_layout = is_same_codec and "channels" not in decoder.layout.name
        self.layout = decoder.layout.name if has_layout else LAYOUTS[audio_format.channel_count]
        self.stream = self.container.add_stream(codec.name, self.sample_rate, layout=self.layout)
        encoder = self.stream.codec_context
        encoder.time_base = Fraction(1, self.sample_rate)
        # The bit depth of an integer codec, or None for a floating-point one.
        self.bit_depth = None
        if codec_name in ("flac", "alac"):
            self.bit_depth = 16 if audio_format.bit_depth <= 16 else 24
            encoder.format = ("s16" if self.bit_depth == 16 else "s32") + "p" * (codec_name == "alac")
        elif codec_name.startswith("pcm_"):
            self.bit_depth = int(codec_name[5:7]) if codec_name[4] == "s" else None
        else:
            encoder.format = "flt" if codec_name == "opus" else "fltp"
            bit_rate = (
                min(MAX_DEFAULT_BIT_RATE, DEFAULT_BITS_PER_SAMPLE * self.sample_rate) * audio_format.channel_count
            )
            encoder.bit_rate = max(bit_rate, (decoder.bit_rate or 0) if is_same_codec else 0)
        if source is not None:
            self.stream.disposition = source.disposition
            self.stream.metadata.update({key: source.metadata[key] for key in source.metadata.keys() & {"language"}})

    def add_copy(self, source: Any) -> None:
        """Add a stream that receives the packets of `source` unchanged, if the container can hold it."""
        try:
            if source.type == "data":
                raise ValueError("data streams are not copied")
            stream = self.container.add_stream_from_template(source, opaque=True)
        except ValueError as error:
            if source.type == "video" and not source.disposition & Disposition.attached_pic:
                raise AudioError(f"{self.name}: cannot copy the picture stream ({error}): use .mkv") from error
            logger.warning("%s: omitting %s stream %d: %s", self.name, source.type, source.index, error)
            return
        stream.disposition = source.disposition
        stream.metadata.update(source.metadata)
        self.copies[source.index] = stream

    def copy_packets(self, end_seconds: float) -> None:
        """Copy the input's packets until one of them is later than `end_seconds`."""
        while self.copied_seconds <= end_seconds and (packet := next(self.packets, None)) is not None:
            if packet.dts is not None:
                self.copied_seconds = float(packet.dts * packet.time_base)
            packet.stream = self.copies[packet.stream.index]
            self.container.mux(packet)

    def write_block(self, block: np.ndarray) -> None:
        """Append `block`, `[time, channels]`."""
        samples = quantize_samples(block, self.bit_depth) if self.bit_depth else block.astype(np.float32, order="C")
        sample_format = {"int16": "s16", "int32": "s32", "float32": "flt"}[samples.dtype.name]
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), sample_format, self.layout)
        frame.sample_rate, frame.pts, frame.time_base = (
            self.sample_rate,
            self.sample_index,
            Fraction(1, self.sample_rate),
        )
        self.sample_index += len(block)
        self.encode_frame(frame)

    def encode_frame(self, frame: Any) -> None:
        """Encode and write `frame`. None flushes the encoder and copies the remaining packets."""
        self.copy_packets(np.inf if frame is None else self.sample_index / self.sample_rate)
        for packet in self.stream.encode(frame):
            if packet.pts < 0 and self.suffix == ".aac":
                # A raw AAC stream cannot mark the encoder's delay, so the packet before time 0 is dropped.
                continue
            if packet.pts < 0 and self.suffix == ".mp3":
                mark_whole_delay(packet)
            self.container.mux(packet)


def mark_whole_delay(packet: Any) -> None:
    """Mark all samples up to time 0 as the encoder's delay.

    Below 32 kHz the delay spans two packets, but FFmpeg's MP3 muxer reads only the first, which would shift the audio.
    """
    if packet.has_sidedata("skip_samples"):
        side_data = packet.get_sidedata("skip_samples")
        side_data.update((-packet.pts).to_bytes(4, "little") + bytes(side_data)[4:])
        packet.set_sidedata(side_data)


@contextmanager
def open_media_writer(path: Path, name: Path, audio_format: AudioFormat) -> Iterator[tuple[WriteBlock, int]]:
    """Yield a function that appends a block to `path`, and the sample rate that the block must have.

    Error messages refer to the file as `name`.
    """
    with ExitStack() as stack, convert_errors(name, "cannot write audio"):
        source = stack.enter_context(open_container(audio_format.path)) if audio_format.path else None
        suffix, muxer, options = name.suffix.lower(), None, {}
        if suffix in MP4_SUFFIXES:
            # The edit list, which marks the exact length, is by default in milliseconds.
            options["movie_timescale"] = str(audio_format.sample_rate)
        if suffix in MP4_BRANDS:
            # PyAV refuses cover art for the "ipod" muxer that these suffixes select.
            muxer, options["brand"] = "mp4", MP4_BRANDS[suffix]
        with av.open(str(path.absolute()), "w", muxer, container_options=options) as container:
            writer = MediaWriter(container, name, audio_format, source)
            yield writer.write_block, writer.sample_rate
            writer.encode_frame(None)
