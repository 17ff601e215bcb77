"""Batches of training segments that depend only on the seed, the epoch, the step and the rank."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dse_sb.corpora import Corpus
from dse_sb.corpora.demand import find_channel_files
from dse_sb.data.augmentation import Augmenter, seed_global_generators
from dse_sb.data.bad_files import BadFileCounter
from dse_sb.data.batches import Batch, BatchPipeline, DegradationItem
from dse_sb.data.checks import check_setting
from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.pipelines import ReadingItem, ResponseItem, SourceItem, create_generator
from dse_sb.data.reading import CACHE_BYTES, SAMPLE_BYTES, AudioReader, UnreadableFileError
from dse_sb.data.segments import RecordedPairItem, SegmentDataset
from dse_sb.errors import DseError
from dse_sb.processes import initialize_worker


class BatchResult(NamedTuple):
    """What a worker returns. An exception is a value here, because a DataLoader would add a traceback to its text."""

    batch: dict[str, Tensor] | DseError
    errors: list[list[UnreadableFileError]]  # Those of the speech, then those of each noise source.


class BatchDataset(Dataset[BatchResult]):
    """Maps `(epoch, segment indices)` to a batch, on which it runs `pipeline` if there is one."""

    def __init__(
        self,
        segments: SegmentDataset,
        noise_sources: list[NoiseSource],
        augmenter: Augmenter,
        pipeline: BatchPipeline | None,
    ) -> None:
        self.segments, self.noise_sources, self.augmenter, self.pipeline = segments, noise_sources, augmenter, pipeline

    def __getitem__(self, key: tuple[int, list[int]]) -> BatchResult:
        batch: dict[str, Tensor] | DseError
        try:
            batch = self.create_batch(*key)
        except DseError as error:
            batch = error
        pending_errors = [self.segments.errors, *(source.errors for source in self.noise_sources)]
        return BatchResult(batch, [errors.pop_all() for errors in pending_errors])

    def create_batch(self, epoch: int, indices: list[int]) -> dict[str, Tensor]:
        """Stack the segments `indices` of `epoch`, and apply the augmentations that act on a batch."""
        rows = [self.segments[epoch, index] for index in indices]
        arrays = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
        sample_count = arrays["speech"].shape[1]
        arrays.setdefault("lengths", np.full(len(rows), sample_count))
        generator = create_generator(self.segments.seed, epoch, indices[0])
        if chain := self.augmenter.draw_chain("batch", generator):
            is_valid = np.arange(sample_count) < arrays["lengths"][:, None]
            stacked = np.stack([arrays["speech"], arrays["noise"], is_valid], 2, dtype=np.float32)
            speech, noise, is_valid = np.ascontiguousarray(chain.augment_rows(stacked, generator).transpose(2, 0, 1))
            arrays.update(speech=speech, noise=noise, lengths=sample_count - is_valid[:, ::-1].argmax(1))
        batch = {key: torch.from_numpy(array) for key, array in arrays.items()}
        if self.pipeline is None:
            return batch
        with seed_global_generators(generator):
            return dict(self.pipeline(batch))


class EpochSampler:
    """Yields the keys of one rank's batches from `step` on. The last batch is completed with repeated segments."""

    def __init__(
        self, segments: SegmentDataset, batch_size: int, rank: int, world_size: int, max_step_count: int | None
    ) -> None:
        self.segments, self.rank = segments, rank
        step_count = -(-len(segments) // (batch_size * world_size))
        self.shape = (min(step_count, max_step_count or step_count), world_size, batch_size)
        self.epoch = self.step = 0

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        epoch, positions = self.epoch, np.arange(np.prod(self.shape)).reshape(self.shape)[self.step :, self.rank]
        order = self.segments.draw_order(epoch)
        offsets = positions % len(order)
        return ((epoch, indices.tolist()) for indices in order[offsets] + positions - offsets)


def initialize_loader_worker(_: int) -> None:
    """Also leave a signal to the process group to the main process.

    The DataLoader's own check for its parent watches the fork server, which outlives a killed main process.
    """
    initialize_worker()
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)


def return_unchanged(result: Any) -> Any:
    """Replace the DataLoader's conversion of a batch."""
    return result


