"""Validation and test mixtures under the degradations of training, as fixed draws."""

from collections.abc import Sequence

import pandas as pd
import torch
from speechbrain.utils.data_pipeline import DynamicItem

from dse_sb.data.augmentation import Augmentation, seed_global_generators
from dse_sb.data.batches import BatchPipeline, RoomItem
from dse_sb.data.mixtures import EvaluationMixtures, Mixture
from dse_sb.data.pipelines import ResponseItem, create_generator
from dse_sb.data.rooms import Room

MEASURED_ROOM, SIMULATED_ROOM = "measured_room", "simulated_room"


class DegradedMixtures(Sequence[Mixture]):
    """Each of `mixtures` as it is, then once under each degradation alone, with the label `degradation`.

    Args:
        mixtures: The plain mixtures.
        augmentations: Prepared augmentations of the stage `mixture`. Their `probability` is not used.
        room: A `Room` with the probability 1, or None.
        room_responses: The measured responses of this split, if there are any.
        has_simulated_rooms: Whether to add simulated rooms beside measured ones.
    """

    def __init__(
        self,
        mixtures: EvaluationMixtures,
        augmentations: Sequence[Augmentation] = (),
        room: Room | None = None,
        room_responses: pd.DataFrame | None = None,
        has_simulated_rooms: bool = True,
    ) -> None:
        self.mixtures = mixtures
        self.degradations: dict[str, DynamicItem | Augmentation | None] = {"none": None}
        if room and room_responses is not None and len(room_responses):
            self.degradations[MEASURED_ROOM] = RoomItem(room)
            self.response_item = ResponseItem(room_responses, mixtures.reader)
        if room and (has_simulated_rooms or MEASURED_ROOM not in self.degradations):
            self.degradations[SIMULATED_ROOM] = RoomItem(room)
        for index, entry in enumerate(augmentations, 1):
            self.degradations[f"{entry.name}_{index}" if entry.name in self.degradations else entry.name] = entry

    def __len__(self) -> int:
        return len(self.mixtures) * len(self.degradations)

    def __getitem__(self, index: int) -> Mixture:  # type: ignore[override]
        degradation_index, mixture_index = divmod(range(len(self))[index], len(self.mixtures))
        label, degradation = list(self.degradations.items())[degradation_index]
        mixture = self.mixtures[mixture_index]._replace(conditions={"degradation": label})
        if degradation is None:
            return mixture
        mixture, generator = mixture._replace(name=f"{mixture.name}-{label}"), create_generator(mixture.name, label)
        if isinstance(degradation, Augmentation):
            return mixture._replace(noisy=degradation.apply(mixture.noisy[None], generator)[0])
        sources = dict(mixture.signals)
        if label == MEASURED_ROOM:
            sources["room_response"] = self.response_item(generator)
        with seed_global_generators(generator):
            batch = BatchPipeline(room_items=[degradation])({key: torch.tensor(x)[None] for key, x in sources.items()})
        signals = {key: tensor[0].numpy() for key, tensor in batch.items() if key != "room_response"}
        return mixture._replace(noisy=signals.pop("noisy"), clean=signals.pop("clean"), signals=signals)
