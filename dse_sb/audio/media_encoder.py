"""The choice of FFmpeg's encoder for an audio track, and the encoding of its blocks."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np

from dse_sb.audio.channel_layouts import Layout, normalize_surround
from dse_sb.audio.formats import FLOAT_SUBTYPES, MEDIA_FORMATS, AudioFormat, AudioSource, quantize_samples
from dse_sb.audio.input_file import StreamInfo
from dse_sb.audio.output import Output
from dse_sb.audio.pcm import choose_subtype, get_clipping_depth
from dse_sb.errors import AudioError

ENCODER_NAMES = {"mp3": "libmp3lame", "opus": "libopus"}
LOSSLESS_CODECS = ("flac", "alac")
PCM_CODECS = {
    "PCM_U8": ("pcm_u8", "pcm_s8"),
    "PCM_16": ("pcm_s16le", "pcm_s16be"),
    "PCM_24": ("pcm_s24le", "pcm_s24be"),
    "PCM_32": ("pcm_s32le", "pcm_s32be"),
    "FLOAT": ("pcm_f32le", "pcm_f32be"),
    "DOUBLE": ("pcm_f64le", "pcm_f64be"),
    "ALAW": ("pcm_alaw",),
    "ULAW": ("pcm_mulaw",),
}
# For a codec that cannot store the input's layout. Those without LFE come first, since lossy codecs low-pass it.
FALLBACK_LAYOUTS = {
    3: ("3.0",),
    4: ("4.0", "quad"),
    5: ("5.0",),
    6: ("hexagonal", "5.1"),
    7: ("7.0", "6.1(back)", "6.1"),
    8: ("octagonal", "7.1(wide)", "7.1"),
}
MAX_CHANNEL_COUNTS = {"mp3": 2, "ac3": 6, "eac3": 6, "aac": 8, "alac": 8, "flac": 8}
# Bit rates per channel.
MAX_DEFAULT_BIT_RATE, DEFAULT_BITS_PER_SAMPLE, MAX_OPUS_BIT_RATE = 96_000, 3, 256_000
# The gain that LAME applies at the nearest of these bit rates. Below 32 kHz, MP3 has none above the first.
LAME_GAINS = {160_000: 0.95, 192_000: 0.97, 224_000: 0.98, 256_000: 1.0}
MIN_MPEG1_RATE = 32_000
SAMPLE_FORMATS = {"int16": "s16", "int32": "s32", "float32": "flt", "float64": "dbl"}


@dataclass(frozen=True)
class Encoding:
    """The settings of an encoder. `bit_depth` is None for floating-point samples, and `bit_rate` is 0 if lossless."""

    codec_name: str
    sample_rate: int
    layout: str
    bit_depth: int | None = None
    bit_rate: int = 0

    def get_gain(self) -> float:
        """Return the factor by which the encoder changes the level."""
        if self.codec_name != "mp3":
            return 1.0
        bit_rate = self.bit_rate if self.sample_rate >= MIN_MPEG1_RATE else 0
        return LAME_GAINS[min(LAME_GAINS, key=lambda candidate: abs(candidate - bit_rate))]

    def add_stream(self, container: Any) -> Any:
        """Add a stream with these settings to the output `container`, and return it."""
        # LAME fails to flush at a constant bit rate. Opus stores channels without positions in mapping family 255.
        options = {"abr": "1"} if self.codec_name == "mp3" else {}
        if self.codec_name == "opus" and self.layout.endswith("channels"):
            options["mapping_family"] = "255"
        name = ENCODER_NAMES.get(self.codec_name, self.codec_name)
        stream = container.add_stream(name, self.sample_rate, options, layout=self.layout)
        encoder = stream.codec_context
        encoder.time_base = Fraction(1, self.sample_rate)
        if self.codec_name in LOSSLESS_CODECS:
            encoder.format = ("s16" if self.bit_depth == 16 else "s32") + "p" * (self.codec_name == "alac")
        elif self.bit_rate:
            encoder.format, encoder.bit_rate = "flt" if self.codec_name == "opus" else "fltp", self.bit_rate
        return stream


def can_write(muxer: str, add_stream: Callable[[Any], Any]) -> bool:
    """Return whether `muxer` accepts the stream that `add_stream` adds. FFmpeg checks most of it only in the header."""
    is_accepted = False
    try:
        with av.open(io.BytesIO(), "w", muxer) as container:
            add_stream(container)
            container.start_encoding()
            is_accepted = True
    except av.FFmpegError, ValueError:
        pass
    return is_accepted


def list_codecs(output: Output, audio_format: AudioFormat, source: StreamInfo) -> list[str]:
    """Return the codecs to try, the input's own first."""
    muxer, codecs = MEDIA_FORMATS[output.suffix]
    is_pcm, path = source.codec_name.startswith("pcm_"), output.input_file.path
    # Few players accept PCM in MP4, but some cameras record it.
    keeps_pcm = is_pcm and ("pcm" in codecs or (muxer == "mp4" and path and path.suffix.lower() == output.suffix))
    if not keeps_pcm and (source.codec_name in codecs or codecs[0] != "pcm"):
        return [source.codec_name] * (source.codec_name in codecs) + [codecs[0]]
    pcm_codecs = list(PCM_CODECS[choose_subtype(audio_format)])
    # Plain AIFF is big-endian.
    pcm_codecs.sort(key=lambda name: not name.endswith("be") if muxer == "aiff" else name != source.codec_name)
    # Matroska has no channel layout of its own, but FLAC has.
    needs_layout = muxer == "matroska" and output.get_layout(audio_format) and audio_format.bit_depth <= 24
    return ["flac"] * bool(needs_layout) + pcm_codecs + ["pcm_s16le" if codecs[0] == "pcm" else codecs[0]]


