"""Signal handling, worker lifetime, and the position of this process among those that `torchrun` started."""

import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
PIPE_BYTES = 2**16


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


def end_standard_input() -> None:
    """Make standard input end after the bytes that are waiting in it. A read in progress then returns."""
    descriptor, (read_end, write_end) = sys.stdin.fileno(), os.pipe()
    with suppress(OSError):
        if select.select([descriptor], [], [], 0)[0]:
            os.set_blocking(write_end, False)
            os.write(write_end, os.read(descriptor, PIPE_BYTES))
    os.dup2(read_end, descriptor)
    os.close(read_end)
    os.close(write_end)


@contextmanager
def handle_stop_signals(is_live: bool, is_recording: bool) -> Iterator[list[int]]:
    """Turn each signal that stops a process into `KeyboardInterrupt`, and yield the list of those that have arrived.

    If `is_live`, the first Ctrl-C is ignored: it also stops the recorder, so standard input ends by itself. If
    `is_recording`, a signal ends standard input instead of raising, so that the file is completed; only a Ctrl-C after
    that raises.
    """
    numbers: list[int] = []
    ignores_interrupt = is_live

    def handle_signal(number: int, _: Any) -> None:
        nonlocal ignores_interrupt
        if number == signal.SIGINT and ignores_interrupt:
            ignores_interrupt = False
            return
        numbers.append(number)
        if not is_recording or (number == signal.SIGINT and len(numbers) > 1):
            raise KeyboardInterrupt
        end_standard_input()

    stop_signals = [number for number in signal.Signals if number.name in STOP_SIGNAL_NAMES]
    # `nohup` has the process ignore SIGHUP.
    handled = [
        number for number in stop_signals if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    ]
    with replace_signal_handlers(dict.fromkeys(handled, handle_signal)):
        yield numbers


def initialize_worker() -> None:
    """In a worker process: leave Ctrl-C to the parent process, and exit when that process does."""
    from multiprocessing import parent_process

    def wait_for_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()
