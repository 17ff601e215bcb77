"""Denoising autoencoders for speech, built on SpeechBrain."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dse_sb.inference import Enhancer

__all__ = ["Enhancer"]


def __getattr__(name: str) -> type:
    # A late import keeps `dse-sb --help` free of NumPy.
    if name == "Enhancer":
        from dse_sb.inference import Enhancer

        return Enhancer
    raise AttributeError(f"module 'dse_sb' has no attribute {name!r}")
