"""Signal handling, worker lifetime, and the position of this process among those that `torchrun` started."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple


class Rank(NamedTuple):
    """This process's index among all processes and among those of its machine, and the number of each."""

    global_index: int = 0
    world_size: int = 1
    local_index: int = 0
    local_world_size: int = 1


def read_rank() -> Rank:
    """Read the rank from the environment variables that `torchrun` sets."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return Rank()
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    return Rank(*(int(os.environ.get(name, default)) for name, default in zip(names, Rank(), strict=True)))


def count_local_cores() -> int:
    """Return this process's share of the machine's cores."""
    return max(1, (os.process_cpu_count() or 1) // read_rank().local_world_size)


@contextmanager
def replace_signal_handlers(handlers: Mapping[signal.Signals, Callable[..., Any]]) -> Iterator[None]:
    """Install `handlers` for the duration of the block, if this is the main thread, which alone can handle signals."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items() if is_main_thread}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def initialize_worker() -> None:
    """In a worker process: leave Ctrl-C to the parent process, and exit when that process does."""
    from multiprocessing import parent_process

    def wait_for_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()
