"""Conversion between floating-point samples and the little-endian bytes of WAV and raw PCM."""

import io

import numpy as np
import soundfile

from dse_sb.audio.formats import FLOAT_SUBTYPES, WAV_FLOAT, WAV_PCM, AudioFormat, quantize_samples

# The format code in a WAV header and the bytes per sample of each subtype.
ENCODINGS = {
    "PCM_U8": (WAV_PCM, 1),
    "PCM_16": (WAV_PCM, 2),
    "PCM_24": (WAV_PCM, 3),
    "PCM_32": (WAV_PCM, 4),
    "FLOAT": (WAV_FLOAT, 4),
    "DOUBLE": (WAV_FLOAT, 8),
    "ALAW": (6, 1),
    "ULAW": (7, 1),
}
G711_SUBTYPES, G711_RATE = ("ALAW", "ULAW"), 8000


def choose_subtype(audio_format: AudioFormat) -> str:
    """Return the subtype of `audio_format` if it is in `ENCODINGS`, and otherwise PCM of enough bits."""
    if audio_format.subtype in ENCODINGS:
        return audio_format.subtype
    return ("PCM_U8", "PCM_16", "PCM_24", "PCM_32")[(audio_format.bit_depth - 1) // 8]


def get_clipping_depth(subtype: str) -> int | None:
    """Return the bit depth to which `encode_samples` rounds, or None for floating point."""
    return None if subtype in FLOAT_SUBTYPES else 16 if subtype in G711_SUBTYPES else 8 * ENCODINGS[subtype][1]


def decode_samples(data: bytes, subtype: str) -> np.ndarray:
    """Convert `data` to floating point with a full scale of 1."""
    width = ENCODINGS[subtype][1]
    if subtype in FLOAT_SUBTYPES:
        return np.frombuffer(data, f"<f{width}")
    if subtype in G711_SUBTYPES:
        options = {"samplerate": G711_RATE, "channels": 1, "format": "RAW", "subtype": subtype}
        return soundfile.read(io.BytesIO(data), dtype="float32", **options)[0]
    if width == 1:
        return np.frombuffer(data, np.uint8).astype(np.float32) / 128 - 1
    if width == 3:
        data, width = np.pad(np.frombuffer(data, np.uint8).reshape(-1, 3), ((0, 0), (1, 0))).tobytes(), 4
    return np.frombuffer(data, f"<i{width}").astype(np.float64 if subtype == "PCM_32" else np.float32) / 2 ** (
        8 * width - 1
    )


def encode_samples(samples: np.ndarray, subtype: str) -> bytes:
    """Invert `decode_samples`, with saturation."""
    width = ENCODINGS[subtype][1]
    if (bit_depth := get_clipping_depth(subtype)) is None:
        return samples.astype(f"<f{width}").tobytes()
    integers = quantize_samples(samples, bit_depth)
    if subtype in G711_SUBTYPES:
        soundfile.write(file := io.BytesIO(), integers.ravel(), G711_RATE, subtype, format="RAW")
        return file.getvalue()
    if width == 1:
        return ((integers >> 8) + 128).astype(np.uint8).tobytes()
    return (integers.view(np.uint8).reshape(-1, 4)[:, 1:] if width == 3 else integers).tobytes()
