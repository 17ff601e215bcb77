"""Measures the SNR from 8 to 24 kHz that a model reaches in white noise, hiss and a whine."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dse_sb import Enhancer
from dse_sb.audio import find_audio_files, read_first_channel
from recipes.pretrained.measure_behavior import compute_level_db

SAMPLE_RATE, CUTOFF_HZ, LEAD_IN_SAMPLES = 48000, 8000, 24000
SNRS_DB = {"white": 15, "hiss": 27, "tone": 21}


def select_high_band(waveform: np.ndarray) -> np.ndarray:
    """Return the part of `waveform` above `CUTOFF_HZ`."""
    is_high = np.fft.rfftfreq(len(waveform), 1 / SAMPLE_RATE) >= CUTOFF_HZ
    return np.fft.irfft(np.fft.rfft(waveform) * is_high, len(waveform))


def create_pairs(speech: Sequence[np.ndarray], noise_name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `(noisy, clean)` for each of `speech`, after half a second of the noise alone."""
    generator = np.random.default_rng(0)
    for waveform in speech:
        clean = np.pad(waveform, (LEAD_IN_SAMPLES, 0))
        noise = generator.standard_normal(len(clean))
        if noise_name == "hiss":
            noise = select_high_band(noise)
        elif noise_name == "tone":
            noise = np.sin(2 * np.pi * generator.uniform(10000, 16000) / SAMPLE_RATE * np.arange(len(clean)))
        gain_db = compute_level_db(waveform) - compute_level_db(noise) - SNRS_DB[noise_name]
        yield (clean + 10 ** (gain_db / 20) * noise).astype(np.float32), clean


def compute_high_band_snr(clean: np.ndarray, estimate: np.ndarray) -> float:
    """Return the SNR above `CUTOFF_HZ` in dB."""
    return compute_level_db(select_high_band(clean)) - compute_level_db(select_high_band(estimate - clean))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech_directory", type=Path, help="clean speech with its full band")
    parser.add_argument("--model", nargs="+", default=["live", "studio"])
    arguments = parser.parse_args()
    waveforms = [read_first_channel(path, SAMPLE_RATE) for path in find_audio_files(arguments.speech_directory)]
    enhancers = [Enhancer.from_pretrained(model) for model in arguments.model]
    print("noise: noisy,", ", ".join(arguments.model))
    for name in SNRS_DB:
        snrs_db = [
            [
                compute_high_band_snr(clean, x)
                for x in (noisy, *(e.enhance_waveform(noisy, SAMPLE_RATE) for e in enhancers))
            ]
            for noisy, clean in create_pairs(waveforms, name)
        ]
        print(f"{name}:", np.mean(snrs_db, 0).round(1))
