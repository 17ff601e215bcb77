"""Corpora and their CSV manifests."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dse_sb.corpora.manifest import read_manifest
    from dse_sb.corpora.preparation import prepare_corpus, prepare_pairs
    from dse_sb.corpora.resolution import Corpus, resolve_corpus

__all__ = ["Corpus", "prepare_corpus", "prepare_pairs", "read_manifest", "resolve_corpus"]


def __getattr__(name: str) -> Any:
    # Late imports keep `evaluate`, which only matches names and reads tables, free of pandas.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name = {"read_manifest": "manifest", "Corpus": "resolution", "resolve_corpus": "resolution"}
    return getattr(importlib.import_module(f"{__name__}.{module_name.get(name, 'preparation')}"), name)
