"""The elapsed time of a run and the signal that stops it, on both of which all ranks agree."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dse_sb.processes import replace_signal_handlers
from dse_sb.training.distributed import reduce_maximum
from dse_sb.training.state import Progress


class TrainingInterruptedError(Exception):
    """A signal stopped the run. `exit_status` is the shell's convention: 128 plus the signal number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}. Repeat the command to continue the run.")
        self.exit_status = 128 + signal_number


class RunClock:
    """Keeps `progress.elapsed_seconds`. `signal_number` is that of the signal which this rank has received, or 0."""

    def __init__(self, progress: Progress, device: str) -> None:
        self.progress, self.device = progress, device
        self.start_time, self.signal_number = time.monotonic(), 0

    @contextmanager
    def start_run(self) -> Iterator[None]:
        """Count from now, and defer SIGINT and SIGTERM to `synchronize_ranks`, where the state is consistent."""
        self.start_time = time.monotonic()
        with replace_signal_handlers(dict.fromkeys((signal.SIGINT, signal.SIGTERM), self._store_signal)):
            yield

    def add_earlier_time(self) -> None:
        """Count on from the elapsed time of a recovered `progress`."""
        self.start_time -= self.progress.elapsed_seconds

    def get_elapsed_seconds(self) -> float:
        """Return the elapsed time on this rank."""
        return time.monotonic() - self.start_time

    def synchronize_ranks(self) -> None:
        """Agree on the elapsed time. If any rank has received a signal, raise `TrainingInterruptedError`."""
        values = [self.get_elapsed_seconds(), self.signal_number]
        self.progress.elapsed_seconds, signal_number = reduce_maximum(values, self.device)
        if signal_number:
            raise TrainingInterruptedError(int(signal_number))

    @contextmanager
    def tolerate_worker_exit(self) -> Iterator[None]:
        """After a signal, suppress the `RuntimeError` of a worker pool: a signal to the process group also ends it."""
        try:
            yield
        except RuntimeError:
            if not self.signal_number:
                raise

    def _store_signal(self, signal_number: int, frame: object) -> None:
        self.signal_number = signal_number
