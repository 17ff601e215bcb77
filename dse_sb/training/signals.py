"""Deferral of SIGINT and SIGTERM to a point at which the training state is consistent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class TrainingInterruptedError(Exception):
    """A signal stopped the run. `exit_status` is the shell's convention: 128 plus the signal number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}. Repeat the command to continue the run.")
        self.exit_status = 128 + signal_number


class SignalRecorder:
    """Holds `signal_number`, the last signal that arrived inside `record_signals`, or 0."""

    def __init__(self) -> None:
        self.signal_number = 0

    @contextmanager
    def record_signals(self) -> Iterator[None]:
        """Record SIGINT and SIGTERM instead of acting on them. Only the main thread can handle signals."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.signal(number, self.store_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    @contextmanager
    def tolerate_worker_exit(self) -> Iterator[None]:
        """After a signal, suppress the `RuntimeError` of a worker pool: a signal to the process group also ends it."""
        try:
            yield
        except RuntimeError:
            if not self.signal_number:
                raise

    def store_signal(self, signal_number: int, frame: object) -> None:
        """Handle a signal."""
        self.signal_number = signal_number
