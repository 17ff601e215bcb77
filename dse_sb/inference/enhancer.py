"""The public interface for enhancing arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from dse_sb.audio import resample_audio


class Enhancer:
    """Enhances audio with one model."""

    def __init__(self, denoiser: Any) -> None:
        self.denoiser, self.sample_rate = denoiser, denoiser.sample_rate

    @classmethod
    def from_pretrained(
        cls,
        source: str | Path = "pretrained",
        *,
        device: str = "cpu",
        thread_count: int | None = None,
        max_attenuation_db: float | None = None,
        trust_model_code: bool = False,
    ) -> "Enhancer":
        """Load the model directory `source`."""
        from dse_sb.inference.model_directory import load_denoiser

        return cls(load_denoiser(source, trust_model_code))

    def enhance_waveform(self, waveform: np.ndarray, sample_rate: int) -> np.ndarray:
        """Enhance `[time]` or `[time, channels]`."""
        import torch

        rows = resample_audio(waveform, sample_rate, self.sample_rate)
        with torch.inference_mode():
            output = self.denoiser(torch.tensor(rows.reshape(len(rows), -1).T, dtype=torch.float32)).numpy().T
        output = resample_audio(np.pad(output, ((0, 2), (0, 0))), self.sample_rate, sample_rate)
        return output[: len(waveform)].reshape(waveform.shape).astype(waveform.dtype)
