"""A training epoch of the shipped augmented recipe, against the same recipe without augmentation."""

from collections.abc import Iterator

import torch

from benchmarks.epoch import load_corpus, prepare_recipe_epoch
from benchmarks.harness import Case, Context


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the one case. Both sides have their audio in the cache, where augmentation has its largest share."""
    torch.set_flush_denormal(True)
    corpus = load_corpus(context)
    augmented, plain = (prepare_recipe_epoch(corpus, name, []) for name in ("dae_logmel_augmented", "dae_logmel"))
    augmented()
    plain()
    note = "Augmentation is additional work; the limit is 1.5 times the plain epoch, a ratio of 0.67."
    yield Case("dae_logmel_augmented", augmented, "dae_logmel", plain, note)
