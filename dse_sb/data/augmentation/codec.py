"""A lossy codec as an augmentation of the stage `mixture`."""

import io
from collections.abc import Sequence

import numpy as np
import soundfile
import torch
from torch import Tensor

from dse_sb.audio import resample_audio
from dse_sb.data.checks import check_choice, check_setting

# libsndfile's container and subtype, and the codec's sample rates. Each decodes without a delay.
CODECS = {
    "opus": ("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000)),
    "vorbis": ("OGG", "VORBIS", (8000, 16000, 22050, 32000, 44100, 48000)),
    "mp3": ("MP3", "MPEG_LAYER_III", (8000, 12000, 16000, 22050, 24000, 32000, 44100, 48000)),
    "gsm": ("WAV", "GSM610", (8000,)),
    "mu_law": ("WAV", "ULAW", (8000,)),
}


class Codec:
    """Encodes and decodes `[1, time]` with one of `names`, drawn from torch's global generator.

    Args:
        sample_rate: Sample rate in Hz. `gsm` and `mu_law` convert to 8 kHz and back, as a telephone line does.
        names: Any of opus, vorbis, mp3, gsm and mu_law.
        compression_range: (low, high) for the first three, from 0 for the highest bit rate to below 1 for the lowest.
    """

    def __init__(
        self, sample_rate: int, names: Sequence[str] = ("opus", "mp3"), compression_range: Sequence[float] = (0.9, 0.99)
    ) -> None:
        low, high = compression_range
        check_setting(0 <= low <= high < 1, f"expected 0 <= low <= high < 1 in compression_range={compression_range}")
        check_setting(bool(names), "names must list at least one codec")
        self.names = [check_choice("names", name, tuple(CODECS)) for name in names]
        self.sample_rate, self.compression_range = sample_rate, (low, high)

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Return the decoded waveform, with the timing and the gain of `waveforms`."""
        container, subtype, rates = CODECS[self.names[int(torch.randint(len(self.names), ()))]]
        level = float(torch.empty(()).uniform_(*self.compression_range)) if container != "WAV" else None
        codec_rate = min(rates, key=lambda rate: abs(rate - self.sample_rate))
        # The padding completes the codec's last frame.
        samples = resample_audio(
            np.pad(waveforms[0].numpy(), (0, self.sample_rate // 25)), self.sample_rate, codec_rate
        )
        buffer = io.BytesIO()
        soundfile.write(buffer, samples.clip(-1, 1), codec_rate, subtype, format=container, compression_level=level)
        buffer.seek(0)
        decoded = resample_audio(soundfile.read(buffer, dtype="float32")[0], codec_rate, self.sample_rate)
        return torch.from_numpy(decoded[None, : waveforms.shape[1]])
