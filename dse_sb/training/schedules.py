"""Learning-rate schedules: the linear default, and adapters for the schedulers of torch and SpeechBrain."""

import inspect
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from speechbrain.nnet import schedulers
from torch.optim import Optimizer, lr_scheduler

from dse_sb.errors import SettingError

MAX_WARMUP_FRACTION = 0.1


class Schedule:
    """Multiplies the initial learning rate of every parameter group by one factor, so their ratios stay.

    The factor rises linearly for `warmup_steps` updates, and decays linearly to 0 at the end of the run.

    Attributes:
        is_capturable: The rates are tensors, which a CUDA graph of the update reads.
        recoverables: What a checkpoint has to store.
    """

    def __init__(self, optimizers: Sequence[Optimizer], warmup_steps: int = 0, uses_cuda_graph: bool = False) -> None:
        self.optimizers, self.warmup_steps = optimizers, warmup_steps
        self.initial_lrs = [float(group["lr"]) for group in self.list_groups()]
        self.is_capturable = uses_cuda_graph and all(optimizer.defaults.get("capturable") for optimizer in optimizers)
        self.lr_tensors = [torch.zeros((), device="cuda") for _ in self.initial_lrs] if self.is_capturable else []
        self.recoverables: dict[str, Any] = {}

    def list_groups(self) -> list[dict[str, Any]]:
        """Return the parameter groups, which loading a checkpoint replaces."""
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def set_factor(self, factor: float) -> None:
        """Set each group's rate to `factor` times its initial one."""
        for index, (group, lr) in enumerate(zip(self.list_groups(), self.initial_lrs, strict=True)):
            group["lr"] = self.lr_tensors[index].fill_(factor * lr) if self.lr_tensors else factor * lr

    def start_update(self, update_count: int, fraction: float) -> None:
        """Set the rates of the update after `update_count` earlier ones, at `fraction` of the run."""
        warmup = max((update_count + 1) / max(1, self.warmup_steps), fraction / MAX_WARMUP_FRACTION)
        self.set_factor(min(1, warmup) * max(0, 1 - fraction))

    def end_epoch(self, epoch: int, valid_loss: float) -> None:
        """Take the result of a complete epoch."""


class TorchSchedule(Schedule):
    """Advances a scheduler of torch after each epoch or, if `interval` is "step" or the scheduler cyclic, update."""

    def __init__(self, optimizer: Optimizer, create_scheduler: Any, interval: str | None, total_steps: int) -> None:
        super().__init__([optimizer])
        keywords = getattr(create_scheduler, "keywords", {})
        is_one_cycle = getattr(create_scheduler, "func", create_scheduler) is lr_scheduler.OneCycleLR
        needs_length = is_one_cycle and keywords.keys().isdisjoint(("total_steps", "epochs"))
        self.scheduler = create_scheduler(optimizer, **({"total_steps": total_steps} if needs_length else {}))
        if not isinstance(self.scheduler, lr_scheduler.LRScheduler):
            raise TypeError(f"expected an LRScheduler of torch, not {type(self.scheduler).__name__}")
        self.takes_loss = isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau)
        is_cyclic = isinstance(self.scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
        self.is_per_update = interval == "step" or (interval is None and is_cyclic)
        if self.takes_loss and self.is_per_update:
            raise ValueError("ReduceLROnPlateau takes the validation loss, so lr_annealing_interval must be epoch")
        self.recoverables = {"lr_annealing": self.scheduler}

    def start_update(self, update_count: int, fraction: float) -> None:
        """Advance for the previous update. `OneCycleLR` stays at its last rate if the run is longer than its cycle."""
        if self.is_per_update and 0 < update_count < getattr(self.scheduler, "total_steps", float("inf")):
            self.scheduler.step()

    def end_epoch(self, epoch: int, valid_loss: float) -> None:
        """Advance for the epoch."""
        if not self.is_per_update:
            self.scheduler.step(*[valid_loss] * self.takes_loss)


class SpeechBrainSchedule(Schedule):
    """Calls a scheduler of `speechbrain.nnet.schedulers` as its signature asks, and takes its rate over `lr` as factor.

    These schedulers give all groups one rate, so they receive a stand-in for the optimizer.
    """

    def __init__(self, optimizers: Sequence[Optimizer], scheduler: Any, lr: float) -> None:
        super().__init__(optimizers)
        self.scheduler, self.lr, self.group = scheduler, lr, {"lr": lr}
        self.stand_in = SimpleNamespace(param_groups=[self.group])
        self.update_function = getattr(scheduler, "on_batch_end", scheduler)
        self.parameter_names = list(inspect.signature(self.update_function).parameters) if callable(scheduler) else []
        known_names = {"opt", "num_updates", "optim_list", "current_epoch", "current_loss", "metric_value"}
        if not self.parameter_names or not known_names.issuperset(self.parameter_names):
            raise SettingError(f"lr_annealing: expected a scheduler whose call takes some of {sorted(known_names)}")
        self.has_hooks = hasattr(scheduler, "save") and hasattr(scheduler, "load")
        self.recoverables = {"lr_schedule": self} | ({"lr_annealing": scheduler} if self.has_hooks else {})

    def start_update(self, update_count: int, fraction: float) -> None:
        """Call a scheduler that takes the optimizer, and set the rates."""
        if "opt" in self.parameter_names:
            self.update_function(*[self.stand_in, update_count + 1][: len(self.parameter_names)])
        self.set_factor(self.group["lr"] / self.lr)

    def end_epoch(self, epoch: int, valid_loss: float) -> None:
        """Call a scheduler that takes the epoch or the validation loss."""
        if "opt" not in self.parameter_names:
            values = {"optim_list": [self.stand_in], "current_epoch": epoch}
            _, self.group["lr"] = self.scheduler(*(values.get(name, valid_loss) for name in self.parameter_names))

    def state_dict(self) -> dict[str, Any]:
        """Return the current rate and, for a scheduler without checkpoint hooks, its numbers."""
        attributes = {} if self.has_hooks else vars(self.scheduler)
        numbers = {name: value for name, value in attributes.items() if type(value) in (int, float)}
        return {"lr": float(self.group["lr"]), "numbers": numbers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self.group["lr"] = state["lr"]
        vars(self.scheduler).update(state["numbers"])


def create_schedule(optimizers: Sequence[Optimizer], hparams: Any, total_steps: int, uses_cuda_graph: bool) -> Schedule:
    """Return the schedule that `hparams.lr_annealing` selects. A scheduler of torch controls the first optimizer."""
    scheduler = hparams.lr_annealing
    if scheduler is None:
        return Schedule(optimizers, hparams.warmup_steps, uses_cuda_graph)
    if not inspect.isclass(function := getattr(scheduler, "func", scheduler)) and not inspect.isfunction(function):
        return SpeechBrainSchedule(optimizers, scheduler, hparams.lr)
    if function.__module__ == schedulers.__name__:
        raise SettingError("lr_annealing: create a scheduler of SpeechBrain with `!new:`, not `!name:`")
    try:
        return TorchSchedule(optimizers[0], scheduler, hparams.lr_annealing_interval, total_steps)
    except (TypeError, ValueError) as error:
        raise SettingError(f"lr_annealing: {error}") from error
