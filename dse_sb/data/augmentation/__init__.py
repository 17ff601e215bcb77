"""SpeechBrain's time-domain augmentations, applied so that a noisy/clean pair stays aligned and consistent."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from speechbrain.augment import time_domain

from dse_sb.data.augmentation import adapters
from dse_sb.data.augmentation.adapters import STAGES
from dse_sb.data.augmentation.codec import Codec
from dse_sb.data.augmentation.sources import AddNoiseAdapter, AddReverbAdapter, SourceAdapter
from dse_sb.data.checks import check_setting
from dse_sb.data.noise import compute_power
from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.reading import SILENCE_POWER, AudioReader, downmix_channels
from dse_sb.errors import DseError, SettingError

ADAPTERS: dict[Any, type[adapters.Adapter]] = {
    time_domain.AddNoise: AddNoiseAdapter,
    time_domain.AddReverb: AddReverbAdapter,
    time_domain.SpeedPerturb: adapters.SpeedPerturbAdapter,
    time_domain.Resample: adapters.ResampleAdapter,
    time_domain.DropFreq: adapters.DropFreqAdapter,
    time_domain.DropChunk: adapters.DropChunkAdapter,
    time_domain.FastDropChunk: adapters.FastDropChunkAdapter,
    time_domain.DoClip: adapters.DoClipAdapter,
    time_domain.RandAmp: adapters.RandAmpAdapter,
    time_domain.ChannelDrop: adapters.ChannelAdapter,
    time_domain.ChannelSwap: adapters.ChannelSwapAdapter,
    time_domain.CutCat: adapters.CutCatAdapter,
    time_domain.DropBitResolution: adapters.DegradationAdapter,
    Codec: adapters.DegradationAdapter,
    time_domain.SignFlip: adapters.SignFlipAdapter,
    time_domain.pink_noise_like: adapters.PinkNoiseAdapter,
}
# Under this power, a transform that divides by the peak would overflow.
MIN_POWER = 1e-20
PREFIX_SAMPLES = 128


def has_signal(waveforms: np.ndarray) -> bool:
    """Return whether `waveforms`, `[rows, time, ...]`, reaches `MIN_POWER`. Its first samples usually prove that."""
    return compute_power(waveforms[:, :PREFIX_SAMPLES]) > SILENCE_POWER or compute_power(waveforms) >= MIN_POWER


@contextmanager
def seed_global_generators(generator: np.random.Generator, seeds_python: bool = False) -> Iterator[None]:
    """Seed torch's CPU generator from `generator`, and Python's too if `seeds_python`, and restore them afterwards."""
    seed = int(generator.random() * 2**32)
    torch_state, python_state = torch.default_generator.get_state(), random.getstate() if seeds_python else None
    try:
        torch.default_generator.manual_seed(seed)
        if python_state:
            random.seed(seed)
        yield
    finally:
        torch.default_generator.set_state(torch_state)
        if python_state:
            random.setstate(python_state)


class Augmentation:
    """One entry of a recipe's `augmentations`.

    Args:
        transform: An item of `speechbrain.augment.time_domain`, or any callable that maps `[1, time]` to `[1, time]`.
        stage: `speech` or `noise` before mixing, `pair` for both with one draw, or `mixture` for the input.
        probability: The fraction of segments that it is applied to; for CutCat, that of batches.

    Raises:
        SettingError: `transform` would corrupt the target at `stage`, or an argument is invalid.
    """

    def __init__(self, transform: Any, stage: str, probability: float = 1.0) -> None:
        function = adapters.get_function(transform)
        self.name = getattr(function, "__name__", type(function).__name__)
        self.stage, self.probability = stage, probability
        adapter_class = next((ADAPTERS[key] for key in (function, *type(function).__mro__) if key in ADAPTERS), None)
        self.adapter = (adapter_class or adapters.Adapter)(transform, stage)
        # A subclass and a `noise_funct` are a user's code too, which may modify its input and use any generator.
        self.has_user_code = adapter_class in (None, AddNoiseAdapter) or function.__module__ != time_domain.__name__
        self.seeds_python = self.has_user_code or isinstance(function, time_domain.DropBitResolution)
        with self.name_errors():
            check_setting(callable(transform), f"transform must be a `!new:` or `!name:` node, not {transform!r}")
            check_setting(not isinstance(function, type), "transform is a class: create it with `!new:`, not `!name:`")
            check_setting(stage in STAGES, f"stage must be one of {', '.join(STAGES)}")
            check_setting(
                stage in self.adapter.stages, f"{self.adapter.refusal}; use {' or '.join(self.adapter.stages)}"
            )
            is_probability = isinstance(probability, int | float) and 0 <= probability <= 1
            check_setting(is_probability, f"probability must be a number from 0 to 1, not {probability!r}")

    @contextmanager
    def name_errors(self) -> Iterator[None]:
        """Turn any exception of the transform, whose arguments are the user's, into a `SettingError` that names it."""
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, DseError) else f"{type(error).__name__}: {error}"
            raise SettingError(f"augmentations: {self.name} at the stage {self.stage}: {cause}") from error

    def apply(self, waveforms: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Return the augmented `waveforms`, or `waveforms` itself if it or the result is silent.

        The result may share memory with `waveforms`. Only CutCat modifies it.
        """
        if not has_signal(waveforms):
            return waveforms
        tensor = torch.from_numpy(waveforms.copy() if self.has_user_code else waveforms)
        with self.name_errors(), seed_global_generators(generator, self.seeds_python):
            tensor = self.adapter(tensor)
            result = (tensor.detach().float() if self.has_user_code else tensor).numpy()
            if type(self.adapter) is adapters.Adapter:
                check_setting(
                    result.shape == waveforms.shape, f"it turned the shape {waveforms.shape} into {result.shape}"
                )
            if self.has_user_code or not self.adapter.is_always_finite:
                check_setting(math.isfinite(compute_power(result)), "it returned NaN or infinity")
        return result if has_signal(result) else waveforms


def parse_augmentations(entries: Sequence[Any]) -> list[Augmentation]:
    """Convert a recipe's `augmentations`, each a mapping of the arguments of `Augmentation`, or an instance of it."""
    for index, entry in enumerate(entries):
        if not isinstance(entry, Augmentation):
            keys = set(entry) if isinstance(entry, Mapping) else set()
            check_setting(
                keys - {"probability"} == {"transform", "stage"},
                f"augmentations[{index}] must have the keys transform, stage and, optionally, probability; "
                f"got {sorted(map(str, keys)) or type(entry).__name__}",
            )
    return [entry if isinstance(entry, Augmentation) else Augmentation(**entry) for entry in entries]


class AugmentationChain(list[Augmentation]):
    """The augmentations that were drawn for one stage of one segment, in order."""

    def has_channel_augmentation(self) -> bool:
        """Return whether the input has to keep its channels."""
        return any(isinstance(entry.adapter, adapters.ChannelAdapter) for entry in self)

    def count_input_samples(self, sample_count: int) -> int:
        """Return the input length that yields at least `sample_count` samples."""
        return math.ceil(sample_count * math.prod(entry.adapter.length_factor for entry in self))

    def augment_source(self, waveform: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Augment and downmix speech or noise: `[time]` or `[time, channels]` -> `[time]`."""
        channel_entries = [entry for entry in self if isinstance(entry.adapter, adapters.ChannelAdapter)]
        for entry in channel_entries:
            waveform = entry.apply(waveform[None], generator)[0]
        mono_entries = AugmentationChain(entry for entry in self if entry not in channel_entries)
        return mono_entries.augment_rows(downmix_channels(waveform)[None], generator)[0]

    def augment_rows(self, waveforms: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Apply each augmentation to all rows of `waveforms`, `[rows, time]`, with one draw."""
        for entry in self:
            waveforms = entry.apply(waveforms, generator)
        return waveforms


class Augmenter:
    """A recipe's augmentations by stage, checked against its sample rate and segment length.

    Attributes:
        stages: The entries of each stage. CutCat is under the key `batch`.
    """

    def __init__(self, augmentations: Sequence[Any], reader: AudioReader, segment_samples: int) -> None:
        self.stages = {stage: AugmentationChain() for stage in (*STAGES, "batch")}
        for entry in parse_augmentations(augmentations):
            with entry.name_errors():
                entry.adapter.prepare(reader, segment_samples)
            if entry.probability > 0:
                self.stages["batch" if isinstance(entry.adapter, adapters.CutCatAdapter) else entry.stage].append(entry)

    def list_noise_sources(self, *stages: str) -> list[NoiseSource]:
        """Return the files that AddNoise and AddReverb draw from at `stages`."""
        all_adapters = (entry.adapter for stage in stages for entry in self.stages[stage])
        return [adapter.source for adapter in all_adapters if isinstance(adapter, SourceAdapter) and adapter.source]

    def draw_chain(self, stage: str, generator: np.random.Generator) -> AugmentationChain:
        """Draw which entries of `stage` apply."""
        return AugmentationChain(entry for entry in self.stages[stage] if generator.random() < entry.probability)
