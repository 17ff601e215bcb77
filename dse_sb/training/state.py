"""Recoverables of a run besides its modules and optimizers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from dse_sb.training.distributed import gather_objects, get_rank


@dataclass
class Progress:
    """The position and the results of a run, equal on all ranks. Epoch 0 has no steps: it is the initial model."""

    epoch: int = 0
    epoch_step: int = 0
    step: int = 0
    update_count: int = 0
    elapsed_seconds: float = 0.0
    time_limit_minutes: float | None = None
    # The losses of this epoch's finite batches, and the non-finite batches of the whole run.
    loss_sum: float = 0.0
    loss_count: int = 0
    skipped_batch_count: int = 0
    # `step` at the last validation, and at the last one that computed `valid_metric`.
    validated_step: int | None = 0
    scored_step: int | None = None
    # Scores are comparable only if they have the same validation metric and data, which `validation_id` identifies.
    validation_id: str = ""
    best_epoch: int | None = None
    best_score: tuple[float, ...] | None = None
    history: list[dict[str, Any]] = field(default_factory=list)

    def start_next_epoch(self) -> None:
        """Advance to the first step of the next epoch."""
        self.epoch, self.epoch_step, self.loss_sum, self.loss_count = self.epoch + 1, 0, 0.0, 0

    def get_train_loss(self) -> float:
        """Return the mean loss of this epoch's finite batches."""
        return self.loss_sum / self.loss_count if self.loss_count else math.nan

    def state_dict(self) -> dict[str, Any]:
        """Return the fields."""
        return asdict(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Set the fields."""
        vars(self).update(vars(Progress(**state)))


class CarriedState:
    """With `probability`, starts a recurrent model where the last batch ended, as in the middle of a long recording."""

    def __init__(self, probability: float, device: str) -> None:
        self.probability, self.device = probability, device
        self.tensors: list[Tensor] = []

    def draw_state(self, initial_state: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return the stored state or `initial_state`."""
        self.tensors = self.tensors or [tensor.detach().clone() for tensor in initial_state]
        is_carried = torch.rand((), device=self.device) < self.probability
        return tuple(old.where(is_carried, new) for old, new in zip(self.tensors, initial_state, strict=True))

    def store(self, final_state: Sequence[Tensor]) -> None:
        """Keep `final_state` for the next batch."""
        for carried, final in zip(self.tensors, final_state, strict=True):
            carried.copy_(final.detach().nan_to_num(0, 0, 0))

    def state_dict(self) -> list[list[Tensor]]:
        """Return the state of each rank."""
        return gather_objects([tensor.cpu() for tensor in self.tensors])

    def load_state_dict(self, states: list[list[Tensor]]) -> None:
        """Restore the state of this rank."""
        self.tensors = [tensor.to(self.device) for tensor in states[get_rank()]]


class WeightAverage:
    """An exponential moving average of `parameters`. With the `decay` None it does nothing."""

    def __init__(self, parameters: Iterable[Tensor], decay: float | None) -> None:
        self.decay, self.parameters = decay, list(parameters) if decay else []
        self.averages = [parameter.detach().clone() for parameter in self.parameters]

    def update(self, update_count: int) -> None:
        """Add the current weights. The first updates have a lower decay, so that the initial weights fade."""
        if self.decay:
            decay = min(self.decay, (update_count - 1) / (update_count + 8))
            get_ema_multi_avg_fn(decay)(self.averages, self.parameters, None)

    @contextmanager
    def replace_weights(self) -> Iterator[None]:
        """Put the averages into the parameters for the duration of the block."""
        weights = [parameter.detach().clone() for parameter in self.parameters]
        copy_tensors(self.parameters, self.averages)
        try:
            yield
        finally:
            copy_tensors(self.parameters, weights)

    def state_dict(self) -> list[Tensor]:
        """Return the averages."""
        return self.averages

    def load_state_dict(self, averages: list[Tensor]) -> None:
        """Set the averages."""
        copy_tensors(self.averages, averages)


class SourceWeights:
    """The weights from which fine-tuning starts, toward which `parameters` decay in place of toward zero."""

    def __init__(self, parameters: Iterable[Tensor], decay: float) -> None:
        self.decay = decay
        self.weights = {parameter: parameter.detach().clone() for parameter in parameters} if decay else {}

    @torch.no_grad()
    def apply_decay(self, optimizer: torch.optim.Optimizer) -> None:
        """Move each parameter toward its source by about its learning rate times `decay`, and never past it."""
        for group in optimizer.param_groups if self.decay else ():
            weight = 1 - 1 / (1 + self.decay * group["lr"])
            for parameter in filter(self.weights.__contains__, group["params"]):
                parameter.lerp_(self.weights[parameter], weight)

    def state_dict(self) -> list[Tensor]:
        """Return the weights."""
        return list(self.weights.values())

    def load_state_dict(self, weights: list[Tensor] | None) -> None:
        """Set the weights. With None, for a checkpoint that has none, they are the current ones."""
        copy_tensors(list(self.weights.values()), list(self.weights) if weights is None else weights)


@torch.no_grad()
def copy_tensors(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each of `sources` in place, which keeps the addresses that a CUDA graph has recorded."""
    for destination, source in zip(destinations, sources, strict=True):
        destination.copy_(source)
