"""File suffixes, sample formats, and the description of an audio stream that readers pass to writers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

WAV_SUFFIXES = (".wav", ".bwf", ".rf64")
# The format in which libsndfile writes each suffix. PyAV has no Vorbis encoder, and FFmpeg pads Wave64 with samples.
SNDFILE_FORMATS = {".w64": "W64", ".au": "AU", ".sph": "NIST", ".ogg": "OGG", ".oga": "OGG"}
MP4_CODECS = ("aac", "alac", "flac", "opus", "mp3", "ac3", "eac3")
MATROSKA_CODECS = ("flac", *MP4_CODECS, "pcm")
# FFmpeg's muxer for each suffix, and its codecs: the input's codec if it is listed, and otherwise the first.
MEDIA_FORMATS = {
    ".aif": ("aiff", ("pcm",)),
    ".aiff": ("aiff", ("pcm",)),
    ".aifc": ("aiff", ("pcm",)),
    ".caf": ("caf", ("pcm", "alac")),
    ".flac": ("flac", ("flac",)),
    ".mp3": ("mp3", ("mp3",)),
    ".ogg": ("ogg", ("opus", "flac")),
    ".oga": ("ogg", ("opus", "flac")),
    ".opus": ("opus", ("opus",)),
    ".aac": ("adts", ("aac",)),
    ".m4a": ("mp4", ("aac", "alac")),
    ".m4b": ("mp4", ("aac", "alac")),
    ".mp4": ("mp4", MP4_CODECS),
    ".m4v": ("mp4", ("aac", "ac3", "eac3")),
    ".mov": ("mov", ("aac", "alac", "ac3", "eac3", "pcm")),
    ".3gp": ("3gp", ("aac",)),
    ".mka": ("matroska", MATROSKA_CODECS),
    ".mkv": ("matroska", MATROSKA_CODECS),
    ".webm": ("webm", ("opus",)),
    ".avi": ("avi", ("pcm",)),
}
WRITABLE_SUFFIXES = frozenset([*WAV_SUFFIXES, *SNDFILE_FORMATS, *MEDIA_FORMATS])
# The formats that may get a lossy codec.
LOSSY_SUFFIXES = frozenset(
    suffix for suffix, (_, codecs) in MEDIA_FORMATS.items() if {"aac", "mp3", "opus"} & {*codecs}
)
WRITABLE_VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi"})
MULTITRACK_SUFFIXES = WRITABLE_VIDEO_SUFFIXES | {".m4a", ".m4b", ".mka"}
VIDEO_SUFFIXES = WRITABLE_VIDEO_SUFFIXES.union(
    (".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".vob", ".wmv", ".asf", ".flv", ".f4v", ".ogv", ".mxf", ".dv"),
    (".3g2", ".qt", ".rmvb"),
)
AUDIO_SUFFIXES = (WRITABLE_SUFFIXES - VIDEO_SUFFIXES).union(
    (".wma", ".amr", ".awb", ".3ga", ".ac3", ".eac3", ".dts", ".mp2", ".mpga", ".m4r", ".weba", ".spx", ".wv", ".ape"),
    (".tta", ".mpc", ".gsm", ".ra", ".snd", ".voc", ".wave"),
)

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 4_000, 384_000
# The format codes of a WAV header. A producer that does not know the length writes a size of 0, or near 2 or 4 GiB.
WAV_PCM, WAV_FLOAT, WAV_EXTENSIBLE = 1, 3, 0xFFFE
MIN_PLACEHOLDER_SIZE = 0x7FFF0000

FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
BIT_DEPTHS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_24": 24, "PCM_32": 32, "ALAC_20": 20, "ALAC_24": 24, "ALAC_32": 32}


@dataclass(frozen=True)
class AudioFormat:
    """The properties of an input that its output keeps.

    Attributes:
        sample_rate: Sample rate in Hz.
        channel_count: Number of channels.
        subtype: The sample format, by libsndfile's name. It is "PCM_16" for a lossy codec that libsndfile lacks.
        frame_count: Samples per channel, or None if unknown.
        is_frame_count_exact: False if `frame_count` is an estimate.
        container: libsndfile's name of the container, if libsndfile reads it.
        tags: Text tags by lower-case name.
        path: The file that supplies further tags, cover art and picture streams.
        stream_index: The index of the audio among all streams of `path`, if FFmpeg decodes it.
        start_seconds: The container's time at the first sample.
        stream_chunks: In place of `path`, a WAV file with the metadata chunks that have arrived on a pipe.
        source_rate: The input's sample rate, if the blocks have been resampled since.
    """

    sample_rate: int
    channel_count: int
    subtype: str = "PCM_16"
    frame_count: int | None = None
    is_frame_count_exact: bool = True
    container: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    path: Path | None = None
    stream_index: int | None = None
    start_seconds: float = 0.0
    stream_chunks: BinaryIO | None = None
    source_rate: int | None = None

    def count_frames(self, sample_rate: int) -> int | None:
        """Return `frame_count` after a conversion to `sample_rate` Hz."""
        return self.frame_count and int(self.frame_count * sample_rate / self.sample_rate + 0.5)

    @property
    def bit_depth(self) -> int:
        """Bits per sample that a lossless format needs. A floating-point format counts as 32."""
        return 32 if self.subtype in FLOAT_SUBTYPES else BIT_DEPTHS.get(self.subtype, 16)

    @property
    def dtype(self) -> str:
        """The smallest floating-point type that holds every sample exactly."""
        return "float64" if self.bit_depth > 24 and self.subtype != "FLOAT" else "float32"


# A format, and its samples as blocks of `[time, channels]` with a full scale of 1.
AudioSource = tuple[AudioFormat, Iterator[np.ndarray]]


def get_fallback_suffix(path: Path) -> str:
    """Return what the name of the input `path` needs appended to name a format that can be written."""
    suffix = path.suffix.lower()
    return "" if suffix in WRITABLE_SUFFIXES else ".mkv" if suffix in VIDEO_SUFFIXES else ".wav"


def quantize_samples(samples: np.ndarray, bit_depth: int) -> np.ndarray:
    """Round floating-point `samples` to `bit_depth` bits with saturation, in the high bits of an int16 or int32."""
    full_scale, dtype = 2 ** (bit_depth - 1), np.int16 if bit_depth <= 16 else np.int32
    scaled = np.multiply(samples, full_scale, dtype=np.float64 if bit_depth > 24 else None, order="C")
    np.rint(scaled, out=scaled)
    integers = np.minimum(np.maximum(scaled, -full_scale, out=scaled), full_scale - 1, out=scaled).astype(dtype)
    return integers << -bit_depth % 16 if bit_depth % 16 else integers
