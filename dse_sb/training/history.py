"""What a run reports while it trains: its mean loss, a progress bar, and one row of history per epoch."""

import logging
import math
import sys
from collections.abc import Mapping
from statistics import fmean

import torch
from torch import Tensor
from tqdm import tqdm

from dse_sb.errors import TrainingError
from dse_sb.training.distributed import gather_objects, get_rank
from dse_sb.training.run_directory import format_history_row
from dse_sb.training.state import Progress

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_SKIPS = 100
LOG_FILE_REFRESH_SECONDS = 60


class LossRecorder:
    """Adds to `progress` the losses in `pending`, which are still on the device."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.consecutive_skip_count = progress, 0
        self.pending: list[Tensor] = []

    def record_pending(self) -> None:
        """Read the pending losses of all ranks. Raises `TrainingError` after many non-finite ones."""
        losses, self.pending = torch.stack(self.pending).tolist() if self.pending else [], []
        for rank_losses in zip(*gather_objects(losses), strict=True):
            if all(map(math.isfinite, rank_losses)):
                self.progress.loss_sum += fmean(rank_losses)
                self.progress.loss_count += 1
                self.consecutive_skip_count = 0
            else:
                self.progress.skipped_batch_count += 1
                self.consecutive_skip_count += 1
        if self.consecutive_skip_count >= MAX_CONSECUTIVE_SKIPS:
            raise TrainingError(f"{self.consecutive_skip_count} consecutive batches were non-finite; use a lower lr")


def record_epoch(progress: Progress, lr: float, valid_means: Mapping[str, float | None], is_best: bool) -> None:
    """Log the current epoch, and add it to `progress.history` or replace it there."""
    row = {
        "epoch": progress.epoch,
        "step": progress.step,
        "elapsed_seconds": round(progress.elapsed_seconds, 3),
        "skipped_batch_count": progress.skipped_batch_count,
        "lr": lr,
        "train_loss": progress.get_train_loss() if progress.loss_count else None,
    } | {f"valid_{name}": mean for name, mean in valid_means.items()}
    progress.history = [*(other for other in progress.history if other["epoch"] != progress.epoch), row]
    logger.info("%s%s", format_history_row(row), " (best)" * is_best)


def create_progress_bar(progress: Progress, step_count: int, is_disabled: bool) -> tqdm:
    """Return the bar of the current epoch, which has `step_count` steps. In a log file it appears once a minute."""
    refresh_seconds = 0.2 if sys.stderr.isatty() else LOG_FILE_REFRESH_SECONDS
    return tqdm(
        desc=f"epoch {progress.epoch}",
        total=step_count,
        initial=progress.epoch_step,
        unit="step",
        mininterval=refresh_seconds,
        maxinterval=2 * refresh_seconds,
        delay=refresh_seconds,
        leave=False,
        dynamic_ncols=True,
        disable=is_disabled or get_rank() > 0,
    )
