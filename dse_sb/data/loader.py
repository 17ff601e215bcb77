"""Batches of training pairs that depend only on the seed, the epoch, the step and the rank."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dse_sb.data.bad_files import BadFileCounter
from dse_sb.data.pipelines import MixingItem, ReadingItem, create_generator
from dse_sb.data.reading import CACHE_BYTES, AudioReader, UnreadableFileError
from dse_sb.data.segments import RecordedPairItem, SegmentDataset
from dse_sb.errors import DseError

if TYPE_CHECKING:
    from dse_sb.corpora import Corpus


class PairBatch(NamedTuple):
    """`noisy` and `clean` are float32 `[batch, samples]`; `lengths`, `[batch]`, counts the samples before padding."""

    noisy: Tensor
    clean: Tensor
    lengths: Tensor


class BatchResult(NamedTuple):
    """What a worker returns. An exception is a value here, because a DataLoader would add a traceback to its text."""

    batch: PairBatch | DseError
    speech_errors: list[UnreadableFileError]
    noise_errors: list[UnreadableFileError]


class BatchDataset(Dataset[BatchResult]):
    """Maps `(epoch, segment indices)` to a batch."""

    def __init__(self, segments: SegmentDataset, mixing_item: MixingItem | None) -> None:
        self.segments, self.mixing_item = segments, mixing_item

    def __getitem__(self, key: tuple[int, list[int]]) -> BatchResult:
        batch: PairBatch | DseError
        try:
            batch = self.create_batch(*key)
        except DseError as error:
            batch = error
        noise_errors = self.mixing_item.noise_source.pop_errors() if self.mixing_item else []
        return BatchResult(batch, self.segments.pop_errors(), noise_errors)

    def create_batch(self, epoch: int, indices: list[int]) -> PairBatch:
        """Stack the segments `indices` of `epoch`."""
        rows = [self.segments[epoch, index] for index in indices]
        noisy, clean = (torch.from_numpy(np.stack([row[key] for row in rows])) for key in ("noisy", "clean"))
        lengths = torch.tensor([row.get("length", noisy.shape[1]) for row in rows])
        return PairBatch(noisy, clean, lengths)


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


def initialize_worker(worker_index: int) -> None:
    """Leave Ctrl-C and a signal to the process group to the main process, and exit when that process does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)

    def wait_for_parent() -> None:
        # The DataLoader's own check watches the fork server, which outlives a killed main process.
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def return_unchanged(result: Any) -> Any:
    """Replace the DataLoader's conversion of a batch."""
    return result


class TrainingLoader:
    """Iterates over the `PairBatch`es of one epoch. `len` is the number of steps, which is equal on all ranks."""

    def __init__(
        self, corpus: Corpus, dataset: BatchDataset, sampler: EpochSampler, worker_count: int, pin_memory: bool
    ) -> None:
        self.sampler = sampler
        self.bad_speech = BadFileCounter("train speech", corpus.speech["train"]["wav"].tolist())
        self.bad_noise = BadFileCounter("train noise", [] if corpus.noise is None else corpus.noise["train"]["wav"])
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
            worker_init_fn=initialize_worker,
            persistent_workers=worker_count > 0,
            generator=torch.Generator(),  # Otherwise each iteration would advance the global generator.
        )

    def __len__(self) -> int:
        return self.sampler.shape[0]

    @property
    def skipped_files(self) -> dict[str, str]:
        """The error message of each file that this loader has skipped, by path."""
        return self.bad_speech.messages | self.bad_noise.messages

    def set_position(self, epoch: int, step: int = 0) -> None:
        """Select where the next iteration starts."""
        self.sampler.epoch, self.sampler.step = epoch, step

    def __iter__(self) -> Iterator[PairBatch]:
        for batch, speech_errors, noise_errors in self.data_loader:
            self.bad_speech.record_errors(speech_errors)
            self.bad_noise.record_errors(noise_errors)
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
    reader = AudioReader(sample_rate, CACHE_BYTES // max(worker_count, 1))
    mixing_item = None if corpus.noise is None else MixingItem(corpus.noise["train"], reader, snrs_db, segment_samples)
    pair_item = mixing_item or RecordedPairItem(reader, segment_samples)
    segments = SegmentDataset(
        corpus.speech["train"],
        [ReadingItem(reader, "span"), pair_item],
        pair_item.provides,
        sample_rate=sample_rate,
        segment_samples=segment_samples,
        span_samples=segment_samples,
        seed=seed,
    )
    sampler = EpochSampler(len(segments), batch_size, seed, rank, world_size)
    return TrainingLoader(corpus, BatchDataset(segments, mixing_item), sampler, worker_count, pin_memory)
