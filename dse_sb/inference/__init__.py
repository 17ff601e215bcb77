"""Model directories, enhancement of arrays, files and streams, and export."""

from dse_sb.inference.enhancer import Enhancer

__all__ = ["Enhancer"]
