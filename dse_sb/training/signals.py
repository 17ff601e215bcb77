"""Deferral of SIGINT and SIGTERM to a point at which the training state is consistent."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from dse_sb.processes import replace_signal_handlers


class TrainingInterruptedError(Exception):
    """A signal stopped the run. `exit_status` is the shell's convention: 128 plus the signal number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}. Repeat the command to continue the run.")
        self.exit_status = 128 + signal_number


class SignalRecorder:
    """Holds `signal_number`, the last signal that arrived inside `record_signals`, or 0."""

    def __init__(self) -> None:
        self.signal_number = 0

    def record_signals(self) -> AbstractContextManager[None]:
        """Record SIGINT and SIGTERM instead of acting on them."""
        return replace_signal_handlers(dict.fromkeys((signal.SIGINT, signal.SIGTERM), self.store_signal))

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
