"""What a recipe's keys select of the data path: the items that run on each batch, the loader and the fixed mixtures."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from torch import nn

from dse_sb.corpora import Corpus
from dse_sb.data.augmentation import Augmenter
from dse_sb.data.augmentation.variation import GeneratedNoise
from dse_sb.data.batches import BatchPipeline, DegradationItem, RoomItem
from dse_sb.data.degraded_mixtures import DegradedMixtures
from dse_sb.data.loader import TrainingLoader
from dse_sb.data.mixtures import Mixture, create_evaluation_mixtures
from dse_sb.data.pipelines import FeatureItem
from dse_sb.data.reading import AudioReader
from dse_sb.data.remixing import Remixer
from dse_sb.data.rooms import Room
from dse_sb.errors import SettingError
from dse_sb.training.schema import KEYS, ROOM_KEYS

DEFAULT_ROOM_PROBABILITY = DEFAULT_GENERATED_NOISE_PROBABILITY = 0.5


def has_room_keys(hparams: Mapping[str, Any]) -> bool:
    """Return whether the recipe asks for rooms by a key of its own, and not only through its remixer."""
    return bool(hparams["room_probability"]) or any(hparams[name] != KEYS[name].default for name in ROOM_KEYS)


def get_room_probability(hparams: Mapping[str, Any]) -> float:
    """Return `room_probability`, or what null stands for."""
    if hparams["room_probability"] is not None:
        return hparams["room_probability"]
    return DEFAULT_ROOM_PROBABILITY if has_room_keys(hparams) else getattr(hparams["remixer"], "reverb_probability", 0)


def create_source_items(hparams: Mapping[str, Any]) -> list[Any]:
    """Return the items that vary `speech` and `noise` before the room."""
    remixer, probability = hparams["remixer"], hparams["generated_noise_probability"]
    if remixer is not None and not isinstance(remixer, Remixer):
        raise SettingError("remixer must be a dse_sb.data.remixing.Remixer; list your own items in dynamic_items")
    if probability is None:
        probability = DEFAULT_GENERATED_NOISE_PROBABILITY if hparams["init_from"] else 0
    items = [GeneratedNoise(hparams["sample_rate"], probability)] if probability else []
    return [*items, *(remixer.create_items() if remixer else ())]


def create_room(hparams: Mapping[str, Any], probability: float, is_test: bool = False) -> Room:
    """Return the recipe's room. The test runs a conditioned model as `enhance` does by default, without `dereverb`."""
    is_conditioned = "dereverb" in getattr(hparams["model"], "state_indices", {})
    target = hparams["room_target"] or ("conditioned" if is_conditioned else "reverberant")
    if target == "conditioned" and not is_conditioned:
        raise SettingError("room_target is conditioned, but the model has no dereverb in its state_indices")
    target = "reverberant" if target == "conditioned" and is_test else target
    return Room(hparams["sample_rate"], probability, target=target, **hparams["room_options"])


def create_batch_pipeline(hparams: Mapping[str, Any], segment_samples: int, device: str) -> BatchPipeline:
    """Return the pipeline from `speech` and `noise` to the features, with its modules on `device`."""
    probability = get_room_probability(hparams)
    augmenter = Augmenter(hparams["augmentations"], AudioReader(hparams["sample_rate"]), segment_samples)
    pipeline = BatchPipeline(
        create_source_items(hparams),
        [RoomItem(create_room(hparams, probability))] if probability else [],
        [DegradationItem(augmenter)] if augmenter.stages["mixture"] else [],
        [FeatureItem(hparams["extractor"])],
        hparams["dynamic_items"],
    )
    for function in (*pipeline.own_items, *(getattr(item, "func", None) for item in pipeline.own_items)):
        if isinstance(function, nn.Module):
            function.to(device)
    return pipeline


def create_loader(
    hparams: Mapping[str, Any],
    corpus: Corpus,
    segment_samples: int,
    room_responses: Mapping[str, pd.DataFrame] | None = None,
    **options: Any,
) -> TrainingLoader:
    """Return the recipe's loader. `options` are the execution arguments of `TrainingLoader`.

    If nothing varies a batch on the device, the workers also mix it, so that they run the stage `mixture` in parallel.
    """
    has_device_items = create_source_items(hparams) or get_room_probability(hparams) or hparams["dynamic_items"]
    keys = ("sample_rate", "snrs_db", "batch_size", "seed", "augmentations", "measured_room_fraction")
    return TrainingLoader(
        corpus,
        segment_seconds=segment_samples / hparams["sample_rate"],
        is_mixed=bool(hparams["augmentations"]) and not has_device_items,
        room_responses=room_responses["train"] if room_responses else None,
        **{key: hparams[key] for key in keys},
        **options,
    )


def create_mixtures(
    hparams: Mapping[str, Any],
    corpus: Corpus,
    split: str,
    limit: int | None = None,
    room_responses: Mapping[str, pd.DataFrame] | None = None,
) -> Sequence[Mixture]:
    """Return the fixed mixtures of `split`, under each degradation of training if `evaluate_degradations`."""
    sample_rate, is_degraded = hparams["sample_rate"], hparams["evaluate_degradations"]
    mixtures = create_evaluation_mixtures(
        corpus, split, sample_rate=sample_rate, snrs_db=hparams["snrs_db"], limit=limit
    )
    if not (has_room_keys(hparams) if is_degraded is None else is_degraded):
        return mixtures
    segment_samples = round(hparams["segment_seconds"] * sample_rate)
    return DegradedMixtures(
        mixtures,
        Augmenter(hparams["augmentations"], mixtures.reader, segment_samples).stages["mixture"],
        create_room(hparams, 1.0, split == "test") if get_room_probability(hparams) else None,
        room_responses[split] if room_responses else None,
        has_simulated_rooms=hparams["measured_room_fraction"] < 1,
    )
