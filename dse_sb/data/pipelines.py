"""Picklable SpeechBrain dynamic items that read speech, mix in noise and extract features."""

import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from speechbrain.utils.data_pipeline import DynamicItem
from torch import Tensor

from dse_sb.data.augmentation import Augmenter, Selection
from dse_sb.data.augmentation_adapters import STAGES
from dse_sb.data.bad_files import BadFileCounter
from dse_sb.data.extractor import SNRS_DB, TrainableExtractor
from dse_sb.data.noise import compute_noise_gain, compute_power
from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.reading import SILENCE_POWER, AudioReader, Recording, downmix_channels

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


def finish_pair(
    noisy: np.ndarray,
    clean: np.ndarray,
    pair_stage: Selection,
    mixture_stage: Selection,
    sample_count: int,
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Apply the last two stages, and divide both sides by the peak of `noisy` if that exceeds 1.

    Returns:
        `noisy` and `clean` with `sample_count` samples, and the factor by which `pair_stage` stretched time.
    """
    stretch = 1.0
    if pair_stage:
        pair = pair_stage.augment_rows(np.stack([noisy, clean]), generator)
        stretch = pair.shape[1] / len(noisy)
        noisy, clean = fit_length(pair, sample_count, 0)
    noisy = mixture_stage.augment_rows(noisy[None], generator)[0]
    peak = max(noisy.max(), -noisy.min())
    return (noisy / peak, clean / peak, stretch) if peak > 1 else (noisy, clean, stretch)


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
        self, path: str, start: int | str, stop: int | str, sample_rate: int | str, span: tuple[int, int] | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Read `span` of the recording, or raise `AudioError` if its file is unreadable or silent."""
        recording = Recording(path, int(start), int(stop), int(sample_rate))
        first, last = span or (0, None)
        speech = self.reader.read_span(recording, first, last, self.keep_channels)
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
        augmenter: The augmentations of all stages, or None.
        report_errors: Log and count unusable noise files here, or else leave them in `noise_source.errors`.
    """

    def __init__(
        self,
        noise_manifest: pd.DataFrame,
        reader: AudioReader,
        snrs_db: Sequence[float] = SNRS_DB,
        segment_samples: int | None = None,
        augmenter: Augmenter | None = None,
        report_errors: bool = True,
    ) -> None:
        super().__init__(takes=["speech", "pause_reference", "generator"], provides=["noisy", "clean"])
        self.noise_source = NoiseSource(noise_manifest, reader)
        self.snrs_db, self.segment_samples = list(snrs_db), segment_samples
        self.augmenter = augmenter or Augmenter([], reader, 0)
        self.bad_noise = BadFileCounter("noise", noise_manifest["wav"]) if report_errors else None

    def __call__(
        self, speech: np.ndarray, pause_reference: np.ndarray | None, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `(noisy, clean)`."""
        snr_db = self.snrs_db[int(generator.random() * len(self.snrs_db))]
        speech_stage, noise_stage, pair_stage, mixture_stage = (
            self.augmenter.draw_selection(stage, generator) for stage in STAGES
        )
        # RandAmp would raise a pause to the level of speech.
        speech = speech_stage.augment_source(speech, generator) if pause_reference is None else downmix_channels(speech)
        segment_samples = self.segment_samples or len(speech)
        sample_count = pair_stage.count_input_samples(segment_samples)
        clean = fit_length(speech, sample_count, generator.random())
        level_reference = pause_reference
        if level_reference is None:
            is_padded_or_silent = len(speech) < sample_count or compute_power(clean) <= SILENCE_POWER
            level_reference = speech if is_padded_or_silent else clean
        noisy = self.draw_noise(sample_count, noise_stage, generator)
        noisy *= compute_noise_gain(level_reference, noisy, snr_db)
        noisy += clean
        return finish_pair(noisy, clean, pair_stage, mixture_stage, segment_samples, generator)[:2]

    def draw_noise(self, sample_count: int, noise_stage: Selection, generator: np.random.Generator) -> np.ndarray:
        """Return `sample_count` samples of augmented noise, or of plain noise if the former is silent."""
        noise, _ = self.noise_source.draw_noise(
            noise_stage.count_input_samples(sample_count), generator, None, noise_stage.has_channel_augmentation()
        )
        if self.bad_noise:
            self.bad_noise.record_errors(self.noise_source.errors.pop_all())
        if not noise_stage:
            return noise
        noise = fit_length(noise_stage.augment_source(noise, generator), sample_count, 0)
        return noise if compute_power(noise) > SILENCE_POWER else self.draw_noise(sample_count, Selection(), generator)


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
