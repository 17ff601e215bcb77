"""Corpora and their CSV manifests."""

from dse_sb.corpora.manifest import read_manifest
from dse_sb.corpora.preparation import prepare_corpus, prepare_pairs
from dse_sb.corpora.resolution import Corpus, resolve_corpus

__all__ = ["Corpus", "prepare_corpus", "prepare_pairs", "read_manifest", "resolve_corpus"]