def list_layouts(codec_name: str, layout: Layout, channel_count: int) -> list[str]:
    """Return FFmpeg's names of the layouts to try, the input's own first."""
    if channel_count <= 2:
        return ["mono" if channel_count == 1 else "stereo"]
    # AAC's predefined layouts, which all players decode, have the surround pair at the back.
    layouts = [normalize_surround(layout)] if codec_name == "aac" else [layout, normalize_surround(layout)]
    names = ["+".join(candidate) for candidate in layouts if candidate]
    has_positions = codec_name in ("aac", "alac", "ac3", "eac3")
    return names + list(FALLBACK_LAYOUTS[channel_count] if has_positions else [f"{channel_count} channels"])


def list_encodings(output: Output, audio_format: AudioFormat) -> Iterator[Encoding]:
    """Yield the settings to try, those closest to the input first."""
    source, channel_count = output.input_file.get_stream(audio_format), audio_format.channel_count
    for codec_name in list_codecs(output, audio_format, source):
        if channel_count > MAX_CHANNEL_COUNTS.get(codec_name, channel_count):
            continue
        sample_rate = output.sample_rate or audio_format.sample_rate
        if rates := av.Codec(ENCODER_NAMES.get(codec_name, codec_name), "w").audio_rates:
            sample_rate = min((rate for rate in rates if rate >= sample_rate), default=max(rates))
        bit_depth, bit_rates = None, [0]
        if codec_name in LOSSLESS_CODECS:
            bit_depth = 16 if audio_format.bit_depth <= 16 else 24
        elif codec_name.startswith("pcm_"):
            bit_depth = get_clipping_depth(next(name for name, codecs in PCM_CODECS.items() if codec_name in codecs))
        else:
            default = min(MAX_DEFAULT_BIT_RATE, DEFAULT_BITS_PER_SAMPLE * sample_rate) * channel_count
            bit_rate = max(default, source.bit_rate if source.codec_name == codec_name else 0)
            bit_rates = [
                min(bit_rate, MAX_OPUS_BIT_RATE * channel_count) if codec_name == "opus" else bit_rate,
                default,
            ]
        for layout in list_layouts(codec_name, output.get_layout(audio_format), channel_count):
            yield from (Encoding(codec_name, sample_rate, layout, bit_depth, bit_rate) for bit_rate in bit_rates)


