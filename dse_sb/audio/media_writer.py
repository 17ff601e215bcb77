"""Writing through FFmpeg: the encoded tracks, interleaved with the streams that are copied from the input."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.stream import Disposition

from dse_sb.audio.formats import MEDIA_FORMATS, MULTITRACK_SUFFIXES, VIDEO_SUFFIXES, AudioSource
from dse_sb.audio.media_encoder import TrackEncoder, choose_encoding
from dse_sb.audio.media_reader import convert_errors, open_container
from dse_sb.audio.metadata import chunks, mp4
from dse_sb.audio.metadata.description import Metadata, clean_tags, decode_tags, is_picture
from dse_sb.audio.output import Output
from dse_sb.audio.reading import open_reader
from dse_sb.audio.stream_copier import StreamCopier, has_clock_resets
from dse_sb.errors import AudioError

logger = logging.getLogger(__name__)

MP4_MUXERS = ("mp4", "mov", "3gp")
# PyAV refuses cover art for the "ipod" muxer that these suffixes would select.
MP4_BRANDS = {".m4a": "M4A ", ".m4b": "M4B ", ".m4v": "M4V "}
# The other muxers' files get their metadata from `dse_sb.audio.metadata`.
TAGGING_MUXERS = (*MP4_MUXERS, "matroska", "webm", "avi", "caf")
MAX_AIFF_BYTES, AAC_FRAME_SAMPLES = 2**32 - 2**27, 1024
PICTURE_CODECS = {"jpeg": "mjpeg", "png": "png", "bmp": "bmp"}


class MediaWriter:
    """Fills the output `container` with `tracks` and with all else that it can hold of the input."""

    def __init__(self, container: Any, output: Output, tracks: Sequence[AudioSource], stack: ExitStack) -> None:
        self.container, self.output, self.stack, self.input_file = container, output, stack, output.input_file
        self.muxer = MEDIA_FORMATS[output.suffix][0]
        self.encoders: list[TrackEncoder] = []
        self.picture_packets: list[Any] = []
        self.copier: StreamCopier | None = None
        self.origin_seconds = tracks[0][0].start_seconds
        streams = self.input_file.contents.streams
        if output.suffix not in MULTITRACK_SUFFIXES or self.input_file.path is None or not streams:
            self.add_encoder(tracks[0], output)
            return
        source = stack.enter_context(open_container(self.input_file.path))[0]
        indices = [
            index for index in streams if streams[index].media_type != "video" or output.suffix in VIDEO_SUFFIXES
        ]
        if sum(streams[index].media_type in ("audio", "video", "subtitle") for index in indices) > 1:
            self.origin_seconds = (source.start_time or 0) / av.time_base if has_clock_resets(source) else 0
        self.copier = StreamCopier(source, container, output, self.origin_seconds)
        tracks_by_index = {self.input_file.get_stream_index(track[0]): track for track in tracks}
        for index in sorted({*indices, *tracks_by_index}):
            source_stream, track = source.streams[index], tracks_by_index.get(index)
            stream = self.add_encoder(track, output) if track else self.add_copy(self.copier, source_stream)
            if stream is not None:
                output.stream_indices.append(index)
                stream.disposition = source_stream.disposition
                stream.metadata.update(self.get_stream_tags(source_stream))

    def get_stream_tags(self, source: Any) -> dict[str, str]:
        """Return the tags for the output's counterpart of the stream `source`."""
        is_copied = self.copier is not None and source.index in self.copier.copies
        tags = decode_tags(source.metadata) if is_copied else clean_tags(source.metadata)
        # FFmpeg reads an MP4 track's title as "name", and writes it from "title".
        if "name" in tags and "title" not in tags:
            tags["title"] = tags.pop("name")
        # In Ogg, these are the file's tags.
        return {} if source.container.format.name == "ogg" and not is_copied else tags

    def add_encoder(self, track: AudioSource, output: Output) -> Any:
        """Add a stream that encodes `track`, and return it."""
        self.encoders.append(TrackEncoder(self.container, output, track, track[0].start_seconds - self.origin_seconds))
        return self.encoders[-1].stream

    def add_copy(self, copier: StreamCopier, source: Any) -> Any:
        """Add a stream with the content of `source` and return it, or return None if the output cannot hold it."""
        output, info = self.output, self.input_file.contents.streams[source.index]
        if (source.type == "data" and not self.can_copy_data(source)) or (
            source.type == "audio" and not source.codec_context
        ):
            return None
        if (stream := copier.add_stream(source)) is not None:
            if source.type == "audio":
                logger.info("%s: %s is copied unchanged; --audio-track selects it", output.name, info.label)
            return stream
        if source.type == "video" and not is_picture(source):
            advice = "write only the audio, as .wav" if output.suffix == ".mkv" else "use .mkv"
            raise AudioError(f"{output.name}: cannot copy the picture stream ({info.codec_name}): {advice}")
        if source.type == "audio" and self.input_file.path:
            with suppress(AudioError):
                reader = open_reader(self.input_file.path, track_index=info.track_index, on_damage=output.on_damage)
                stream = self.add_encoder(self.stack.enter_context(reader), replace(output, sample_rate=None))
                output.warnings.append(
                    f"{info.label} is not enhanced, but re-encoded: the format cannot hold {info.codec_name}"
                )
        return stream

    def can_copy_data(self, source: Any) -> bool:
        """Return whether the data stream `source` is timecode or GoPro telemetry, the two that FFmpeg can write."""
        if self.muxer not in source.container.format.name.split(","):
            return False
        return source.name == "bin_data" or (self.muxer == "mov" and "timecode" in source.metadata)

    def add_metadata(self, metadata: Metadata, has_pictures: bool) -> None:
        """Pass `metadata` to the muxer."""
        self.container.metadata.update(metadata.tags)
        time_base = Fraction(1, 1_000_000)
        self.container.set_chapters(
            [
                {
                    "id": index + 1,
                    "start": max(round(chapter.start_seconds / time_base), 0),
                    "end": max(round(chapter.end_seconds / time_base), 0),
                    "time_base": time_base,
                    "metadata": {"title": chapter.title},
                }
                for index, chapter in enumerate(metadata.chapters)
            ]
        )
        for index, picture in enumerate(metadata.pictures if has_pictures else ()):
            if self.muxer == "matroska":
                file_name = picture.file_name or f"cover{index or ''}.{picture.image_type.replace('jpeg', 'jpg')}"
                self.container.add_attachment(file_name, f"image/{picture.image_type}", picture.data)
            elif self.muxer == "mp4" and picture.image_type in PICTURE_CODECS and picture.width:
                codec_name, packet = PICTURE_CODECS[picture.image_type], av.Packet(picture.data)
                packet.stream = self.container.add_mux_stream(codec_name, width=picture.width, height=picture.height)
                packet.stream.disposition, packet.pts, packet.dts = Disposition.attached_pic, 0, 0
                self.picture_packets.append(packet)

    def write_packets(self) -> None:
        """Encode all tracks and copy all streams, in the order of their times."""
        self.container.start_encoding()
        self.container.mux(self.picture_packets)
        while encoders := [encoder for encoder in self.encoders if not encoder.is_finished]:
            encoder = min(encoders, key=lambda encoder: encoder.seconds)
            if self.copier:
                self.copier.copy_packets(encoder.seconds)
            self.container.mux(encoder.encode_block())
            if self.muxer == "aiff" and Path(self.container.name).stat().st_size > MAX_AIFF_BYTES:
                raise AudioError(f"{self.output.name}: AIFF holds at most 4 GiB: use .wav, .caf or .flac")
        if self.copier:
            self.copier.copy_packets(math.inf)
        if self.muxer == "adts" and (padding_count := -self.encoders[0].frame_index % AAC_FRAME_SAMPLES):
            self.output.warnings.append(f"raw AAC cannot mark its end, so {padding_count} samples are added; .m4a can")


