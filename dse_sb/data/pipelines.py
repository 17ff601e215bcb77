"""Picklable SpeechBrain dynamic items that read speech, mix in noise and extract features."""

import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from speechbrain.utils.data_pipeline import DynamicItem
from torch import Tensor

from dse_sb.data.extractor import SNRS_DB, TrainableExtractor
from dse_sb.data.noise import compute_noise_gain
from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.reading import AudioReader, Recording, compute_power

# A segment is a pause if it is under -40 dBFS and also 25 dB under the speech of its recording.
PAUSE_POWER, PAUSE_POWER_RATIO = 1e-4, 10**-2.5


def create_generator(*keys: int | str) -> np.random.Generator:
    """Return a random generator that depends on `keys` alone, in every process."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(errors="surrogateescape"), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def fit_length(waveform: np.ndarray, sample_count: int, position: float) -> np.ndarray:
    """Crop or zero-pad the last axis to `sample_count`, with the share `position` of the difference at the start."""
    length = waveform.shape[-1]
    offset = int(position * abs(length - sample_count))
    if length >= sample_count:
        return waveform[..., offset : offset + sample_count]
    padded = np.zeros((*waveform.shape[:-1], sample_count), np.float32)
    padded[..., offset : offset + length] = waveform
    return padded


def limit_peak(noisy: np.ndarray, clean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divide both sides by the peak of `noisy` if that exceeds 1."""
    peak = max(noisy.max(), -noisy.min())
    return (noisy / peak, clean / peak) if peak > 1 else (noisy, clean)


class SeedingItem(DynamicItem):
    """Takes `id` and provides `generator`, a NumPy generator seeded by `seed`, the epoch and `id`."""

    def __init__(self, seed: int) -> None:
        super().__init__(takes=["id"], provides=["generator"])
        self.seed = seed
        self.epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Select the draws of `epoch`, also in persistent workers. Without a call, the draws are fixed."""
        self.epoch.fill_(epoch)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # `filtered_sorted` deep-copies the pipeline, and `set_epoch` has to reach that copy.
        return self

    def __call__(self, utterance_id: str) -> np.random.Generator:
        """Return the generator of `utterance_id` in the current epoch."""
        return create_generator(self.seed, int(self.epoch), utterance_id)


class ReadingItem(DynamicItem):
    """Takes a manifest's `wav`, `start`, `stop` and `sample_rate`, and provides `speech` and `pause_reference`.

    `speech` is mono float32 `[time]` at the reader's rate. `pause_reference` is None, unless `speech` is a pause
    in its recording: then it is a loud part of that recording, against which the noise level is set.

    Args:
        reader: Its sample rate is that of `speech`.
        span_key: The key of `(start, stop)` in samples of the recording, or None to read all of it.
        keep_channels: Provide `[time, channels]`, for channel augmentations.
    """

    def __init__(self, reader: AudioReader, span_key: str | None = None, keep_channels: bool = False) -> None:
        takes = ["wav", "start", "stop", "sample_rate", *([span_key] if span_key else [])]
        super().__init__(takes=takes, provides=["speech", "pause_reference"])
        self.reader, self.keep_channels = reader, keep_channels

    def __call__(
        self, path: str, start: int | str, stop: int | str, sample_rate: int | str, span: tuple[int, ...] = ()
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Read `span` of the recording, or raise `AudioError` if its file is unreadable or silent."""
        recording = Recording(path, int(start), int(stop), int(sample_rate))
        speech = self.reader.read_span(recording, *span, keep_channels=self.keep_channels)
        if (power := compute_power(speech)) >= PAUSE_POWER:
            return speech, None
        reference = self.reader.find_loud_block(recording)
        return speech, reference if span and power < PAUSE_POWER_RATIO * compute_power(reference) else None


class MixingItem(DynamicItem):
    """Takes `speech`, `pause_reference` and `generator`, and provides `noisy` and `clean`, float32 `[time]`.

    The mean power of the speech over that of the noise is one of `snrs_db`. A pair that would clip is scaled down.

    Args:
        noise_manifest: The rows that noise is drawn from, as `read_manifest` returns them.
        reader: Its sample rate is that of `speech`.
        snrs_db: Signal-to-noise ratios in dB, which are equally likely.
        segment_samples: The length of the pair, or None for that of `speech`. Shorter speech starts at a random
            offset, with noise over the whole segment.
    """

    def __init__(
        self,
        noise_manifest: pd.DataFrame,
        reader: AudioReader,
        snrs_db: Sequence[float] = SNRS_DB,
        segment_samples: int | None = None,
    ) -> None:
        super().__init__(takes=["speech", "pause_reference", "generator"], provides=["noisy", "clean"])
        self.noise_source = NoiseSource(noise_manifest, reader)
        self.snrs_db, self.segment_samples = list(snrs_db), segment_samples

    def __call__(
        self, speech: np.ndarray, pause_reference: np.ndarray | None, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `(noisy, clean)`."""
        sample_count = self.segment_samples or len(speech)
        snr_db = self.snrs_db[int(generator.random() * len(self.snrs_db))]
        noise, _ = self.noise_source.draw_noise(sample_count, generator)
        clean = fit_length(speech, sample_count, generator.random())
        noise *= compute_noise_gain(speech if pause_reference is None else pause_reference, noise, snr_db)
        noise += clean
        return limit_peak(noise, clean)


class FeatureItem(DynamicItem):
    """Takes waveforms, `[time]`, and provides the features of each, `[windows, *extractor.sample_shape]`.

    Args:
        extractor: Any extractor that a recipe can train on.
        takes: The keys of the waveforms, which are at the extractor's sample rate.
        provides: One key per waveform; by default, its key followed by `_features`.
    """

    def __init__(
        self, extractor: TrainableExtractor, takes: Sequence[str] = ("noisy", "clean"), provides: Sequence[str] = ()
    ) -> None:
        super().__init__(takes=list(takes), provides=list(provides) or [f"{key}_features" for key in takes])
        self.extractor = extractor

    def __call__(self, *waveforms: np.ndarray | Tensor) -> Tensor | tuple[Tensor, ...]:
        """Return one tensor per waveform."""
        outputs = tuple(self.extractor.extract_windows(torch.as_tensor(waveform)) for waveform in waveforms)
        return outputs if len(outputs) > 1 else outputs[0]
