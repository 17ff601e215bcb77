"""The error for a feature that the `dse-sb-runtime` distribution lacks the dependencies of."""

from collections.abc import Iterator
from contextlib import contextmanager

from dse_sb.errors import DseError


class InstallationError(DseError, ImportError):
    """A feature needs a package that is not installed."""


@contextmanager
def require_full_package(feature: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` to an `InstallationError` that names `feature`, unless `dse-sb` is installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        from importlib.metadata import distributions

        if any(distributions(name="dse-sb")):
            raise
        raise InstallationError(
            f"{feature} needs the full package (no module named {error.name!r}): "
            "uninstall dse-sb-runtime, then install dse-sb from the root of its repository",
            name=error.name,
        ) from error
