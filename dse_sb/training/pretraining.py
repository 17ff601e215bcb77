"""Initialization of a new model from data: normalization, and Lu et al.'s (2013) greedy layer-wise pretraining."""

import logging
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.batches import Batch
from dse_sb.errors import SettingError, TrainingError
from dse_sb.models.denoiser import Denoiser
from dse_sb.models.dense import DenseAutoencoder

logger = logging.getLogger(__name__)

NORMALIZATION_BATCH_COUNT, REPORTED_STEP_COUNT = 8, 10


def initialize_model(denoiser: Denoiser, batches: Iterator[Batch], pretraining: Callable[..., object] | None) -> None:
    """Fit the model's normalization, if it has one, then call `pretraining(denoiser, batches)`."""
    if fit_normalization := getattr(denoiser.model, "fit_normalization", None):
        features = torch.cat([batch.noisy_features for batch in islice(batches, NORMALIZATION_BATCH_COUNT)])
        is_finite = features.flatten(1).isfinite().all(1)
        if not is_finite.any():
            raise TrainingError("the features of the first training batches are all non-finite")
        with torch.no_grad():
            fit_normalization(features[is_finite])
    if pretraining:
        pretraining(denoiser, batches)


def pretrain_layers(
    denoiser: Denoiser, batches: Iterator[Batch], step_count: int, lr: float = 0.002
) -> list[list[float]]:
    """Train each hidden layer in turn as a one-hidden-layer autoencoder, and return each layer's losses.

    A layer and a temporary linear decoder map the noisy input to the clean one, both as the layers before it encode
    them. The output layer is left to fine-tuning.

    Args:
        denoiser: Its model is a `DenseAutoencoder`.
        batches: Each has `noisy_features` and `clean_features`. If they run out, pretraining ends.
        step_count: Steps per layer; 0 does nothing.
        lr: Adam's initial learning rate, which decays linearly to 0 for each layer.
    """
    model = denoiser.model
    if step_count < 0:
        raise SettingError(f"pretraining needs a step_count of at least 0, not {step_count}")
    if step_count == 0:
        return []
    if not isinstance(model, DenseAutoencoder):
        raise SettingError(f"layer-wise pretraining needs a DenseAutoencoder, not a {type(model).__name__}")
    layer_losses = []
    for index in range(len(model.hidden_layers)):
        features = ([batch.noisy_features, batch.clean_features] for batch in islice(batches, step_count))
        losses = train_layer(model, index, features, step_count, lr)
        layer_losses.append(losses)
        if losses:
            first_loss, last_loss = fmean(losses[:REPORTED_STEP_COUNT]), fmean(losses[-REPORTED_STEP_COUNT:])
            logger.info("Pretrained layer %d: loss %.4g -> %.4g", index + 1, first_loss, last_loss)
        if len(losses) < step_count:
            logger.warning(
                "Layer %d was pretrained for %d of %d steps: its time ended, or batches were not finite.",
                *(index + 1, len(losses), step_count),
            )
    return layer_losses


def train_layer(
    model: DenseAutoencoder, index: int, batches: Iterator[list[Tensor]], step_count: int, lr: float
) -> list[float]:
    """Train hidden layer `index` on noisy and clean features, and return the loss of each finite batch."""
    layer = model.hidden_layers[index]
    assert isinstance(layer, nn.Linear)
    decoder = nn.Linear(layer.out_features, layer.in_features, device=layer.weight.device)
    optimizer = torch.optim.Adam([*layer.parameters(), *decoder.parameters()], lr)
    losses = []
    for step, features in enumerate(batches):
        noisy, clean = encode_pair(model, index, features)
        loss = F.mse_loss(decoder(model.apply_layer(index, noisy)), clean)
        if loss.isfinite():
            optimizer.param_groups[0]["lr"] = lr * (1 - step / step_count)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    return losses


@torch.no_grad()
def encode_pair(model: DenseAutoencoder, layer_count: int, features: list[Tensor]) -> list[Tensor]:
    """Pass noisy and clean `features` through the first `layer_count` layers, both with the noisy side's context."""
    log_powers = [model.split_bands(side) for side in features]
    context, _ = model.compute_context(log_powers[0])
    encoded = [model.compute_input(log_power, context) for log_power in log_powers]
    for index in range(layer_count):
        encoded = [model.apply_layer(index, side) for side in encoded]
    return encoded
