"""The creation and the step of any optimizer, and Muon with AdamW as one optimizer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dse_sb.errors import SettingError

NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEP_COUNT = (3.4445, -4.7750, 2.0315), 5
ADAMW_UPDATE_RMS = 0.2


def create_optimizer(
    opt_class: Callable[..., torch.optim.Optimizer], module: nn.Module, lr: float, lr_factors: Mapping[str, float]
) -> torch.optim.Optimizer:
    """Call `opt_class` with the named parameters, or with `lr_factors` with one group of them for each factor.

    A parameter has the factor of the longest key that its name contains.
    """
    if not lr_factors:
        return opt_class(module.named_parameters(), lr=lr)
    groups: dict[str, list[tuple[str, Tensor]]] = defaultdict(list)
    for name, parameter in module.named_parameters():
        groups[max((key for key in lr_factors if key in name), key=len, default="")].append((name, parameter))
    if unused_keys := [key for key in lr_factors if key not in groups]:
        names = ", ".join(dict.fromkeys(name.rpartition(".")[0] for name, _ in module.named_parameters()))
        raise SettingError(f"lr_factors: {unused_keys[0]} selects no parameter; the layers are {names}")
    return opt_class(
        [{"params": group, "lr": lr * lr_factors.get(key, 1)} for key, group in sorted(groups.items())], lr=lr
    )


def check_modules_are_trained(modules: Mapping[str, nn.Module], optimizers: Iterable[torch.optim.Optimizer]) -> None:
    """Raise `SettingError` for a module with trainable parameters, none of which is in one of `optimizers`."""
    trained = {x for optimizer in optimizers for group in optimizer.param_groups for x in group["params"]}
    for name, module in modules.items():
        parameters = {parameter for parameter in module.parameters() if parameter.requires_grad}
        if parameters and parameters.isdisjoint(trained):
            raise SettingError(
                f"modules: no optimizer trains {name}; in init_optimizers, create one and add it to "
                "self.optimizers_dict or to the checkpointer's recoverables"
            )


def step_unless_skipped(optimizer: torch.optim.Optimizer, is_skipped: Tensor) -> None:
    """Update the weights unless the boolean `is_skipped` is set.

    An optimizer that takes `found_inf` from a `GradScaler`, as a fused one does, decides that on the device.
    """
    if getattr(optimizer, "_step_supports_amp_scaling", False):
        vars(optimizer).update(found_inf=is_skipped.float(), grad_scale=None)
        optimizer.step()
        del vars(optimizer)["found_inf"], vars(optimizer)["grad_scale"]
    elif not is_skipped:
        optimizer.step()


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
        named_parameters: The result of `module.named_parameters()`, or groups of such pairs with options of their own.
        lr: Learning rate.
        weight_decay: Decoupled weight decay of the matrices that Muon updates.
        betas: Momentum of both methods, and decay of AdamW's second moment.
        adamw_names: A matrix whose name contains one of these is updated by AdamW, as vectors are.
    """

    # The protocol of `GradScaler`: `step` changes nothing if the attribute `found_inf` is 1.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        named_parameters: Iterable[Any],
        lr: float,
        weight_decay: float = 0.03,
        betas: Sequence[float] = (0.9, 0.98),
        adamw_names: Sequence[str] = (),
    ) -> None:
        entries = list(named_parameters)
        groups = []
        for options in entries if entries and isinstance(entries[0], dict) else [{"params": entries}]:
            by_shape: dict[Any, list[Tensor]] = defaultdict(list)
            for name, parameter in options["params"]:
                is_matrix = parameter.ndim > 1 and not any(part in name for part in adamw_names)
                by_shape[parameter.shape if is_matrix else None].append(parameter)
            groups += [options | {"params": group, "is_muon": shape is not None} for shape, group in by_shape.items()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "betas": tuple(betas), "capturable": True})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the parameters that have a gradient."""
        found_inf, grad_scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        weight = 1 if found_inf is None else (found_inf == 0).float()
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not parameters:
                continue
            # The group's state is one flat tensor per moment, stored under its first parameter.
            gradient = torch.cat([parameter.grad.flatten() for parameter in parameters])
            if found_inf is not None:
                gradient = (gradient if grad_scale is None else gradient / grad_scale).nan_to_num_(0, 0, 0) * weight
            state = self.state[parameters[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
                if not group["is_muon"]:
                    state.update(variance=torch.zeros_like(gradient), step=gradient.new_zeros(()))
            first_beta, second_beta = group["betas"]
            momentum = state["momentum"].lerp_(gradient, (1 - first_beta) * weight)
            if group["is_muon"]:
                matrices = gradient.lerp(momentum, first_beta).reshape(len(parameters), len(parameters[0]), -1)
                update = orthogonalize_matrices(matrices) * (ADAMW_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5)
                update = update + group["weight_decay"] * torch.stack(parameters).flatten(2)
            else:
                step = state["step"].add_(weight).clamp(min=1)
                variance = state["variance"].lerp_(gradient.square(), (1 - second_beta) * weight)
                update = momentum / (1 - first_beta**step) / ((variance / (1 - second_beta**step)).sqrt() + 1e-8)
            updates = (group["lr"] * weight * update).flatten().split([parameter.numel() for parameter in parameters])
            for parameter, parameter_update in zip(parameters, updates, strict=True):
                parameter.sub_(parameter_update.view_as(parameter))
