"""The report's audio, spectrograms and learning curves, as data URLs."""

import base64
import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dse_sb.audio import write_audio
from dse_sb.evaluation.metrics import METRICS
from dse_sb.evaluation.waveforms import iterate_stft_power

DYNAMIC_RANGE_DB = 80
# Equally spaced RGB stops of increasing lightness, from the lowest level to the highest.
COLOR_STOPS = np.array([(4, 4, 16), (48, 20, 100), (150, 40, 120), (235, 100, 70), (250, 200, 90), (255, 255, 230)])
WINDOW_SECONDS, MIN_HOP_SECONDS, MAX_FRAME_COUNT = 0.032, 0.008, 700


def create_data_url(media_type: str, content: bytes) -> str:
    """Return `content` as a base64 data URL."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_audio(waveform: np.ndarray, sample_rate: int) -> str:
    """Return `waveform`, `[time, channels]` within [-1, 1], as a 16-bit WAV data URL."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "excerpt.wav")
        write_audio(path, waveform, sample_rate, "PCM_16")
        return create_data_url("audio/wav", path.read_bytes())


def compute_spectrogram_db(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the spectrogram `[bins, frames]` of `waveform`, `[time]`, in dB relative to a full-scale sine."""
    fft_size = 2 * round(WINDOW_SECONDS * sample_rate / 2)
    hop_samples = max(round(MIN_HOP_SECONDS * sample_rate), len(waveform) // MAX_FRAME_COUNT)
    power = np.concatenate(list(iterate_stft_power(waveform, fft_size, hop_samples))).T
    return 10 * np.log10(power * (4 / fft_size) ** 2 + 1e-20)


def encode_spectrogram(levels_db: np.ndarray, max_db: float) -> str:
    """Return `levels_db`, `[bins, frames]`, as a PNG data URL whose color scale ends at `max_db`."""
    fractions = np.clip((levels_db[::-1] - max_db) / DYNAMIC_RANGE_DB + 1, 0, 1)
    image = Image.fromarray(np.rint(255 * fractions).astype(np.uint8))
    positions = np.linspace(0, 255, len(COLOR_STOPS))
    palette = np.column_stack([np.interp(np.arange(256), positions, component) for component in COLOR_STOPS.T])
    image.putpalette(palette.astype(np.uint8).tobytes())
    image.save(buffer := io.BytesIO(), "png", compress_level=1)
    return create_data_url("image/png", buffer.getvalue())


def encode_learning_curves(history: Sequence[dict[str, Any]]) -> str:
    """Return an SVG data URL with the losses and each validation metric over the epochs of `history`."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    panels = {"Loss": {"train_loss": "training", "valid_loss": "validation"}}
    for key in (key for row in history for key, value in row.items() if value is not None):
        if key.startswith("valid_") and (name := key.removeprefix("valid_")) != "loss":
            panels[METRICS[name].label if name in METRICS else name] = {key: "validation"}
    figure = Figure(figsize=(3.4 * len(panels), 2.8), layout="constrained")
    for axes, (title, series) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for key, label in series.items():
            rows = [row for row in history if row.get(key) is not None]
            color = "C0" if key == "train_loss" else "C1"
            axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], ".-", color=color, label=label)
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return create_data_url("image/svg+xml", buffer.getvalue())
