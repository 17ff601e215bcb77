"""Small generated corpora for the tests of the loader, the mixtures and the augmentations."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import soundfile
import torch

from dse_sb.data.loader import create_training_loader

SAMPLE_RATE = 8000


def create_noise(seconds, seed=0, level=0.05, sample_rate=SAMPLE_RATE):
    return (level * np.random.default_rng(seed).standard_normal(round(seconds * sample_rate))).astype(np.float32)


def create_tone(frequency, seconds, level=0.1, sample_rate=SAMPLE_RATE):
    seconds = np.arange(round(seconds * sample_rate)) / sample_rate
    return (level * np.sin(2 * np.pi * frequency * seconds)).astype(np.float32)


def write_manifest(directory, waveforms, sample_rate=SAMPLE_RATE):
    """Write `{relative path: waveform}`, and return its manifest. A file's directory is its noise type."""
    rows = []
    for name, waveform in waveforms.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, waveform, sample_rate, "FLOAT" if path.suffix == ".wav" else None)
        rows.append(
            {
                "ID": name.replace("/", "-").partition(".")[0],
                "duration": len(waveform) / sample_rate,
                "wav": str(path),
                "start": 0,
                "stop": len(waveform),
                "sample_rate": sample_rate,
                "channel_count": waveform[0].size,
                "noise_type": path.parent.name,
            }
        )
    return pd.DataFrame(rows)


def create_corpus(speech, noise):
    splits = ("train", "valid", "test")
    return SimpleNamespace(
        speech=dict.fromkeys(splits, speech), noise=None if noise is None else dict.fromkeys(splits, noise)
    )


def write_corpus(directory, speech_seconds=(1.0,) * 8):
    """Return a corpus whose speech and noise are independent white noise."""
    speech = {f"speech/{index}.wav": create_noise(seconds, index) for index, seconds in enumerate(speech_seconds)}
    noise = {f"type{index % 2}/{index}.wav": create_noise(2, 1000 + index, 0.2) for index in range(8)}
    return create_corpus(write_manifest(directory, speech), write_manifest(directory, noise))


def write_paired_corpus(directory, speech_seconds):
    """Return a corpus whose noisy side is twice its clean side."""
    clean = {f"{index}.wav": create_noise(seconds, index) for index, seconds in enumerate(speech_seconds)}
    noisy = write_manifest(directory / "noisy", {name: 2 * waveform for name, waveform in clean.items()})
    manifest = write_manifest(directory / "clean", clean).drop(columns="noise_type")
    return create_corpus(manifest.assign(noisy_wav=noisy["wav"]), None)


def create_loader(corpus, **options):
    defaults = {"sample_rate": SAMPLE_RATE, "segment_seconds": 0.5, "snrs_db": [5], "batch_size": 4, "seed": 7}
    return create_training_loader(corpus, **defaults | options)


def read_epoch(loader, epoch=0, step=0):
    """Return the concatenated `noisy`, `clean` and `lengths` of one epoch as arrays."""
    loader.set_position(epoch, step)
    return [torch.cat(tensors).numpy() for tensors in zip(*loader, strict=True)]


def compute_snr_db(noisy, clean):
    noisy, clean = np.asarray(noisy, np.float64), np.asarray(clean, np.float64)
    return 10 * np.log10((clean**2).sum(-1) / ((noisy - clean) ** 2).sum(-1))


def find_peak_frequency(waveform, sample_rate=SAMPLE_RATE):
    return np.abs(np.fft.rfft(waveform)).argmax(-1) * sample_rate / waveform.shape[-1]