class TrainingLoader:
    """Iterates over one epoch of the train split. `len` is the number of steps, which is equal on all ranks.

    A batch has `speech` and `noise`, float32 `[batch_size, segment samples]`, and `lengths`, the number of samples in
    each row before padding. The noise is at one of `snrs_db`, unless the corpus is paired.

    Args:
        corpus: The result of `resolve_corpus`.
        sample_rate: Sample rate of the batches in Hz.
        segment_seconds: Duration of a row.
        snrs_db: Signal-to-noise ratios in dB.
        batch_size: Rows per batch.
        seed: Determines all draws, together with the position.
        augmentations: A recipe's list. The stage `mixture` applies only with `is_mixed`.
        is_mixed: Also provide `noisy` and `clean`.
        room_responses: A manifest from which to provide `room_response`.
        measured_room_fraction: Fraction of the rows that get one of those; the others get zeros.
        worker_count: Number of processes, which divide the cache of decoded audio; 0 loads in the calling process.
        rank: Index of this process among `world_size`.
        world_size: Number of processes that divide each epoch.
        pin_memory: As for a `DataLoader`.
        max_step_count: Ends each epoch after that many batches.
    """

    def __init__(
        self,
        corpus: Corpus,
        *,
        sample_rate: int,
        segment_seconds: float,
        snrs_db: Sequence[float],
        batch_size: int,
        seed: int,
        augmentations: Sequence[Any] = (),
        is_mixed: bool = False,
        room_responses: pd.DataFrame | None = None,
        measured_room_fraction: float = 1.0,
        worker_count: int = 0,
        rank: int = 0,
        world_size: int = 1,
        pin_memory: bool = False,
        max_step_count: int | None = None,
    ) -> None:
        manifest, segment_samples = corpus.speech["train"], round(segment_seconds * sample_rate)
        reader = speech_reader = AudioReader(sample_rate, CACHE_BYTES // max(worker_count, 1))
        if SAMPLE_BYTES * sample_rate * manifest["duration"].sum() > 100 * CACHE_BYTES:
            # A cache would hold under 1 % of the speech and serve almost none of its reads, so only noise is cached.
            reader, speech_reader = AudioReader(sample_rate, reader.cache_bytes // 2), AudioReader(sample_rate, 0)
        augmenter = Augmenter(augmentations, reader, segment_samples)
        check_augmentations(augmenter, corpus, batch_size)
        speech_stage, pair_stage = augmenter.stages["speech"], augmenter.stages["pair"]
        sources = augmenter.list_noise_sources("speech", "noise", "pair")
        items: list[Any] = [ReadingItem(speech_reader, "span", speech_stage.has_channel_augmentation())]
        output_keys = {"speech": "fitted_speech", "noise": "noise"}
        if corpus.noise is None:
            items.append(RecordedPairItem(speech_reader, segment_samples, augmenter))
            output_keys["lengths"] = "length"
        else:
            items.append(SourceItem(corpus.noise["train"], reader, snrs_db, segment_samples, augmenter))
            sources.append(items[-1].noise_source)
        if room_responses is not None:
            items.append(ResponseItem(room_responses, reader, measured_room_fraction))
            sources.append(items[-1].source)
            output_keys["room_response"] = "room_response"
        span_samples = speech_stage.count_input_samples(pair_stage.count_input_samples(segment_samples))
        sizes = {"sample_rate": sample_rate, "segment_samples": segment_samples, "span_samples": span_samples}
        segments = SegmentDataset(manifest, items, output_keys, **sizes, seed=seed)
        self.sampler = EpochSampler(segments, batch_size, rank, world_size, max_step_count)
        self.counters = [BadFileCounter("train speech", manifest["wav"])] + [
            BadFileCounter("train noise", (recording.path for recording in source.all_recordings)) for source in sources
        ]
        if worker_count and "forkserver" in multiprocessing.get_all_start_methods():
            # Workers then share one import of torch, in time and in memory.
            multiprocessing.set_forkserver_preload([__name__])
        pipeline = BatchPipeline(mixture_items=[DegradationItem(augmenter)]) if is_mixed else None
        self.data_loader = DataLoader(
            BatchDataset(segments, sources, augmenter, pipeline),
            batch_size=None,
            sampler=self.sampler,
            num_workers=worker_count,
            collate_fn=return_unchanged,
            pin_memory=pin_memory,
            worker_init_fn=initialize_loader_worker,
            persistent_workers=worker_count > 0,
            generator=torch.Generator(),  # Otherwise each iteration would advance the global generator.
        )

    def __len__(self) -> int:
        return self.sampler.shape[0]

    @property
    def skipped_files(self) -> dict[str, str]:
        """The error message of each file that this loader has skipped, by path."""
        return {path: message for counter in self.counters for path, message in counter.messages.items()}

    def set_position(self, epoch: int, step: int = 0) -> None:
        """Select where the next iteration starts."""
        self.sampler.epoch, self.sampler.step = epoch, step

    def __iter__(self) -> Iterator[Any]:
        for batch, error_lists in self.data_loader:
            for counter, errors in zip(self.counters, error_lists, strict=True):
                counter.record_errors(errors)
            if isinstance(batch, DseError):
                raise batch
            yield Batch(batch)


class PairBatch(NamedTuple):
    """`noisy` and `clean` are float32 `[batch, samples]`; `lengths`, `[batch]`, counts the samples before padding."""

    noisy: Tensor
    clean: Tensor
    lengths: Tensor


class PairLoader(TrainingLoader):
    """Yields each mixed batch as a `PairBatch`."""

    def __iter__(self) -> Iterator[PairBatch]:
        return (PairBatch(batch.noisy, batch.clean, batch.lengths) for batch in super().__iter__())


def create_training_loader(corpus: Corpus, **options: Any) -> PairLoader:
    """Return a loader of `(noisy, clean, lengths)` for a training loop of your own, from `TrainingLoader`'s options."""
    return PairLoader(corpus, **options, is_mixed=True)


def check_augmentations(augmenter: Augmenter, corpus: Corpus, batch_size: int) -> None:
    """Raise `SettingError` for an augmentation that would have no effect on `corpus` or at `batch_size`."""
    check_setting(batch_size > 1 or not augmenter.stages["batch"], "augmentations: CutCat needs a batch_size above 1")
    for stage, manifests in (("speech", corpus.speech), ("noise", corpus.noise)):
        chain = augmenter.stages[stage]
        check_setting(
            corpus.noise is not None or not chain,
            f"augmentations: a paired corpus is not mixed, so it has no stage {stage}; use pair or mixture",
        )
        if manifests and chain.has_channel_augmentation():
            rows = manifests["train"]
            check_setting(
                max(rows["channel_count"]) > 1 or any(len(find_channel_files(path)) > 1 for path in rows["wav"]),
                f"augmentations: ChannelDrop and ChannelSwap need multichannel recordings, but the {stage} is mono",
            )
