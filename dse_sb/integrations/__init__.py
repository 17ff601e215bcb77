"""Audio filters for voice frameworks. Each module needs the extra of the same name."""

from functools import cache

from dse_sb.errors import ModelError
from dse_sb.inference import Enhancer


def resolve_enhancer(enhancer: Enhancer | None) -> Enhancer:
    """Return `enhancer`, or for None the process's one instance of `live`. Raise `ModelError` if it cannot stream."""
    if enhancer is None:
        return load_default_enhancer()
    if not isinstance(enhancer, Enhancer):
        raise ModelError(f"enhancer must be a result of Enhancer.from_pretrained or None, not {enhancer!r}")
    # LiveKit catches an error in a frame and passes the noisy audio on, so an offline model has to fail here.
    enhancer.create_stream(enhancer.sample_rate)
    return enhancer


@cache
def load_default_enhancer() -> Enhancer:
    """Load `live` on the first call."""
    return Enhancer.from_pretrained()
