"""Batches of training pairs that depend only on the seed, the epoch, the step and the rank."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dse_sb.corpora import Corpus
from dse_sb.corpora.demand import find_channel_files
from dse_sb.data.augmentation import Augmenter
from dse_sb.data.bad_files import BadFileCounter
from dse_sb.data.checks import check_setting
from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.pipelines import MixingItem, ReadingItem, create_generator
from dse_sb.data.reading import CACHE_BYTES, SAMPLE_BYTES, AudioReader, UnreadableFileError
from dse_sb.data.segments import RecordedPairItem, SegmentDataset
from dse_sb.errors import DseError
from dse_sb.processes import initialize_worker


class PairBatch(NamedTuple):
    """`noisy` and `clean` are float32 `[batch, samples]`; `lengths`, `[batch]`, counts the samples before padding."""

    noisy: Tensor
    clean: Tensor
    lengths: Tensor


class BatchResult(NamedTuple):
    """What a worker returns. An exception is a value here, because a DataLoader would add a traceback to its text."""

    batch: PairBatch | DseError
    errors: list[list[UnreadableFileError]]  # Those of the speech, then those of each noise source.


class BatchDataset(Dataset[BatchResult]):
    """Maps `(epoch, segment indices)` to a batch."""

    def __init__(self, segments: SegmentDataset, noise_sources: list[NoiseSource], augmenter: Augmenter) -> None:
        self.segments, self.noise_sources, self.augmenter = segments, noise_sources, augmenter

    def __getitem__(self, key: tuple[int, list[int]]) -> BatchResult:
        batch: PairBatch | DseError
        try:
            batch = self.create_batch(*key)
        except DseError as error:
            batch = error
        pending_errors = [self.segments.errors, *(source.errors for source in self.noise_sources)]
        return BatchResult(batch, [errors.pop_all() for errors in pending_errors])

    def create_batch(self, epoch: int, indices: list[int]) -> PairBatch:
        """Stack the segments `indices` of `epoch`, and apply the augmentations that act on a batch."""
        rows = [self.segments[epoch, index] for index in indices]
        noisy, clean = (np.stack([row[key] for row in rows]) for key in ("noisy", "clean"))
        lengths = np.array([row.get("length", noisy.shape[1]) for row in rows], np.int64)
        generator = create_generator(self.segments.seed, epoch, indices[0])
        if selection := self.augmenter.draw_selection("batch", generator):
            is_valid = np.arange(noisy.shape[1]) < lengths[:, None]
            stacked = selection.augment_rows(np.stack([noisy, clean, is_valid], 2, dtype=np.float32), generator)
            noisy, clean, is_valid = np.ascontiguousarray(stacked.transpose(2, 0, 1))
            lengths = noisy.shape[1] - is_valid[:, ::-1].argmax(1)
        return PairBatch(*map(torch.from_numpy, (noisy, clean, lengths)))


class EpochSampler:
    """Yields the keys of one rank's batches from `step` on. The last batch is completed with repeated segments."""

    def __init__(self, segment_count: int, batch_size: int, seed: int, rank: int, world_size: int) -> None:
        self.segment_count, self.seed, self.rank = segment_count, seed, rank
        self.shape = (-(-segment_count // (batch_size * world_size)), world_size, batch_size)
        self.epoch = self.step = 0

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        epoch, positions = self.epoch, np.arange(np.prod(self.shape)).reshape(self.shape)[self.step :, self.rank]
        order = create_generator(self.seed, epoch).permutation(self.segment_count)
        offsets = positions % self.segment_count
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
    """Iterates over the `PairBatch`es of one epoch. `len` is the number of steps, which is equal on all ranks."""

    def __init__(self, dataset: BatchDataset, sampler: EpochSampler, worker_count: int, pin_memory: bool) -> None:
        self.sampler = sampler
        self.counters = [BadFileCounter("train speech", dataset.segments.data.columns["wav"])] + [
            BadFileCounter("train noise", (recording.path for recording in source.all_recordings))
            for source in dataset.noise_sources
        ]
        if worker_count and "forkserver" in multiprocessing.get_all_start_methods():
            # Workers then share one import of torch, in time and in memory.
            multiprocessing.set_forkserver_preload([__name__])
        self.data_loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=sampler,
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

    def __iter__(self) -> Iterator[PairBatch]:
        for batch, error_lists in self.data_loader:
            for counter, errors in zip(self.counters, error_lists, strict=True):
                counter.record_errors(errors)
            if isinstance(batch, DseError):
                raise batch
            yield batch


def create_training_loader(
    corpus: Corpus,
    *,
    sample_rate: int,
    segment_seconds: float,
    snrs_db: Sequence[float],
    batch_size: int,
    seed: int,
    augmentations: Sequence[Any] = (),
    worker_count: int = 0,
    rank: int = 0,
    world_size: int = 1,
    pin_memory: bool = False,
) -> TrainingLoader:
    """Return the loader of the train split of `corpus`, whose batches are `[batch_size, segment samples]`.

    Speech is mixed with noise at one of `snrs_db`, unless the corpus is paired. The cache of decoded audio is
    divided among the `worker_count` processes; 0 loads in the calling process.
    """
    segment_samples = round(segment_seconds * sample_rate)
    reader = speech_reader = AudioReader(sample_rate, CACHE_BYTES // max(worker_count, 1))
    if SAMPLE_BYTES * sample_rate * corpus.speech["train"]["duration"].sum() > 100 * CACHE_BYTES:
        # A cache would hold under 1 % of the speech and serve almost none of its reads, so only noise is cached.
        reader, speech_reader = AudioReader(sample_rate, reader.cache_bytes // 2), AudioReader(sample_rate, 0)
    augmenter = Augmenter(augmentations, reader, segment_samples)
    check_augmentations(augmenter, corpus, batch_size)
    speech_stage, pair_stage = augmenter.stages["speech"], augmenter.stages["pair"]
    noise_sources = augmenter.list_noise_sources()
    pair_item: MixingItem | RecordedPairItem = RecordedPairItem(speech_reader, segment_samples, augmenter)
    if corpus.noise is not None:
        pair_item = MixingItem(corpus.noise["train"], reader, snrs_db, segment_samples, augmenter, report_errors=False)
        noise_sources.append(pair_item.noise_source)
    segments = SegmentDataset(
        corpus.speech["train"],
        [ReadingItem(speech_reader, "span", speech_stage.has_channel_augmentation()), pair_item],
        pair_item.provides,
        sample_rate=sample_rate,
        segment_samples=segment_samples,
        span_samples=speech_stage.count_input_samples(pair_stage.count_input_samples(segment_samples)),
        seed=seed,
    )
    sampler = EpochSampler(len(segments), batch_size, seed, rank, world_size)
    return TrainingLoader(BatchDataset(segments, noise_sources, augmenter), sampler, worker_count, pin_memory)


def check_augmentations(augmenter: Augmenter, corpus: Corpus, batch_size: int) -> None:
    """Raise `SettingError` for an augmentation that would have no effect on `corpus` or at `batch_size`."""
    check_setting(batch_size > 1 or not augmenter.stages["batch"], "augmentations: CutCat needs a batch_size above 1")
    for stage, manifests in (("speech", corpus.speech), ("noise", corpus.noise)):
        selection = augmenter.stages[stage]
        check_setting(
            corpus.noise is not None or not selection,
            f"augmentations: a paired corpus is not mixed, so it has no stage {stage}; use pair or mixture",
        )
        if manifests and selection.has_channel_augmentation():
            rows = manifests["train"]
            check_setting(
                max(rows["channel_count"]) > 1 or any(len(find_channel_files(path)) > 1 for path in rows["wav"]),
                f"augmentations: ChannelDrop and ChannelSwap need multichannel recordings, but the {stage} is mono",
            )