def read_movie_metadata(output: Output) -> mp4.MovieMetadata | None:
    """Return the input's metadata boxes, if the output can take them as they are."""
    file = output.input_file.file
    # Music players read only iTunes tags, which QuickTime files lack.
    if MEDIA_FORMATS[output.suffix][0] not in MP4_MUXERS or (
        output.suffix in (".m4a", ".m4b") and mp4.is_quicktime(file)
    ):
        return None
    return mp4.read_movie_metadata(file)


def build_muxer_options(output: Output, sample_rate: int, movie: mp4.MovieMetadata | None) -> dict[str, str]:
    """Return the options of the muxer."""
    muxer, options = MEDIA_FORMATS[output.suffix][0], {"flush_packets": "1"} if output.is_live else {}
    if muxer == "mp3":
        options["id3v2_version"] = "0"
    if muxer in ("matroska", "webm") and output.is_live:
        options["cluster_time_limit"] = "1000"
    if muxer == "matroska":
        # `vfw_mode` changes the header afterwards.
        options["write_crc32"] = "0"
    if muxer in MP4_MUXERS:
        # The edit list, which marks the exact length, is by default in milliseconds.
        options["movie_timescale"] = str(sample_rate)
        # The boxes for Dolby Vision, 3D and spherical pictures are not part of the standard.
        options["strict"] = "unofficial"
        if output.is_live:
            # The file consists of playable fragments until it is closed.
            options |= {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
        elif movie is None or movie.has_fast_start:
            options["movflags"] = "faststart"
    return options | ({"brand": MP4_BRANDS[output.suffix]} if output.suffix in MP4_BRANDS else {})


def write_media(path: Path, output: Output, tracks: Sequence[AudioSource]) -> None:
    """Write `tracks` to `path`, with the input's other streams and, for `TAGGING_MUXERS`, its metadata."""
    muxer, movie = MEDIA_FORMATS[output.suffix][0], read_movie_metadata(output)
    options = build_muxer_options(output, choose_encoding(output, tracks[0][0]).sample_rate, movie)
    with ExitStack() as stack, convert_errors(output.name, "cannot write audio"):
        # In a relative path, FFmpeg would take the text before a colon for a protocol.
        with av.open(str(path.absolute()), "w", muxer, container_options=options) as container:
            writer = MediaWriter(container, output, tracks, stack)
            if muxer in TAGGING_MUXERS:
                metadata = output.get_metadata()
                metadata.tags |= mp4.build_placeholder_tags(movie) if movie else {}
                writer.add_metadata(metadata, has_pictures=movie is None)
            writer.write_packets()
        if writer.copier:
            writer.copier.rename_codecs(path)
        if muxer == "caf" and writer.encoders[0].encoding.codec_name == "alac":
            chunks.repair_alac_header(path, writer.encoders[0].encoding.bit_depth)
        if movie:
            mp4.write_movie_metadata(path, movie)
