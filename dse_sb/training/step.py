"""One training step: the objective, its gradient and the update."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dse_sb.models.denoiser import Denoiser

AUTOCAST_DTYPES = {"fp32": None, "bf16": torch.bfloat16}
GRAPH_WARMUP_CALL_COUNT = 3


class Objective(nn.Module):
    """Maps a batch of noisy and clean waveforms, `[batch, samples]`, to the scalar loss.

    Args:
        denoiser: The extractor and the model.
        loss: Maps enhanced and clean features to a scalar.
        remixer: Maps a training batch `(noisy, clean)` to another.
        state_carry_probability: Share of training batches that a recurrent model starts from the state in which the
            previous batch ended, as it does in the middle of a long recording.
        precision: "fp32" or "bf16", for the model alone. Features and the loss are always float32.
        use_compiler: Run the model and the loss through `torch.compile` in training mode.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        loss: nn.Module,
        remixer: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None,
        state_carry_probability: float = 0,
        precision: str = "fp32",
        use_compiler: bool = False,
    ) -> None:
        super().__init__()
        self.denoiser, self.loss, self.remixer = denoiser, loss, remixer
        self.state_carry_probability, self.autocast_dtype = state_carry_probability, AUTOCAST_DTYPES[precision]
        self.carried_state: list[Tensor] = []
        self.compute_training_loss = (
            torch.compile(self.compute_loss, dynamic=False) if use_compiler else self.compute_loss
        )

    def get_extra_state(self) -> list[Tensor]:
        """Return the carried state, for a checkpoint."""
        return self.carried_state

    def set_extra_state(self, state: list[Tensor]) -> None:
        """Restore the carried state from a checkpoint."""
        self.carried_state = [tensor.to(next(self.parameters()).device) for tensor in state]

    def forward(self, noisy: Tensor, clean: Tensor) -> Tensor:
        """Return the loss. In evaluation mode the batch is not remixed and the model starts from its initial state."""
        with torch.no_grad():
            if self.training and self.remixer:
                noisy, clean = self.remixer(noisy, clean)
            noisy_features, clean_features = map(self.denoiser.extractor.extract_features, (noisy, clean))
        state = self.denoiser.create_model_state(len(noisy))
        is_carrying = self.training and self.state_carry_probability > 0
        if is_carrying:
            self.carried_state = self.carried_state or [tensor.clone() for tensor in state]
            is_carried = torch.rand((), device=noisy.device) < self.state_carry_probability
            state = tuple(old.where(is_carried, new) for old, new in zip(self.carried_state, state, strict=True))
        compute_loss = self.compute_training_loss if self.training else self.compute_loss
        loss, *final_state = compute_loss(noisy_features, clean_features, *state)
        if is_carrying:
            for carried, final in zip(self.carried_state, final_state, strict=True):
                carried.copy_(final.detach().nan_to_num(0, 0, 0))
        return loss

    def compute_loss(self, noisy_features: Tensor, clean_features: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Return the loss and the model's final state."""
        dtype = self.autocast_dtype
        with torch.autocast(noisy_features.device.type, dtype, enabled=dtype is not None, cache_enabled=False):
            enhanced_features, *final_state = self.denoiser.enhance_features(noisy_features, *state)
        return self.loss(enhanced_features.float(), clean_features), *final_state


class GraphedFunction:
    """Runs `function` eagerly for a few calls, then replays it as a CUDA graph. Argument shapes must not change."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.call_count = function, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, *arguments: Tensor) -> Any:
        """Return the function's result, which the next call overwrites."""
        self.call_count += 1
        if self.call_count <= GRAPH_WARMUP_CALL_COUNT:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.function(*arguments)
            self.stream.synchronize()
            return result
        if self.call_count == GRAPH_WARMUP_CALL_COUNT + 1:
            self.arguments = [argument.clone() for argument in arguments]
            # "thread_local" lets the data loader's thread pin memory during the capture.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.result = self.function(*self.arguments)
        for static_argument, argument in zip(self.arguments, arguments, strict=True):
            static_argument.copy_(argument)
        self.graph.replay()
        return self.result


class TrainingStep:
    """Computes the loss and its clipped gradient, and updates the weights unless either is not finite.

    Args:
        objective: An `Objective`, possibly wrapped for distributed training.
        optimizer: Optimizer of the objective's parameters, with any checkpoint already loaded.
        max_grad_norm: The gradient is scaled down to at most this norm.
        use_cuda_graph: Replay the step as CUDA graphs. Kernel launches otherwise bound a small network's speed.
    """

    def __init__(
        self, objective: nn.Module, optimizer: torch.optim.Optimizer, max_grad_norm: float, use_cuda_graph: bool = False
    ) -> None:
        self.objective, self.optimizer, self.max_grad_norm = objective, optimizer, max_grad_norm
        self.parameters = list(objective.parameters())
        self.run_backward: Callable[..., Tensor] = self.compute_gradient
        self.run_update: Callable[[], Any] = optimizer.step
        self.lr_tensor: Tensor | None = None
        if use_cuda_graph:
            self.run_backward = GraphedFunction(self.compute_gradient)
            if optimizer.defaults.get("capturable"):
                self.run_update = GraphedFunction(optimizer.step)
                self.lr_tensor = torch.zeros((), device=self.parameters[0].device)

    def compute_gradient(self, noisy: Tensor, clean: Tensor) -> Tensor:
        """Store the clipped gradient, and return the loss and the gradient's norm before clipping."""
        # A captured update reads the gradients at fixed addresses.
        self.optimizer.zero_grad(set_to_none=self.lr_tensor is None)
        loss = self.objective(noisy, clean)
        loss.backward()
        return torch.stack([loss.detach(), nn.utils.clip_grad_norm_(self.parameters, self.max_grad_norm, foreach=True)])

    def __call__(self, noisy: Tensor, clean: Tensor, lr: float) -> float:
        """Train on one batch, `[batch, samples]`, and return its loss, or NaN if the batch was skipped."""
        loss, gradient_norm = self.run_backward(noisy, clean).tolist()
        # The norm alone decides, because it is equal on all ranks. A non-finite loss has a non-finite gradient.
        if not math.isfinite(gradient_norm):
            return math.nan
        group_lr = lr if self.lr_tensor is None else self.lr_tensor.fill_(lr)
        for group in self.optimizer.param_groups:
            group["lr"] = group_lr
        self.run_update()
        return loss
