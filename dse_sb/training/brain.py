"""The Brain that trains every recipe."""

import logging
import math
from collections.abc import Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import speechbrain as sb
import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.errors import TrainingError
from dse_sb.processes import count_local_cores
from dse_sb.training.components import Components
from dse_sb.training.curves import format_row, write_curves
from dse_sb.training.distributed import call_on_main, gather_objects, select_backend
from dse_sb.training.initialization import initialize_model
from dse_sb.training.loop import TrainingLoop
from dse_sb.training.progress import Schedule
from dse_sb.training.run_state import RunState
from dse_sb.training.step import TrainingStep
from dse_sb.training.validation import compute_finite_mean, compute_selection_score, score_pairs

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_SKIPS = 100


class DenoisingBrain(sb.Brain):
    """Trains a denoiser on noisy and clean waveforms, and keeps the model with the best validation score.

    Args:
        components: The recipe's objects. `hparams["device"]` is "cpu" or "cuda:N".
        loader: The training loader of this rank.
        output_directory: Receives `checkpoints/`, `model/` and the learning curves.
        score_basis: Identifies the validation metric and data.
    """

    def __init__(self, components: Components, loader: Any, output_directory: Path, score_basis: str) -> None:
        self.objective, self.denoiser = components.objective, components.objective.denoiser
        self.state, self.output_directory = RunState(components, output_directory, score_basis), output_directory
        hparams, self.segment_samples = components.hparams, components.segment_samples
        run_options = {"distributed_backend": select_backend(hparams["device"])}
        super().__init__({"objective": self.objective}, hparams["opt_class"], hparams, run_options)
        self.optimizer = self.opt_class(self.objective.named_parameters(), lr=hparams["lr"])
        self.schedule = Schedule(
            hparams["lr"],
            hparams["warmup_steps"],
            len(loader),
            hparams["number_of_epochs"],
            hparams["time_limit_minutes"],
        )
        self.is_restored = self.state.restore(self.optimizer, self.schedule)
        self.progress = self.state.progress
        self.loop = TrainingLoop(loader, self.progress, self.schedule, self.save_checkpoint, self.hparams)
        self.consecutive_skip_count = 0

    def train_model(self, valid_mixtures: Sequence[Any]) -> None:
        """Train until a limit is reached. `valid_mixtures` is this rank's share of the validation set."""
        try:
            with self.loop.signals.record_signals():
                self.fit(self.loop.iterate_epochs(), self.loop, valid_mixtures, progressbar=False)
        except OSError as error:
            raise TrainingError(
                f"the run in {self.output_directory} has stopped: {error}. Its checkpoints are intact; "
                "correct the cause and repeat the command to continue from the last one."
            ) from error
        if self.progress.skipped_batch_count == self.progress.step > 0:
            raise TrainingError("every training batch had a non-finite loss or gradient, so nothing was trained")
        if self.progress.best_epoch is None:
            raise TrainingError("the validation loss was never finite, so there is no model; use a lower lr")

    def make_dataloader(self, dataset: Any, stage: sb.Stage, **options: Any) -> Any:
        """Return `dataset`, which already yields batches."""
        return dataset

    def on_fit_start(self) -> None:
        """Initialize a new model, or validate the source model first; then give every rank the same weights."""
        if not self.is_restored and self.hparams.init_from:
            self.progress.validated_step = None
        elif not self.is_restored:
            pretraining = getattr(self.hparams, "pretraining", None)
            initialize_model(self.objective.train(), self.loop.iterate_initialization_batches(), pretraining)
        self._wrap_distributed()
        layers = [layer for layer in self.objective.modules() if getattr(layer, "track_running_stats", False)]
        self.running_statistics = [buffer for layer in layers for buffer in layer.buffers()]
        if not self.is_restored:
            self.save_checkpoint()
        use_cuda_graph = self.hparams.cuda_graph and self.device != "cpu" and not self.distributed_launch
        self.training_step = TrainingStep(self.modules.objective, self.optimizer, self.max_grad_norm, use_cuda_graph)

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Leave the gradients to `TrainingStep`, whose CUDA graph needs them at fixed addresses."""

    def fit_batch(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """Update the weights on noisy and clean waveforms, `[batch, samples]`, unless the batch is non-finite."""
        statistics = [buffer.clone() for buffer in self.running_statistics]
        loss = self.training_step(*batch, self.schedule.compute_lr(self.progress))
        if math.isfinite(loss):
            self.progress.loss_sum += loss
            self.progress.loss_count += 1
            self.consecutive_skip_count = 0
        else:
            # BatchNorm has already updated its statistics in the forward pass.
            for buffer, previous in zip(self.running_statistics, statistics, strict=True):
                buffer.copy_(previous)
            self.progress.skipped_batch_count += 1
            self.consecutive_skip_count += 1
            if self.consecutive_skip_count >= MAX_CONSECUTIVE_SKIPS:
                raise TrainingError(f"{MAX_CONSECUTIVE_SKIPS} consecutive batches were non-finite; use a lower lr")
        return torch.tensor(loss)

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        """Discard the results of the previous validation."""
        self.valid_losses: list[float] = []
        self.valid_pairs: list[tuple[np.ndarray, np.ndarray]] = []

    def evaluate_batch(self, mixture: Any, stage: sb.Stage) -> Tensor:
        """Record the loss and the enhanced waveform of one validation mixture. After a signal, do nothing."""
        if self.loop.signals.signal_number:
            return torch.tensor(math.nan)
        batch = [torch.tensor(waveform, device=self.device)[None] for waveform in (mixture.noisy, mixture.clean)]
        enhanced = self.compute_forward(batch, stage)
        loss = self.compute_objectives(enhanced, batch, stage).cpu()
        self.valid_losses.append(loss.item())
        self.valid_pairs.append((mixture.clean, enhanced[0].cpu().numpy()))
        return loss

    def compute_forward(self, batch: Sequence[Tensor], stage: sb.Stage) -> Tensor:
        """Enhance the noisy waveform, `[batch, time]`, with the module that inference uses."""
        return self.denoiser(batch[0])

    def compute_objectives(self, predictions: Tensor, batch: Sequence[Tensor], stage: sb.Stage) -> Tensor:
        """Return the training objective, which compares features, for a noisy and a clean waveform of any length."""
        delay_samples, sample_count = self.denoiser.delay_samples, batch[0].shape[1]
        padding = max(-sample_count % self.denoiser.block_samples, self.segment_samples - delay_samples - sample_count)
        return self.objective(*(F.pad(waveform, (delay_samples, padding)) for waveform in batch))

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        """After validation: log the epoch, and write a checkpoint and, if this is the best model, `model/`."""
        if stage != sb.Stage.VALID:
            return
        progress = self.progress
        is_scored = self.is_scoring_due()
        values = self.score_validation({"si_sdr", self.hparams.valid_metric} if is_scored else {"si_sdr"})
        loss_sum, loss_count = map(sum, zip(*gather_objects((progress.loss_sum, progress.loss_count)), strict=True))
        row = {
            "epoch": progress.epoch,
            "step": progress.step,
            "elapsed_seconds": round(progress.elapsed_seconds, 3),
            "skipped_batch_count": progress.skipped_batch_count,
            "train_loss": loss_sum / loss_count if loss_count else None,
        } | {f"valid_{name}": compute_finite_mean(scores) for name, scores in values.items()}
        progress.history = [*(other for other in progress.history if other["epoch"] != progress.epoch), row]
        progress.validated_step, is_best = progress.step, False
        if is_scored:
            progress.scored_step = progress.step
            score = compute_selection_score(values, self.hparams.valid_metric)
            if is_best := score is not None and (progress.best_score is None or score > progress.best_score):
                progress.best_epoch, progress.best_score = progress.epoch, score
        logger.info("%s%s", format_row(row), " (best)" * is_best)
        call_on_main(lambda: write_curves(self.output_directory, progress.history, self.hparams.tensorboard))
        self.save_checkpoint(is_best)

    def is_scoring_due(self) -> bool:
        """Return whether this validation computes `valid_metric`. A count of steps, unlike time, is reproducible."""
        if self.progress.scored_step is None or self.hparams.valid_metric == "si_sdr" or self.loop.is_finished():
            return True
        return self.progress.step - self.progress.scored_step >= self.hparams.valid_interval_steps

    def score_validation(self, metrics: set[str]) -> dict[str, list[float]]:
        """Return the loss and each of `metrics` for the validation mixtures of all ranks."""
        values = {"loss": self.valid_losses}
        for metric in sorted(metrics):
            scores = score_pairs(metric, self.denoiser.sample_rate, self.valid_pairs, count_local_cores())
            with self.loop.signals.tolerate_worker_exit():
                values[metric] = list(takewhile(lambda _: not self.loop.signals.signal_number, scores))
        self.loop.synchronize_ranks()
        rank_values = gather_objects(values)
        return {name: list(chain.from_iterable(share[name] for share in rank_values)) for name in values}

    def save_checkpoint(self, is_best: bool = False) -> None:
        """Write a checkpoint of the current state."""
        self.state.save(self.optimizer, self.schedule, is_best)
