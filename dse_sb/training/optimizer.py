"""Muon for hidden matrices and AdamW for the other parameters, as one optimizer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEP_COUNT = (3.4445, -4.7750, 2.0315), 5
ADAMW_UPDATE_RMS = 0.2


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix in `[count, rows, columns]` to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


class MuonAdamW(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024), scaled to the size of AdamW's updates so that both share one learning rate.

    Unlike `torch.optim.Muon`, it takes vectors too, computes in float32 (bfloat16 is slow on most CPUs), batches
    matrices of one shape, and can be captured in a CUDA graph with `lr` as a tensor.

    Args:
        named_parameters: The result of `module.named_parameters()`.
        lr: Learning rate.
        weight_decay: Decoupled weight decay of the matrices that Muon updates.
        betas: Momentum of both methods, and decay of AdamW's second moment.
        adamw_names: A matrix whose name contains one of these is updated by AdamW, as vectors are.
    """

    def __init__(
        self,
        named_parameters: Iterable[tuple[str, Tensor]],
        lr: float,
        weight_decay: float = 0.03,
        betas: Sequence[float] = (0.9, 0.98),
        adamw_names: Sequence[str] = (),
    ) -> None:
        groups: dict[Any, list[Tensor]] = defaultdict(list)
        for name, parameter in named_parameters:
            is_matrix = parameter.ndim > 1 and not any(part in name for part in adamw_names)
            groups[parameter.shape if is_matrix else None].append(parameter)
        super().__init__(
            [{"params": parameters, "is_muon": shape is not None} for shape, parameters in groups.items()],
            {"lr": lr, "weight_decay": weight_decay, "betas": tuple(betas), "capturable": True},
        )

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the parameters that have a gradient."""
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not parameters:
                continue
            # The group's state is one flat tensor per moment, stored under its first parameter.
            gradient = torch.cat([parameter.grad.flatten() for parameter in parameters])
            state = self.state[parameters[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
                if not group["is_muon"]:
                    state.update(variance=torch.zeros_like(gradient), step=gradient.new_zeros(()))
            first_beta, second_beta = group["betas"]
            momentum = state["momentum"].lerp_(gradient, 1 - first_beta)
            if group["is_muon"]:
                matrices = gradient.lerp(momentum, first_beta).reshape(len(parameters), len(parameters[0]), -1)
                update = orthogonalize_matrices(matrices) * (ADAMW_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5)
                update = update + group["weight_decay"] * torch.stack(parameters).flatten(2)
            else:
                step = state["step"].add_(1)
                variance = state["variance"].lerp_(gradient.square(), 1 - second_beta) / (1 - second_beta**step)
                update = momentum / (1 - first_beta**step) / (variance.sqrt() + 1e-8)
            updates = (group["lr"] * update).flatten().split([parameter.numel() for parameter in parameters])
            for parameter, parameter_update in zip(parameters, updates, strict=True):
                parameter.sub_(parameter_update.view_as(parameter))
