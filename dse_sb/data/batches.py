"""The dynamic items that act on a whole batch, and the pipeline that runs them on the training device.

speech, noise -> variations -> room -> mix -> degradations -> features
"""

import copy
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from speechbrain.utils.data_pipeline import DataPipeline, DynamicItem, provides, takes
from torch import Tensor

from dse_sb.data.augmentation import Augmenter
from dse_sb.data.augmentation.sources import derive_generator
from dse_sb.data.augmentation.synthesis import draw_mask
from dse_sb.data.bad_files import BadFileCounter
from dse_sb.data.rooms import Room
from dse_sb.errors import SettingError


class Batch(dict[str, Any]):
    """Tensors by key, which can also be read as attributes, as those of SpeechBrain's `PaddedBatch` can."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the batch has no key {key!r}, only {', '.join(self)}")
        return self[key]

    def to(self, device: str | torch.device) -> Batch:
        """Return the batch on `device`, without waiting for a copy to a GPU."""
        return Batch({key: tensor.to(device, non_blocking=str(device) != "cpu") for key, tensor in self.items()})

    def detach(self) -> Batch:
        """Return the batch without the autograd graph of its tensors and lists of tensors."""

        def detach_value(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(detach_value, value))
            return value.detach() if isinstance(value, Tensor) else value

        return Batch({key: detach_value(value) for key, value in self.items()})


class RoomItem(DynamicItem):
    """Replaces `speech` by reverberant speech, and provides `target` and `dereverb`, as `room` returns them.

    `room_response`, `[batch, response_samples]`, has measured responses; `room` simulates one for an all-zero row.
    """

    optional_keys = ("room_response",)

    def __init__(self, room: Room) -> None:
        super().__init__(takes=["speech", "room_response"], provides=["speech", "target", "dereverb"])
        self.room, self.certain_room = room, dataclasses.replace(room, probability=1.0)

    def __call__(self, speech: Tensor, responses: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return `(speech, target, dereverb)`. A CPU needs no fixed shapes, and skips the rows without a room."""
        if not speech.is_cpu:
            return self.room(speech, responses)
        outputs, is_selected = (
            (speech, speech, self.room.draw_amount(speech)),
            draw_mask(speech, self.room.probability)[:, 0],
        )
        if not is_selected.any():
            return outputs
        rows = self.certain_room(speech[is_selected], None if responses is None else responses[is_selected])
        reverberant, target, dereverb = (
            old.index_put((is_selected,), new) for old, new in zip(outputs, rows, strict=True)
        )
        return reverberant, target, dereverb


