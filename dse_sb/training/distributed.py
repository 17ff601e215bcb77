"""Communication between the processes that `torchrun` starts. Each function also works in a single process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from speechbrain.utils.distributed import ddp_broadcast, ddp_init_group, if_main_process, is_distributed_initialized

from dse_sb.errors import DseError


@contextmanager
def join_process_group(backend: str) -> Iterator[None]:
    """Join the process group for the duration of the block, if `torchrun` started this process."""
    ddp_init_group({"distributed_backend": backend})
    yield
    if is_distributed_initialized():
        dist.destroy_process_group()


def get_rank() -> int:
    """Return the index of this process."""
    return dist.get_rank() if is_distributed_initialized() else 0


def get_world_size() -> int:
    """Return the number of processes."""
    return dist.get_world_size() if is_distributed_initialized() else 1


def call_on_main[Result](function: Callable[[], Result]) -> Result:
    """Call `function` on rank 0, and return its result or raise its `DseError` or `OSError` on every rank."""
    result = failure = None
    if if_main_process():
        try:
            result = function()
        except (DseError, OSError) as error:
            failure = error
    result, failure = ddp_broadcast((result, failure))
    if failure:
        raise failure
    return result


def gather_objects(value: Any) -> list[Any]:
    """Return the `value` of each rank, in rank order."""
    values = [value] * get_world_size()
    if is_distributed_initialized():
        dist.all_gather_object(values, value)
    return values


def reduce_maximum(values: list[float], device: str) -> list[float]:
    """Return the element-wise maximum of `values` over all ranks."""
    if not is_distributed_initialized():
        return values
    tensor = torch.tensor(values, dtype=torch.float64, device=device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()
