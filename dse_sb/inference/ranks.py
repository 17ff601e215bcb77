"""The position of this process among those that `torchrun` started."""

import os
from dataclasses import dataclass
from datetime import timedelta

BARRIER_TIMEOUT = timedelta(days=7)


@dataclass(frozen=True)
class Rank:
    """This process's index among all processes and among those of its machine, and the number of each."""

    index: int = 0
    world_size: int = 1
    local_index: int = 0
    local_world_size: int = 1


def read_rank() -> Rank:
    """Read the rank from the environment variables that `torchrun` sets."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return Rank()
    defaults = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    return Rank(*(int(os.environ.get(name, default)) for name, default in defaults.items()))


def wait_for_ranks() -> None:
    """Block until all ranks have finished, since `torchrun` terminates them when one exits with an error status."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from torch import distributed

        distributed.init_process_group("gloo", timeout=BARRIER_TIMEOUT)
        distributed.barrier()
        distributed.destroy_process_group()
