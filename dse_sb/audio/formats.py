"""File suffixes, sample formats, and the description of an audio stream that readers pass to writers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# The libsndfile format that each suffix is written in.
SNDFILE_CONTAINERS = {
    ".wav": "WAV",
    ".rf64": "RF64",
    ".w64": "W64",
    ".aif": "AIFF",
    ".aiff": "AIFF",
    ".aifc": "AIFF",
    ".caf": "CAF",
    ".au": "AU",
    ".sph": "NIST",
    ".flac": "FLAC",
    ".ogg": "OGG",
    ".oga": "OGG",
    ".opus": "OGG",
    ".mp3": "MP3",
}
PCM_CODECS = tuple(f"pcm_{name}" for name in ("s16le", "s16be", "s24le", "s24be", "s32le", "f32le"))
MP4_CODECS = ("aac", "alac", "flac", "opus", "mp3", "ac3", "eac3")
MATROSKA_CODECS = ("flac", *MP4_CODECS, *PCM_CODECS)
# The codecs that FFmpeg writes for each suffix: the input's codec if it is listed, and otherwise the first.
MEDIA_CODECS = {
    ".flac": ("flac",),
    ".mp3": ("mp3",),
    ".opus": ("opus",),
    ".aac": ("aac",),
    ".m4a": ("aac", "alac"),
    ".m4b": ("aac", "alac"),
    ".mka": MATROSKA_CODECS,
    ".mp4": MP4_CODECS,
    ".m4v": ("aac", "ac3"),
    ".mov": ("aac", "alac", "ac3", *PCM_CODECS),
    ".3gp": ("aac",),
    ".mkv": MATROSKA_CODECS,
    ".webm": ("opus",),
    ".avi": ("pcm_s16le",),
}
WRITABLE_SUFFIXES = frozenset(SNDFILE_CONTAINERS | MEDIA_CODECS)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv"}
)
AUDIO_SUFFIXES = (WRITABLE_SUFFIXES - VIDEO_SUFFIXES) | {".wma", ".amr", ".ac3", ".wv", ".ape"}

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 4_000, 384_000
# The format codes of a WAV header. A producer that does not know the length writes a size of 0, or near 2 or 4 GiB.
WAV_PCM, WAV_FLOAT, WAV_EXTENSIBLE = 1, 3, 0xFFFE
MIN_PLACEHOLDER_SIZE = 0x7FFF0000

FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
BIT_DEPTHS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_24": 24, "PCM_32": 32, "ALAC_20": 20, "ALAC_24": 24, "ALAC_32": 32}

WriteBlock = Callable[[np.ndarray], None]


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


def quantize_samples(samples: np.ndarray, bit_depth: int) -> np.ndarray:
    """Round floating-point `samples` to `bit_depth` bits with saturation, in the high bits of an int16 or int32."""
    full_scale, dtype = 2 ** (bit_depth - 1), np.int16 if bit_depth <= 16 else np.int32
    scaled = np.multiply(samples, full_scale, dtype=np.float64 if bit_depth > 24 else None, order="C")
    np.rint(scaled, out=scaled)
    integers = np.minimum(np.maximum(scaled, -full_scale, out=scaled), full_scale - 1, out=scaled).astype(dtype)
    return integers << -bit_depth % 16 if bit_depth % 16 else integers
