"""The position of a run, its limits and its learning-rate schedule."""

from dataclasses import dataclass, field
from typing import Any

MAX_WARMUP_FRACTION = 0.1


@dataclass
class Progress:
    """Everything that a checkpoint stores besides tensors. Epoch 0 has no steps: it is the initial model."""

    epoch: int = 0
    epoch_step: int = 0
    step: int = 0
    elapsed_seconds: float = 0.0
    # The losses of this epoch's finite batches, and the non-finite batches of the whole run.
    loss_sum: float = 0.0
    loss_count: int = 0
    skipped_batch_count: int = 0
    # `step` at the last validation, and at the last one that computed `valid_metric`.
    validated_step: int | None = 0
    scored_step: int | None = None
    best_epoch: int | None = None
    best_score: tuple[float, ...] | None = None
    history: list[dict[str, Any]] = field(default_factory=list)

    def start_next_epoch(self) -> None:
        """Advance to the first step of the next epoch."""
        self.epoch, self.epoch_step, self.loss_sum, self.loss_count = self.epoch + 1, 0, 0.0, 0


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up to `peak_lr`, and a linear decay to 0 at whichever limit comes first."""

    peak_lr: float
    warmup_steps: int
    steps_per_epoch: int
    number_of_epochs: int
    time_limit_minutes: float | None

    def compute_fraction(self, progress: Progress) -> float:
        """Return the completed share of the run, which is at least 1 once a limit is reached."""
        epochs = progress.epoch - 1 + min(1, progress.epoch_step / self.steps_per_epoch) if progress.epoch else 0
        time_fraction = progress.elapsed_seconds / (60 * self.time_limit_minutes) if self.time_limit_minutes else 0
        return max(epochs / self.number_of_epochs, time_fraction)

    def compute_lr(self, progress: Progress) -> float:
        """Return the learning rate of the next step."""
        fraction = min(1, self.compute_fraction(progress))
        warmup = max((progress.step + 1) / max(1, self.warmup_steps), fraction / MAX_WARMUP_FRACTION)
        return self.peak_lr * min(1, warmup) * (1 - fraction)