def choose_encoding(output: Output, audio_format: AudioFormat) -> Encoding:
    """Return the first of `list_encodings` that FFmpeg accepts."""
    muxer, (codec_name, *_) = MEDIA_FORMATS[output.suffix]
    for encoding in list_encodings(output, audio_format):
        if can_write(muxer, encoding.add_stream):
            return encoding
    channel_count, max_count = audio_format.channel_count, MAX_CHANNEL_COUNTS.get(codec_name)
    cause = f"cannot hold {channel_count} channels at {output.sample_rate or audio_format.sample_rate} Hz"
    if max_count and channel_count > max_count:
        cause = f"holds at most {max_count} channels, not {channel_count}"
    raise AudioError(f"{output.name}: {codec_name} in this format {cause}: use .wav")


class TrackEncoder:
    """Encodes `track` into a new stream of `container`. Its first sample is at `start_seconds`."""

    def __init__(self, container: Any, output: Output, track: AudioSource, start_seconds: float) -> None:
        audio_format, self.muxer = track[0], MEDIA_FORMATS[output.suffix][0]
        self.encoding = encoding = choose_encoding(output, audio_format)
        self.stream, self.frame_index = encoding.add_stream(container), round(start_seconds * encoding.sample_rate)
        self.dtype = (
            audio_format.dtype if audio_format.subtype in FLOAT_SUBTYPES and not encoding.bit_rate else "float32"
        )
        self.blocks = output.convert_blocks(track, encoding.sample_rate, encoding.bit_depth)
        if (gain := encoding.get_gain()) != 1:
            self.blocks = (block / gain for block in self.blocks)
        if self.muxer == "avi" and self.frame_index > 0:
            # AVI has no timestamps, so a track that starts late needs silence before it.
            sizes = (min(count, encoding.sample_rate) for count in range(self.frame_index, 0, -encoding.sample_rate))
            silence = (np.zeros((size, audio_format.channel_count), np.float32) for size in sizes)
            self.blocks, self.frame_index = chain(silence, self.blocks), 0
        self.is_finished = False

    @property
    def seconds(self) -> float:
        """The time of the next sample."""
        return self.frame_index / self.encoding.sample_rate

    def encode_block(self) -> list[Any]:
        """Encode the next block, or flush the encoder after the last, and return the packets."""
        encoding, frame = self.encoding, None
        if (block := next(self.blocks, None)) is not None:
            samples = (
                quantize_samples(block, encoding.bit_depth) if encoding.bit_depth else block.astype(self.dtype, "C")
            )
            frame = av.AudioFrame.from_ndarray(
                samples.reshape(1, -1), SAMPLE_FORMATS[samples.dtype.name], encoding.layout
            )
            frame.sample_rate, frame.time_base = encoding.sample_rate, Fraction(1, encoding.sample_rate)
            frame.pts, self.frame_index = self.frame_index, self.frame_index + len(block)
        self.is_finished, packets = frame is None, self.stream.encode(frame)
        if self.muxer == "adts":
            # A raw AAC stream cannot mark the encoder's delay, so the packet before time 0 is dropped.
            return [packet for packet in packets if packet.pts >= 0]
        for packet in packets:
            if self.muxer == "mp3" and packet.pts < 0:
                mark_whole_delay(packet)
        return packets


def mark_whole_delay(packet: Any) -> None:
    """Mark all samples up to time 0 as the encoder's delay.

    Below 32 kHz the delay spans two packets, but FFmpeg's MP3 muxer reads only the first, which would shift the audio.
    """
    if packet.has_sidedata("skip_samples"):
        side_data = packet.get_sidedata("skip_samples")
        side_data.update((-packet.pts).to_bytes(4, "little") + bytes(side_data)[4:])
        packet.set_sidedata(side_data)
