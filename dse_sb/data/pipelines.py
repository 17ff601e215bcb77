"""Picklable SpeechBrain dynamic items that read speech, mix in noise and extract features."""

import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from speechbrain.utils.data_pipeline import DynamicItem
from torch import Tensor

from dse_sb.data.augmentation import AugmentationChain, Augmenter
from dse_sb.data.bad_files import BadFileCounter
from dse_sb.data.features.base import SNRS_DB, TrainableExtractor
from dse_sb.data.noise import compute_noise_gain, compute_power, sum_sources
from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.reading import SILENCE_POWER, AudioReader, RecordingSlice, downmix_channels

# A segment is a pause if it is under -40 dBFS and also 25 dB under the speech of its recording.
PAUSE_POWER, PAUSE_POWER_RATIO = 1e-4, 10**-2.5
RESPONSE_SECONDS, RESPONSE_ONSET_SECONDS = 1.5, 0.01


def create_generator(*keys: int | str) -> np.random.Generator:
    """Return a random generator that depends on `keys` alone, in every process."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(errors="surrogateescape"), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def fit_length(waveform: np.ndarray, sample_count: int, position: float) -> np.ndarray:
    """Crop or zero-pad the last axis to `sample_count`, with the fraction `position` of the difference at the start."""
    length = waveform.shape[-1]
    offset = int(position * abs(length - sample_count))
    if length >= sample_count:
        return waveform[..., offset : offset + sample_count]
    padded = np.zeros((*waveform.shape[:-1], sample_count), np.float32)
    padded[..., offset : offset + length] = waveform
    return padded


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
        recording = RecordingSlice(path, int(start), int(stop), int(sample_rate))
        first, last = span or (0, None)
        speech = self.reader.read_span(recording, first, last, self.keep_channels)
        if (power := compute_power(speech)) >= PAUSE_POWER:
            return speech, None
        reference = self.reader.find_loud_block(recording)
        return speech, reference if span and power < PAUSE_POWER_RATIO * compute_power(reference) else None


class SourceItem(DynamicItem):
    """Takes `speech`, `pause_reference` and `generator`, and provides `fitted_speech` and `noise`, float32 `[time]`.

    The mean power of the speech over that of the noise is one of `snrs_db`.

    Args:
        noise_manifest: The rows that noise is drawn from, as `read_manifest` returns them.
        reader: Its sample rate is that of `speech`.
        snrs_db: Signal-to-noise ratios in dB, which are equally likely.
        segment_samples: The length of both signals, or None for that of `speech`. Shorter speech starts at a random
            offset, with noise over the whole segment.
        augmenter: Applies its stages `speech`, `noise` and `pair`.
    """

    def __init__(
        self,
        noise_manifest: pd.DataFrame,
        reader: AudioReader,
        snrs_db: Sequence[float] = SNRS_DB,
        segment_samples: int | None = None,
        augmenter: Augmenter | None = None,
    ) -> None:
        super().__init__(takes=["speech", "pause_reference", "generator"], provides=["fitted_speech", "noise"])
        self.noise_source = NoiseSource(noise_manifest, reader)
        self.snrs_db, self.segment_samples = list(snrs_db), segment_samples
        self.augmenter = augmenter or Augmenter([], reader, 0)

    def __call__(
        self, speech: np.ndarray, pause_reference: np.ndarray | None, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the speech and the noise."""
        snr_db = self.snrs_db[int(generator.random() * len(self.snrs_db))]
        speech_stage, noise_stage, pair_stage = (
            self.augmenter.draw_chain(stage, generator) for stage in ("speech", "noise", "pair")
        )
        # RandAmp would raise a pause to the level of speech.
        speech = speech_stage.augment_source(speech, generator) if pause_reference is None else downmix_channels(speech)
        segment_samples = self.segment_samples or len(speech)
        sample_count = pair_stage.count_input_samples(segment_samples)
        fitted = fit_length(speech, sample_count, generator.random())
        level_reference = pause_reference
        if level_reference is None:
            is_padded_or_silent = len(speech) < sample_count or compute_power(fitted) <= SILENCE_POWER
            level_reference = speech if is_padded_or_silent else fitted
        noise = self.draw_noise(sample_count, noise_stage, generator)
        noise *= compute_noise_gain(level_reference, noise, snr_db)
        if pair_stage:
            fitted, noise = fit_length(
                pair_stage.augment_rows(np.stack([fitted, noise]), generator), segment_samples, 0
            )
        return fitted, noise

    def draw_noise(
        self, sample_count: int, noise_stage: AugmentationChain, generator: np.random.Generator
    ) -> np.ndarray:
        """Return `sample_count` samples of augmented noise, or of plain noise if the former is silent."""
        noise, _ = self.noise_source.draw_noise(
            noise_stage.count_input_samples(sample_count), generator, None, noise_stage.has_channel_augmentation()
        )
        if not noise_stage:
            return noise
        noise = fit_length(noise_stage.augment_source(noise, generator), sample_count, 0)
        return (
            noise
            if compute_power(noise) > SILENCE_POWER
            else self.draw_noise(sample_count, AugmentationChain(), generator)
        )


class MixingItem(SourceItem):
    """A `SourceItem` that provides the sum, `noisy`, and `clean`. A pair that would clip is scaled down."""

    def __init__(
        self,
        noise_manifest: pd.DataFrame,
        reader: AudioReader,
        snrs_db: Sequence[float] = SNRS_DB,
        segment_samples: int | None = None,
    ) -> None:
        super().__init__(noise_manifest, reader, snrs_db, segment_samples)
        self.provides, self.bad_noise = ["noisy", "clean"], BadFileCounter("noise", noise_manifest["wav"])

    def __call__(
        self, speech: np.ndarray, pause_reference: np.ndarray | None, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `(noisy, clean)`."""
        sources = super().__call__(speech, pause_reference, generator)
        self.bad_noise.record_errors(self.noise_source.errors.pop_all())
        return sum_sources(*sources)


class ResponseItem(DynamicItem):
    """Takes `generator` and provides `room_response`: a row of `manifest` with `probability`, and otherwise zeros."""

    def __init__(self, manifest: pd.DataFrame, reader: AudioReader, probability: float = 1.0) -> None:
        super().__init__(takes=["generator"], provides=["room_response"])
        self.source, self.probability, self.sample_rate = NoiseSource(manifest, reader), probability, reader.sample_rate

    def __call__(self, generator: np.random.Generator) -> np.ndarray:
        """Return `RESPONSE_SECONDS` of the response, from shortly before its peak."""
        sample_count = round(RESPONSE_SECONDS * self.sample_rate)
        if generator.random() >= self.probability:
            return np.zeros(sample_count, np.float32)
        response = self.source.draw_response(generator)
        start = int(np.abs(response).argmax()) - round(RESPONSE_ONSET_SECONDS * self.sample_rate)
        return fit_length(response[max(start, 0) :], sample_count, 0)


class FeatureItem(DynamicItem):
    """Takes waveforms, and provides the features of each.

    An utterance, `[time]`, gives `[windows, *extractor.sample_shape]`. A batch of training segments,
    `[batch, delay_samples + n * block_samples]`, gives `[batch, n, *extractor.sample_shape]`.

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
        extract = self.extractor.extract_windows if waveforms[0].ndim == 1 else self.extractor.extract_features
        outputs = tuple(extract(torch.as_tensor(waveform)) for waveform in waveforms)
        return outputs if len(outputs) > 1 else outputs[0]
