"""When a run trains, validates, checkpoints and stops. Every rank takes the same decisions."""

import copy
import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from torch import Tensor, nn

from dse_sb.data.batches import Batch
from dse_sb.data.mixtures import Mixture
from dse_sb.errors import TrainingError
from dse_sb.inference.model_directory import save_model_directory
from dse_sb.models.denoiser import Denoiser
from dse_sb.training.checkpoints import AtomicCheckpointer
from dse_sb.training.clock import RunClock, TrainingInterruptedError
from dse_sb.training.devices import seed_generators, set_tf32
from dse_sb.training.distributed import call_on_main, get_rank
from dse_sb.training.history import LossRecorder, create_progress_bar, record_epoch
from dse_sb.training.optimizer import check_modules_are_trained
from dse_sb.training.pretraining import NORMALIZATION_BATCH_COUNT, initialize_model
from dse_sb.training.run_directory import write_curves
from dse_sb.training.schedules import Schedule, create_schedule
from dse_sb.training.state import Progress, WeightAverage
from dse_sb.training.validation import ValidationScores

logger = logging.getLogger(__name__)

MAX_PRETRAINING_FRACTION = 0.5
# Reading a loss makes the host wait for the device, so losses are read in groups.
PENDING_LOSS_COUNT = 32


class ResumableBrain(sb.Brain):
    """Adds `fit_to_limit`, which calls the hooks of `fit` and ends with the same weights however often it is killed.

    Attributes:
        progress: The position and the results of the run.
        schedule: Sets the learning rates. It exists after `on_fit_start`.
        best_denoiser: A copy on the CPU with the weights of the best validation.
    """

    denoiser: Denoiser
    hparams: Any
    modules: Any
    optimizers_dict: dict[str, torch.optim.Optimizer]
    schedule: Schedule
    weight_average: WeightAverage

    def __init__(
        self, modules: Any, opt_class: Any, hparams: Any, run_opts: dict[str, Any], checkpointer: Any = None
    ) -> None:
        self.best_denoiser = copy.deepcopy(self.denoiser).cpu()
        super().__init__(modules, opt_class, hparams, run_opts)
        set_tf32(False)
        self.denoiser.to(self.device)
        self.uses_cuda_graph = self.hparams.cuda_graph and self.device != "cpu" and not self.distributed_launch
        self.plain_modules = nn.ModuleDict(self.modules)
        self.progress, self.checkpointer = Progress(), checkpointer or AtomicCheckpointer()
        recoverables = {"progress": self.progress, "denoiser": self.denoiser, "best_denoiser": self.best_denoiser}
        self.checkpointer.add_recoverables(recoverables | {"scaler": self.scaler} | dict(self.modules.items()))
        del self.checkpointer.recoverables["model"]  # It is a part of the denoiser.
        self.train_set: Any = ()
        self.output_directory: Path | None = None
        self.clock, self.losses = RunClock(self.progress, self.device), LossRecorder(self.progress)
        self.can_save = False

    def prepare_batch(self, batch: Mapping[str, Tensor], stage: sb.Stage = sb.Stage.TRAIN) -> Batch:
        """Return `batch` as the hooks take it."""
        raise NotImplementedError

    def evaluate_mixture(self, mixture: Mixture) -> tuple[float, Tensor]:
        """Return the loss of `mixture`, and its enhanced waveform, `[time]`."""
        raise NotImplementedError

    def fit_to_limit(
        self, train_set: Any, valid_set: Sequence[Mixture], output_directory: Path, validation_id: str = ""
    ) -> None:
        """Start or continue training until a limit is reached, and keep the best model in `output_directory/model`.

        Args:
            train_set: The batches of this rank, with `len` and `set_position(epoch, step)`.
            valid_set: The validation mixtures of this rank.
            output_directory: Also receives the learning curves.
            validation_id: Identifies the validation metric and data. If it changes, the selection restarts.
        """
        self.train_set, self.output_directory, progress = train_set, output_directory, self.progress
        try:
            with self.clock.start_run():
                self.on_fit_start()
                if progress.validation_id != validation_id and progress.best_score is not None:
                    logger.warning("The validation data or metric has changed, so the selection of the best restarts.")
                    progress.best_score = progress.scored_step = None
                progress.validation_id, self.can_save = validation_id, True
                self.fit_epochs(valid_set)
        except OSError as error:
            raise TrainingError(
                f"the run in {output_directory} has stopped: {error}. Its checkpoints are intact; "
                "correct the cause and repeat the command to continue from the last one."
            ) from error
        except TrainingInterruptedError:
            if self.can_save:
                self.save_checkpoint()
            raise
        if progress.skipped_batch_count == progress.step:
            raise TrainingError("every training batch had a non-finite loss or gradient, so nothing was trained")
        if progress.best_epoch is None:
            raise TrainingError("the validation loss was never finite, so there is no model; use a lower lr")

    def on_fit_start(self) -> None:
        """Create the optimizers and the schedule, recover or initialize the state, and wrap the modules."""
        hparams, progress = self.hparams, self.progress
        self.create_optimization()
        self.is_recovered = self.checkpointer.recover_if_possible()
        self.clock.add_earlier_time()
        self.optimizer_step = progress.update_count
        if self.schedule.is_capturable:
            self.schedule.set_factor(1)
        self.set_training_mode(True)
        if self.is_recovered:
            logger.info("Continuing from epoch %d, step %d.", progress.epoch, progress.step)
            if progress.best_epoch is not None:
                # The process may have ended between the checkpoint and the model directory.
                self.save_best_model()
        elif hparams.init_from:
            progress.validated_step = None
        elif len(self.train_set):
            initialize_model(self.denoiser, self.iterate_initialization_batches(), hparams.pretraining)
        self._wrap_distributed()
        if hparams.torch_compile:
            self.modules.update({name: torch.compile(module, dynamic=False) for name, module in self.modules.items()})
        if not self.is_recovered:
            self.weight_average.load_state_dict(self.weight_average.parameters)

    def create_optimization(self) -> None:
        """Call `init_optimizers`, check that every module has an optimizer, and create the schedule and the average."""
        self.init_optimizers()
        self.optimizers_dict = self.optimizers_dict or {"opt_class": self.optimizer}
        optimizers = list(self.optimizers_dict.values())
        registered = [
            value for value in self.checkpointer.recoverables.values() if isinstance(value, torch.optim.Optimizer)
        ]
        self.checkpointer.add_recoverables(
            {f"optimizer_{index}": value for index, value in enumerate(optimizers) if value not in registered}
        )
        check_modules_are_trained(self.modules, optimizers + registered)
        total_steps = self.hparams.number_of_epochs * math.ceil(len(self.train_set) / self.grad_accumulation_factor)
        self.schedule = create_schedule(optimizers, self.hparams, total_steps, self.uses_cuda_graph)
        self.weight_average = WeightAverage(self.denoiser.parameters(), self.hparams.ema_decay)
        self.checkpointer.add_recoverables(self.schedule.recoverables | {"weight_average": self.weight_average})

    def fit_epochs(self, valid_set: Sequence[Mixture]) -> None:
        """Alternate training and validation until the final weights are scored."""
        progress = self.progress
        while True:
            was_finished = self.is_finished()
            self.clock.synchronize_ranks()
            if self.is_finished():
                if not progress.step:
                    raise TrainingError(
                        f"time_limit_minutes={self.hparams.time_limit_minutes:g} passed before the first training "
                        "step, so nothing was trained; raise it"
                    )
                if progress.scored_step == progress.step:
                    if not was_finished:
                        # The time limit passed during validation, and the checkpoint does not record that yet.
                        self.save_checkpoint()
                    return
            elif progress.validated_step == progress.step and not self.count_remaining_steps():
                if not progress.epoch and not self.is_recovered and not self.hparams.init_from:
                    self.save_checkpoint()
                progress.start_next_epoch()
            if self.count_remaining_steps() and not self.is_finished():
                self.fit_epoch()
            self.validate_epoch(valid_set)

    def fit_epoch(self) -> None:
        """Train on the remaining batches of the current epoch, or until a limit."""
        progress, checkpoint_seconds = self.progress, self.progress.elapsed_seconds
        self.on_stage_start(sb.Stage.TRAIN, progress.epoch)
        self.set_training_mode(True)
        with create_progress_bar(progress, len(self.train_set), self.noprogressbar) as progress_bar:
            for batch in self.load_batches(progress.epoch, progress.epoch_step):
                if progress.epoch_step % self.grad_accumulation_factor == 0:
                    self.schedule.start_update(progress.update_count, self.compute_fraction())
                self.step = progress.epoch_step + 1
                self.losses.pending.append(self.fit_batch(batch).detach())
                progress.epoch_step, progress.step = self.step, progress.step + 1
                progress_bar.update()
                if not self.is_update_due():
                    continue
                progress.update_count += 1
                if self.optimizer_step < progress.update_count:
                    # The `fit_batch` of a subclass has stepped the optimizer itself.
                    self.optimizer_step = progress.update_count
                    self.weight_average.update(self.optimizer_step)
                if len(self.losses.pending) >= PENDING_LOSS_COUNT:
                    self.losses.record_pending()
                    progress_bar.set_postfix_str(f"loss {progress.get_train_loss():.4g}", False)
                self.clock.synchronize_ranks()
                if self.is_finished():
                    break
                if progress.elapsed_seconds - checkpoint_seconds >= 60 * self.ckpt_interval_minutes:
                    self.save_checkpoint()
                    checkpoint_seconds = self.clock.get_elapsed_seconds()
        self.losses.record_pending()
        self.step = 0
        self.on_stage_end(sb.Stage.TRAIN, progress.get_train_loss(), progress.epoch)

    def validate_epoch(self, valid_set: Sequence[Mixture]) -> None:
        """Score the weights, log the epoch, and write a checkpoint and, if this is the best model, `model/`."""
        hparams, progress, is_best = self.hparams, self.progress, False
        scores = ValidationScores(hparams.valid_metric, self.denoiser.sample_rate)
        is_scored = (
            scores.is_quick or progress.scored_step is None or self.is_finished() or hparams.early_stopping_epochs
        )
        # A count of steps, unlike time, is reproducible.
        is_scored = is_scored or progress.step - (progress.scored_step or 0) >= hparams.valid_interval_steps
        with self.use_validation_modules():
            self.on_stage_start(sb.Stage.VALID, progress.epoch)
            for mixture in itertools.takewhile(lambda _: not self.clock.signal_number, valid_set):
                scores.add_mixture(mixture, *self.evaluate_mixture(mixture))
            with self.clock.tolerate_worker_exit():
                scores.compute_metrics(is_scored and not self.clock.signal_number)
            self.clock.synchronize_ranks()
            means = scores.gather_means()
            if is_scored:
                progress.scored_step, score = progress.step, scores.compute_selection_score()
                if is_best := score is not None and (progress.best_score is None or score > progress.best_score):
                    progress.best_epoch, progress.best_score = progress.epoch, score
                    self.best_denoiser.load_state_dict(self.denoiser.state_dict())
            valid_loss = math.nan if means["loss"] is None else means["loss"]
            self.on_stage_end(sb.Stage.VALID, valid_loss, progress.epoch)
        record_epoch(progress, float(self.schedule.list_groups()[0]["lr"]), means, is_best)
        if directory := self.output_directory:
            call_on_main(lambda: write_curves(directory, progress.history, hparams.tensorboard))
        if progress.epoch and progress.validated_step != progress.step and not self.count_remaining_steps():
            self.schedule.end_epoch(progress.epoch, valid_loss)
        progress.validated_step = progress.step
        self.save_checkpoint(is_best)

    def set_training_mode(self, is_training: bool) -> None:
        """Set the mode of the modules and the extractor."""
        self.modules.train(is_training)
        self.denoiser.train(is_training)

    @contextmanager
    def use_validation_modules(self) -> Iterator[None]:
        """Use the averaged weights, and plain modules, because lengths and the ranks' numbers of mixtures vary."""
        self.set_training_mode(False)
        training_modules, self.modules = self.modules, self.plain_modules
        try:
            with torch.no_grad(), self.weight_average.replace_weights():
                yield
        finally:
            self.modules = training_modules

    def is_update_due(self) -> bool:
        """Return whether the current step ends a group of `grad_accumulation_factor` steps, or the epoch."""
        return self.step % self.grad_accumulation_factor == 0 or self.step == len(self.train_set)

    def count_remaining_steps(self) -> int:
        """Return the number of steps that the current epoch has left."""
        return max(0, len(self.train_set) - self.progress.epoch_step) if self.progress.epoch else 0

    def compute_fraction(self) -> float:
        """Return the completed fraction of the run, which is at least 1 once its epochs or its time have passed."""
        progress, limit = self.progress, self.hparams.time_limit_minutes
        epochs = progress.epoch - 1 + min(1, progress.epoch_step / len(self.train_set)) if progress.epoch else 0
        return max(epochs / self.hparams.number_of_epochs, progress.elapsed_seconds / (60 * limit) if limit else 0)

    def is_finished(self) -> bool:
        """Return whether a limit has been reached."""
        progress, limit = self.progress, self.hparams.early_stopping_epochs
        is_scored = progress.scored_step == progress.step and progress.best_epoch is not None
        has_stalled = limit and is_scored and progress.epoch - (progress.best_epoch or 0) >= limit
        return bool(has_stalled) or self.compute_fraction() >= 1

    def load_batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        """Yield prepared batches, and seed torch for each, so that a continued run repeats the same draws."""
        self.train_set.set_position(epoch, first_step)
        with self.clock.tolerate_worker_exit():
            for step, batch in enumerate(self.train_set, first_step):
                seed_generators(f"{self.hparams.seed} {epoch} {step} {get_rank()}", self.device)
                yield self.prepare_batch(batch)
        self.clock.synchronize_ranks()

    def iterate_initialization_batches(self) -> Iterator[Batch]:
        """Yield batches for normalization and pretraining, without advancing, for up to half of the time limit."""
        batches = itertools.chain.from_iterable(self.load_batches(epoch, 0) for epoch in itertools.count())
        for batch_count, batch in enumerate(batches, 1):
            yield batch
            self.clock.synchronize_ranks()
            if self.compute_fraction() >= MAX_PRETRAINING_FRACTION and batch_count >= NORMALIZATION_BATCH_COUNT:
                return

    def save_checkpoint(self, is_best: bool = False) -> None:
        """Write a checkpoint and, if `is_best`, the model directory. A checkpoint holds no accumulated gradient."""
        if self.step and not self.is_update_due():
            return
        self.losses.record_pending()
        if not all(parameter.isfinite().all() for parameter in self.denoiser.parameters()):
            raise TrainingError("the weights are no longer finite; the last checkpoint is intact. Use a lower lr.")
        self.progress.time_limit_minutes = self.hparams.time_limit_minutes
        self.checkpointer.save_checkpoint(is_best)
        if is_best:
            self.save_best_model()

    def save_best_model(self) -> None:
        """Write `best_denoiser` to `output_directory/model`."""
        if directory := self.output_directory:
            call_on_main(
                lambda: save_model_directory(directory / "model", self.best_denoiser, self.hparams.model_config)
            )