class SumItem(DynamicItem):
    """Provides `noisy`, the sum of `speech` and `noise`, and `clean`, which is `target` or else `speech`.

    Both are divided by the peak of `noisy` if that exceeds 1.
    """

    optional_keys = ("target",)

    def __init__(self) -> None:
        super().__init__(takes=["speech", "noise", "target"], provides=["noisy", "clean"])

    def __call__(self, speech: Tensor, noise: Tensor, target: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return `(noisy, clean)` for signals `[..., samples]`."""
        noisy = speech + noise
        peak = torch.maximum(noisy.amax(-1, keepdim=True), -noisy.amin(-1, keepdim=True)).clamp(min=1)
        clean = speech if target is None else target
        return (noisy, clean) if noisy.is_cpu and (peak == 1).all() else (noisy.div_(peak), clean / peak)


class DegradationItem(DynamicItem):
    """Applies the augmentations of the stage `mixture` to rows of `noisy`. They run on the CPU, one row at a time."""

    is_capturable = False

    def __init__(self, augmenter: Augmenter) -> None:
        super().__init__(takes=["noisy", "clean"], provides=["noisy", "clean"])
        self.augmenter = augmenter
        self.bad_files = [
            (source.errors, BadFileCounter("train noise", (recording.path for recording in source.all_recordings)))
            for source in augmenter.list_noise_sources("mixture")
        ]

    def __call__(self, noisy: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        """Return `(noisy, clean)`, both scaled down in a row that would clip."""
        generator = derive_generator()
        chains = {
            index: chain for index in range(len(noisy)) if (chain := self.augmenter.draw_chain("mixture", generator))
        }
        if chains:
            noisy, clean = noisy.clone(), clean.clone()
        for index, chain in chains.items():
            row = torch.from_numpy(chain.augment_rows(noisy[index, None].numpy(force=True), generator)[0])
            peak = max(float(row.abs().max()), 1)
            noisy[index], clean[index] = row / peak, clean[index] / peak
        for errors, counter in self.bad_files:
            counter.record_errors(errors.pop_all())
        return noisy, clean


def convert_item(item: Any) -> DynamicItem:
    """Return an entry of `dynamic_items`, in either of the forms that SpeechBrain accepts, as a `DynamicItem`."""
    if isinstance(item, Mapping) and item.keys() == {"func", "takes", "provides"} and callable(item["func"]):
        taken, provided = ([keys] if isinstance(keys, str) else keys for keys in (item["takes"], item["provides"]))
        item = takes(*taken)(provides(*provided)(item["func"]))
    if not isinstance(item, DynamicItem) or not item.provides:
        raise SettingError(
            f"dynamic_items: expected a DynamicItem that provides a key, or {{func, takes, provides}}; got {item!r}"
        )
    return item


def list_provided_keys(item: DynamicItem) -> list[str]:
    """Return the keys that `item` provides, also if it is a generator that yields several at a time."""
    return [key for keys in item.provided_in_order() for key in keys]


def list_required_keys(item: DynamicItem) -> set[str]:
    """Return the keys that `item` takes, without its `optional_keys`."""
    return set(item.takes) - set(getattr(item, "optional_keys", ()))


def order_items(
    stages: Sequence[Sequence[DynamicItem]], own_items: Iterable[DynamicItem], input_keys: Collection[str]
) -> list[DynamicItem]:
    """Insert each of `own_items` after the first of `stages` at which the keys that it takes or replaces exist."""
    built_in_keys = {key for stage in stages for item in stage for key in list_provided_keys(item)}
    ordered: list[DynamicItem] = []
    pending, keys = list(own_items), set(input_keys)
    for stage in stages:
        ordered += stage
        keys.update(*map(list_provided_keys, stage))
        while ready := [
            item
            for item in pending
            if list_required_keys(item) | built_in_keys.intersection(list_provided_keys(item)) <= keys
        ]:
            ordered.append(pending.pop(pending.index(ready[0])))
            keys.update(list_provided_keys(ready[0]))
    if pending:
        missing_keys = ", ".join(sorted(list_required_keys(pending[0]) - keys))
        raise SettingError(f"dynamic_items: nothing provides {missing_keys}; the keys are {', '.join(sorted(keys))}")
    return ordered


def create_data_pipeline(items: Iterable[DynamicItem], input_keys: Collection[str]) -> DataPipeline:
    """Return the pipeline whose outputs are the last value of every key.

    A `DataPipeline` has one provider per key, so each item is copied with its index in the names of its outputs.
    """
    names = {key: key for key in input_keys}
    pipeline = DataPipeline(input_keys)
    for index, item in enumerate(map(copy.copy, items)):
        item.takes = [names[key] for key in item.takes if key in names]
        names |= {key: f"{key}@{index}" for key in list_provided_keys(item)}
        item.provides = [names[keys] if isinstance(keys, str) else [*map(names.get, keys)] for keys in item.provides]
        pipeline.add_dynamic_item(item)
    pipeline.set_output_keys(names)
    return pipeline


class BatchPipeline:
    """Maps a batch with `speech` and `noise` to one with every key. A batch with `noisy` starts after the mix.

    Args:
        source_items: Vary `speech` and `noise`.
        room_items: Provide `target`.
        mixture_items: Vary `noisy`.
        feature_items: Provide the features.
        own_items: A recipe's `dynamic_items`. Each runs as soon as its keys exist, and may replace a key.

    Example:
        >>> BatchPipeline()({"speech": torch.zeros(8, 16000), "noise": torch.zeros(8, 16000)}).noisy.shape
        torch.Size([8, 16000])
    """

    def __init__(
        self,
        source_items: Sequence[DynamicItem] = (),
        room_items: Sequence[DynamicItem] = (),
        mixture_items: Sequence[DynamicItem] = (),
        feature_items: Sequence[DynamicItem] = (),
        own_items: Iterable[Any] = (),
    ) -> None:
        self.stages = [source_items, room_items, [SumItem(), *mixture_items], feature_items]
        self.own_items = list(map(convert_item, own_items))
        self.pipelines: dict[tuple[tuple[str, ...], bool], DataPipeline] = {}

    def is_capturable(self) -> bool:
        """Return whether a CUDA graph can replay all items. One that uses the CPU sets `is_capturable` to False."""
        return all(getattr(item, "is_capturable", True) for stage in (*self.stages, self.own_items) for item in stage)

    def list_unused_keys(self, used_keys: Collection[str]) -> list[str]:
        """Return the keys of each own item that provides none of `used_keys` and none that a later item takes."""
        needed_keys, unused_keys = set(used_keys), []
        for item in reversed(order_items(self.stages, self.own_items, ("speech", "noise", "lengths", "room_response"))):
            if item in self.own_items and needed_keys.isdisjoint(list_provided_keys(item)):
                unused_keys += list_provided_keys(item)
            needed_keys.update(item.takes)
        return unused_keys

    def __call__(self, batch: Mapping[str, Tensor], is_training: bool = True) -> Batch:
        """Run the items. An own item that replaces a key is an augmentation, and runs only if `is_training`."""
        signature = tuple(batch), is_training
        if signature not in self.pipelines:
            stages = [[], self.stages[-1]] if "noisy" in batch else self.stages
            keys = {*batch, *(key for stage in self.stages for item in stage for key in list_provided_keys(item))}
            own_items = [item for item in self.own_items if is_training or keys.isdisjoint(list_provided_keys(item))]
            self.pipelines[signature] = create_data_pipeline(order_items(stages, own_items, batch), list(batch))
        with torch.no_grad():
            return Batch(self.pipelines[signature].compute_outputs(batch))
