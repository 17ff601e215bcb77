"""What a scorer receives and returns, and the conditions under which a metric is undefined."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dse_sb.errors import DseError
from dse_sb.evaluation.recordings import Score, TimeSpan
from dse_sb.evaluation.waveforms import Waveform, iterate_chunks

WIDE_BAND_RATE = 16000


class UnscorableError(DseError):
    """A metric is undefined for a signal. The message is the reason."""


class DetailedScore(NamedTuple):
    """A score with its weight in the mean over files, or with the times that caused it."""

    value: float
    weight: float | None = None
    damage_spans: Sequence[TimeSpan] = ()


# Maps one system's output to its scores by metric name.
type Scorer = Callable[[Waveform], Mapping[str, Score | DetailedScore]]


@dataclass(frozen=True)
class Reference:
    """What one channel of each system's output is compared with, aligned with it and of its length and sample rate.

    A scorer may omit the scores that are not in `metric_names`.
    """

    sample_rate: int
    clean: Waveform | None
    noisy: Waveform
    transcript: str | None = None
    metric_names: Sequence[str] = ()

    def get_clean(self) -> Waveform:
        """Return `clean`, if it passes `check_signal`."""
        if self.clean is None:
            raise UnscorableError("there is no clean reference")
        check_signal(self.clean, "reference")
        return self.clean


def check_signal(waveform: Waveform, role: str = "signal", allow_silence: bool = False) -> None:
    """Raise `UnscorableError`, naming `role`, if `waveform` is empty, not finite or constant."""
    if not len(waveform):
        raise UnscorableError(f"the {role} is empty")
    extremes = np.array([(chunk.min(), chunk.max()) for chunk in iterate_chunks(waveform)])
    if not np.isfinite(extremes).all():
        raise UnscorableError(f"the {role} has NaN or infinite samples")
    if extremes.min() == extremes.max() and not allow_silence:
        raise UnscorableError(f"the {role} is silent")


def find_package_file(package_name: str, relative_path: str) -> Path:
    """Return the path of a data file of an installed package, without importing that package."""
    spec = find_spec(package_name)
    if not (spec and spec.origin and (path := Path(spec.origin).parent / relative_path).is_file()):
        raise DseError(f"the installed {package_name} package has no {relative_path}; reinstall 'dse-sb[quality]'")
    return path


_loading_lock = threading.Lock()


def cache_network[Network](load_network: Callable[..., Network]) -> Callable[..., Network]:
    """Make `load_network` run once for all threads, and without advancing the random generator of a training run."""

    @functools.cache
    def load_once(*arguments: str) -> Network:
        import torch

        with torch.random.fork_rng(devices=[]):
            return load_network(*arguments)

    @functools.wraps(load_network)
    def get_network(*arguments: str) -> Network:
        with _loading_lock:
            return load_once(*arguments)

    return get_network
