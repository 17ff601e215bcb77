"""Data-dependent initialization of a new model: feature normalization and pretraining."""

from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor

from dse_sb.errors import TrainingError
from dse_sb.training.step import Objective

NORMALIZATION_BATCH_COUNT = 8


def initialize_model(
    objective: Objective, batches: Iterator[tuple[Tensor, Tensor]], pretraining: Callable[..., None] | None
) -> None:
    """Fit the model's normalization, if it has one, then call `pretraining(denoiser, batches)`.

    `batches` yields noisy and clean waveforms, `[batch, samples]`, on the model's device.
    """
    denoiser = objective.denoiser
    if objective.remixer:
        batches = (objective.remixer(*pair) for pair in batches)
    if fit_normalization := getattr(denoiser.model, "fit_normalization", None):
        with torch.no_grad():
            pairs = islice(batches, NORMALIZATION_BATCH_COUNT)
            features = torch.cat([denoiser.extractor.extract_features(noisy) for noisy, _ in pairs])
            is_finite = features.flatten(1).isfinite().all(1)
            if not is_finite.any():
                raise TrainingError("the features of the first training batches are all non-finite")
            fit_normalization(features[is_finite])
    if pretraining:
        pretraining(denoiser, batches)
