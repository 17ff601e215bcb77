"""The description of a metric, and the adapter for a user's own function."""

import importlib
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

from dse_sb.errors import SettingError
from dse_sb.evaluation.metrics.inputs import Reference, Scorer, UnscorableError, check_signal
from dse_sb.evaluation.waveforms import Waveform


@dataclass(frozen=True)
class Analysis:
    """One computation, which yields the scores of one or more metrics.

    Attributes:
        create_scorer: Analyzes one channel of the reference once for all systems.
        sample_rate: The rate in Hz to which the audio is converted, or None for the reference's.
        channels: Whether "each" channel is scored and the scores averaged, or only their "mean" or the "first".
        is_standalone: Whether the scorer ignores the reference, and so gets each version neither aligned nor cut,
            and by default at its own rate.
        executor: "process" for code that holds the interpreter lock, "torch" for a thread that runs a network, or
            "serial" for code that may be neither picklable nor thread-safe.
        packages: The optional packages that it needs, which the extra named `extra` installs.
    """

    create_scorer: Callable[[Reference], Scorer]
    sample_rate: int | None = None
    channels: Literal["each", "mean", "first"] = "each"
    is_standalone: bool = False
    executor: Literal["process", "torch", "serial"] = "process"
    packages: tuple[str, ...] = ()
    extra: str = ""


@dataclass(frozen=True)
class Metric:
    """One row of the table of metrics.

    Attributes:
        name: The key in `summary.json`, the suffix of its columns in `scores.csv`, and the value for `--metrics`.
        label: The heading in tables.
        tolerance: A file got worse if its score is worse than the noisy input's by more than this.
    """

    name: str
    label: str
    analysis: Analysis
    is_higher_better: bool = True
    needs_reference: bool = True
    decimal_count: int = 2
    tolerance: float = math.inf

    def get_unavailable_reason(self) -> str | None:
        """Return why the metric cannot be computed in this installation, or None if it can."""
        for package in self.analysis.packages:
            if find_spec(package) is None:
                return f"the {package} package is not installed (pip install 'dse-sb[{self.analysis.extra}]')"
        return None


def create_lazy_scorer(module_name: str, factory_name: str, reference: Reference, **options: Any) -> Scorer:
    """Call a scorer factory of a module of this package that imports torch, which most evaluations do not need."""
    return getattr(importlib.import_module(f"{__package__}.{module_name}"), factory_name)(reference, **options)


def create_function_metric(function: Callable[..., float]) -> Metric:
    """Wrap `function(clean, estimate, sample_rate)`, or `function(estimate, sample_rate)`, which needs no reference.

    The metric has the function's name. Higher is better, unless the function's attribute `is_higher_better` is False.
    """
    # HyperPyYAML's `!name:` with arguments is a `functools.partial`.
    target = getattr(function, "func", function)
    name = getattr(target, "__name__", type(target).__name__)
    parameters = inspect.signature(function).parameters.values()
    names = [item.name for item in parameters if item.default is item.empty and item.kind <= item.POSITIONAL_OR_KEYWORD]
    if len(names) not in (2, 3):
        raise SettingError(
            f"the metric {name} takes ({', '.join(names)}), "
            "expected (clean, estimate, sample_rate) or (estimate, sample_rate)"
        )
    needs_reference = len(names) == 3

    def create_scorer(reference: Reference) -> Scorer:
        references = [reference.get_clean()] if needs_reference else []

        def score_estimate(estimate: Waveform) -> dict[str, float]:
            check_signal(estimate, allow_silence=True)
            # Copies, because the other metrics read the same arrays.
            arrays = [waveform[:].copy() for waveform in (*references, estimate)]
            try:
                return {name: float(function(*arrays, reference.sample_rate))}
            except UnscorableError:
                raise
            except Exception as error:
                raise SettingError(f"the metric {name} raised {type(error).__name__}: {error}") from error

        return score_estimate

    analysis = Analysis(create_scorer, is_standalone=not needs_reference, executor="serial")
    return Metric(name, name, analysis, getattr(target, "is_higher_better", True), needs_reference, 3)
