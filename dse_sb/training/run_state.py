"""The state of a run, and its persistence as checkpoints and as the model directory."""

import copy
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from dse_sb.errors import ModelError, SettingError, TrainingError
from dse_sb.inference.model_directory import save_model_directory
from dse_sb.training.checkpoints import load_newest_checkpoint, save_checkpoint
from dse_sb.training.components import Components
from dse_sb.training.distributed import call_on_main, gather_objects, get_rank
from dse_sb.training.progress import Progress, Schedule
from dse_sb.training.run_directory import CHECKPOINT_DIRECTORY_NAME

logger = logging.getLogger(__name__)


class RunState:
    """The weights, the optimizer state, the progress and the best model so far. All ranks call each method.

    Args:
        components: The recipe's objects.
        directory: The output directory, which only rank 0 accesses.
        score_basis: Identifies the validation metric and data. Scores with different bases are not comparable.
    """

    def __init__(self, components: Components, directory: Path, score_basis: str) -> None:
        self.objective, self.model_config = components.objective, components.model_config
        self.directory, self.score_basis = directory, score_basis
        self.best_denoiser = copy.deepcopy(self.objective.denoiser).cpu()
        self.progress = Progress()

    def save(self, optimizer: torch.optim.Optimizer, schedule: Schedule, is_best: bool = False) -> None:
        """Write a checkpoint and, if the current weights are the best so far, the model directory."""
        if not all(parameter.isfinite().all() for parameter in self.objective.parameters()):
            raise TrainingError("the weights are no longer finite; the last checkpoint is intact. Use a lower lr.")
        if is_best:
            self.best_denoiser.load_state_dict(self.objective.denoiser.state_dict())
        state = {
            "objective": self.objective.state_dict(),
            "carried_states": gather_objects([tensor.cpu() for tensor in self.objective.carried_state]),
            "loss_totals": gather_objects((self.progress.loss_sum, self.progress.loss_count)),
            "optimizer": optimizer.state_dict(),
            "best_denoiser": self.best_denoiser.state_dict(),
            "progress": asdict(self.progress),
            "score_basis": self.score_basis,
            "time_limit_minutes": schedule.time_limit_minutes,
        }
        call_on_main(lambda: save_checkpoint(self.directory / CHECKPOINT_DIRECTORY_NAME, state, is_best))
        if is_best:
            self.write_best_model()

    def write_best_model(self) -> None:
        """Write the best model to `directory/model`."""
        call_on_main(lambda: save_model_directory(self.directory / "model", self.best_denoiser, self.model_config))

    def restore(self, optimizer: torch.optim.Optimizer, schedule: Schedule) -> bool:
        """Load the newest intact checkpoint, and return whether there is one."""
        checkpoint_directory = self.directory / CHECKPOINT_DIRECTORY_NAME
        state = call_on_main(lambda: load_newest_checkpoint(checkpoint_directory))
        if state is None:
            return False
        try:
            self.progress = Progress(**state["progress"])
            if get_rank() > 0:
                self.progress.loss_sum, self.progress.loss_count = state["loss_totals"][get_rank()]
            self.objective.load_state_dict(state["objective"])
            self.objective.set_extra_state(state["carried_states"][get_rank()])
            self.best_denoiser.load_state_dict(state["best_denoiser"])
            optimizer.load_state_dict(state["optimizer"])
        except (RuntimeError, ValueError, LookupError, TypeError) as error:
            raise ModelError(f"the checkpoint in {checkpoint_directory} does not match the recipe: {error}") from error
        self.check_limits(schedule, state)
        if self.progress.best_epoch is not None:
            # The process may have ended between the checkpoint and the model directory.
            self.write_best_model()
        if state["score_basis"] != self.score_basis:
            logger.warning("The validation data or metric has changed, so the selection of the best model restarts.")
            self.progress.best_score = self.progress.scored_step = None
        logger.info("Continuing from epoch %d, step %d.", self.progress.epoch, self.progress.step)
        return True

    def check_limits(self, schedule: Schedule, state: dict[str, Any]) -> None:
        """Refuse a limit that was lowered below the training that the checkpoint already holds."""
        minutes, limit = self.progress.elapsed_seconds / 60, schedule.time_limit_minutes
        advice = f"the run in {self.directory} has already trained for"
        if schedule.number_of_epochs < self.progress.epoch:
            problem = f"number_of_epochs is {schedule.number_of_epochs}, but {advice} {self.progress.epoch} epochs"
        elif limit and limit < min(minutes, state["time_limit_minutes"] or minutes):
            problem = f"time_limit_minutes is {limit:g}, but {advice} {minutes:.3g} minutes"
        else:
            return
        raise SettingError(f"{problem}; raise the limit or choose another output_directory")
