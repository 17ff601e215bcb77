"""A PyTorch dataset that streams an extractor's pairs from LibriSpeech."""

from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

from dse_sb.audio import read_audio, resample_audio
from dse_sb.corpora.librispeech import find_librispeech_files
from dse_sb.data.bad_files import BadFileCounter
from dse_sb.data.checks import check_positive_integers
from dse_sb.data.features.base import BaseExtractor, Label, Sample
from dse_sb.data.reading import UnreadableFileError, downmix_channels
from dse_sb.errors import AudioError, EntryPointError, SettingError
from dse_sb.processes import read_rank

__all__ = ["EntryPointError", "LibriSpeechDataset"]


class UnknownLengthError(NotImplementedError, TypeError):
    """Also a `TypeError`, the only exception that `list` and `tqdm` tolerate from `__len__`."""


class LibriSpeechDataset(IterableDataset[tuple[Sample, Label]]):
    """Yields `extractor`'s pairs for each utterance, in an order that torch's generator shuffles once.

    Each rank and each DataLoader worker reads its own files, so an epoch has no repeats. A file that cannot be
    decoded is logged and skipped.

    Args:
        entry_point: `LibriSpeech/`, one of its subsets, or a directory above them.
        extractor: Called with each utterance as float32 `[time]`.
        sample_rate: The rate in Hz to which the utterances are converted. It must be the extractor's.

    Raises:
        EntryPointError: `entry_point` is not a directory, or holds no LibriSpeech utterance.
        SettingError: The extractor expects another sample rate.
    """

    def __init__(self, entry_point: str | Path, extractor: BaseExtractor, sample_rate: int = 16_000) -> None:
        check_positive_integers(sample_rate=sample_rate)
        extractor_rate = getattr(extractor, "sampling_rate", getattr(extractor, "fs", sample_rate))
        if extractor_rate != sample_rate:
            raise SettingError(
                f"sample_rate is {sample_rate} Hz but the extractor expects {extractor_rate} Hz: "
                f"pass sample_rate={extractor_rate}"
            )
        self.extractor, self.fs, self.sample_shape = extractor, sample_rate, extractor.sample_shape
        self.files = [str(path) for path in find_librispeech_files(entry_point)]
        self.order = torch.randperm(len(self.files)).numpy()
        self.rank_and_count = read_rank()[:2]

    def get_rank_and_count(self) -> tuple[int, int]:
        """Return the rank and the world size: the process group's, or else those that `torchrun` announced."""
        is_distributed = dist.is_available() and dist.is_initialized()
        return (dist.get_rank(), dist.get_world_size()) if is_distributed else self.rank_and_count

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is not in the process group.
        return self.__dict__ | {"rank_and_count": self.get_rank_and_count()}

    def __iter__(self) -> Generator[tuple[Sample, Label]]:
        rank, world_size = self.get_rank_and_count()
        # Ranks may have shuffled differently, so they divide the files by their sorted position.
        indices = self.order[self.order % world_size == rank]
        if worker := get_worker_info():
            indices = indices[worker.id :: worker.num_workers]
        bad_files = BadFileCounter("LibriSpeech", self.files)
        for index in indices:
            try:
                frames, file_rate = read_audio(self.files[index])
            except AudioError as error:
                bad_files.record_errors([UnreadableFileError(self.files[index], str(error))])
                continue
            yield from self.extractor(resample_audio(downmix_channels(frames), file_rate, self.fs))

    def __len__(self) -> NoReturn:
        raise UnknownLengthError("the number of pairs depends on every file's duration; iterate over the dataset")

    def __repr__(self) -> str:
        return f"LibriSpeechDataset(n_files={len(self.files)}, sample_shape={self.sample_shape})"
