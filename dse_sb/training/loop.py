"""When a run trains, validates, checkpoints and stops. Every rank takes the same decisions."""

import hashlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from dse_sb.training.distributed import get_rank, reduce_maximum
from dse_sb.training.initialization import NORMALIZATION_BATCH_COUNT
from dse_sb.training.progress import Progress, Schedule
from dse_sb.training.signals import SignalRecorder, TrainingInterruptedError

MAX_PRETRAINING_FRACTION = 0.5
LOG_FILE_REFRESH_SECONDS = 60


class TrainingLoop:
    """Yields the epochs and the batches of a run, from the position in `progress` to the first limit.

    Args:
        loader: The training loader, with `set_position(epoch, step)`.
        progress: The position, which this class advances.
        schedule: The limits.
        save_checkpoint: Called on a timer, and before a signal stops the run.
        hparams: Has `seed`, `device` and `ckpt_interval_minutes`.
    """

    def __init__(
        self, loader: Any, progress: Progress, schedule: Schedule, save_checkpoint: Callable[[], None], hparams: Any
    ) -> None:
        self.loader, self.progress, self.schedule = loader, progress, schedule
        self.save_checkpoint, self.hparams = save_checkpoint, hparams
        self.signals, self.rank = SignalRecorder(), get_rank()
        self.start_time = time.monotonic() - progress.elapsed_seconds
        self.checkpoint_seconds = progress.elapsed_seconds

    def is_finished(self) -> bool:
        """Return whether a limit has been reached."""
        return self.schedule.compute_fraction(self.progress) >= 1

    def synchronize_ranks(self, can_save: bool = True) -> None:
        """Agree on the elapsed time. If any rank has received a signal, save and raise `TrainingInterruptedError`."""
        values = [time.monotonic() - self.start_time, self.signals.signal_number]
        self.progress.elapsed_seconds, signal_number = reduce_maximum(values, self.hparams.device)
        if signal_number:
            if can_save:
                self.save_checkpoint()
            raise TrainingInterruptedError(int(signal_number))

    def iterate_epochs(self) -> Iterator[int]:
        """Yield epoch numbers until the final weights are scored. An epoch may have no step left, only validation."""
        progress = self.progress
        while True:
            was_finished = self.is_finished()
            self.synchronize_ranks()
            if self.is_finished():
                if progress.scored_step == progress.step:
                    if not was_finished:
                        # The time limit passed during validation, and the checkpoint does not record that yet.
                        self.save_checkpoint()
                    return
            elif progress.validated_step == progress.step and not self.count_remaining_steps():
                progress.start_next_epoch()
            self.checkpoint_seconds = progress.elapsed_seconds
            yield progress.epoch

    def count_remaining_steps(self) -> int:
        """Return the number of steps that the current epoch has left."""
        return max(0, len(self.loader) - self.progress.epoch_step) if self.progress.epoch else 0

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the remaining noisy and clean batches of the current epoch, `[batch, samples]`, on the device."""
        progress = self.progress
        if self.is_finished() or not self.count_remaining_steps():
            return
        with self.create_progress_bar() as progress_bar:
            for batch in self.load_batches(progress.epoch, progress.epoch_step, can_save=True):
                yield batch
                progress.epoch_step, progress.step = progress.epoch_step + 1, progress.step + 1
                progress_bar.set_postfix_str(f"loss {progress.loss_sum / max(1, progress.loss_count):.4g}", False)
                progress_bar.update()
                self.synchronize_ranks()
                if self.is_finished():
                    return
                if progress.elapsed_seconds - self.checkpoint_seconds >= 60 * self.hparams.ckpt_interval_minutes:
                    self.save_checkpoint()
                    self.checkpoint_seconds = time.monotonic() - self.start_time

    def iterate_initialization_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches for normalization and pretraining, without advancing, for up to half of the time limit."""
        batches = itertools.chain.from_iterable(
            self.load_batches(epoch, 0, can_save=False) for epoch in itertools.count()
        )
        for batch_count, batch in enumerate(batches, 1):
            yield batch
            self.synchronize_ranks(can_save=False)
            is_late = self.schedule.compute_fraction(self.progress) >= MAX_PRETRAINING_FRACTION
            if is_late and batch_count >= NORMALIZATION_BATCH_COUNT:
                return

    def load_batches(self, epoch: int, first_step: int, can_save: bool) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches on the device, and seed torch for each, so that a continued run repeats the same draws."""
        device = self.hparams.device
        self.loader.set_position(epoch, first_step)
        with self.signals.tolerate_worker_exit():
            for step, batch in enumerate(self.loader, first_step):
                digest = hashlib.sha256(f"{self.hparams.seed} {epoch} {step} {self.rank}".encode()).digest()
                # torch.manual_seed is slow: it formats a stack trace for each uninitialized backend.
                torch.default_generator.manual_seed(int.from_bytes(digest[:7]))
                if device != "cpu":
                    torch.cuda.manual_seed(int.from_bytes(digest[:7]))
                yield batch.noisy.to(device, non_blocking=True), batch.clean.to(device, non_blocking=True)
        self.synchronize_ranks(can_save)

    def create_progress_bar(self) -> tqdm:
        """Return the bar of the current epoch. In a log file it appears once a minute."""
        refresh_seconds = 0.2 if sys.stderr.isatty() else LOG_FILE_REFRESH_SECONDS
        return tqdm(
            desc=f"epoch {self.progress.epoch}",
            total=len(self.loader),
            initial=self.progress.epoch_step,
            unit="step",
            mininterval=refresh_seconds,
            maxinterval=2 * refresh_seconds,
            delay=refresh_seconds,
            leave=False,
            dynamic_ncols=True,
            disable=self.rank > 0,
        )
