"""Classes and functions that the tests' recipes name, as a user's module would hold them."""

import numpy as np
import speechbrain as sb
import torch
from speechbrain.utils.data_pipeline import provides, takes
from torch import nn

from dse_sb.training.brain import DenoisingBrain


class FrozenBrain(DenoisingBrain):
    """Scales the loss by its own key, and replaces hooks that are empty in SpeechBrain without calling `super`."""

    def compute_objectives(self, predictions, batch, stage):
        return self.hparams.loss_scale * super().compute_objectives(predictions, batch, stage)

    def on_stage_start(self, stage, epoch=None):
        pass

    def on_stage_end(self, stage, stage_loss, epoch=None):
        pass


class HandwrittenBrain(DenoisingBrain):
    """Replaces the optimizer and the whole step, as recipes of SpeechBrain do."""

    def init_optimizers(self):
        self.optimizer = torch.optim.Adam(self.modules.model.parameters(), self.hparams.lr)

    def fit_batch(self, batch):
        loss = self.compute_objectives(self.compute_forward(batch, sb.Stage.TRAIN), batch, sb.Stage.TRAIN)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


class AuxiliaryBrain(DenoisingBrain):
    def compute_forward(self, batch, stage):
        predictions = super().compute_forward(batch, stage)
        predictions["mean_feature"] = predictions.enhanced_features.mean()
        return predictions


class AuxiliaryLoss(nn.Module):
    def forward(self, enhanced, clean, mean_feature):
        return mean_feature


class IdentityLoss(nn.Module):
    """Trains the model to return its input."""

    def forward(self, enhanced, clean, noisy_features):
        return (enhanced - noisy_features).square().mean()


class WeightedLoss(nn.Module):
    def forward(self, enhanced, clean, row_weights):
        return ((enhanced - clean).square().mean((1, 2)) * row_weights).mean()


@takes("noisy")
@provides("row_weights")
def create_zero_weights(noisy):
    return 0 * noisy[:, 0]


def mute_noise(noise):
    return 0 * noise


def compute_level(clean, estimate, sample_rate):
    return float(np.log((estimate**2).mean()))


class LookAheadGain(nn.Module):
    """Attenuates each block by a function of the block that follows it."""

    def __init__(self, feature_size, block_samples):
        super().__init__()
        self.layer, self.delay_samples = nn.Linear(feature_size, feature_size), block_samples

    def create_state(self, batch_size):
        return (self.layer.weight.new_zeros(batch_size, 1, self.layer.in_features),)

    def forward(self, features, previous):
        delayed = torch.cat([previous, features[:, :-1]], 1)
        return delayed + nn.functional.logsigmoid(self.layer(features / 10)), features[:, -1:]


class PartlyFrozenModel(nn.Module):
    def __init__(self, feature_size):
        super().__init__()
        self.frozen, self.trained = (nn.Linear(feature_size, feature_size) for _ in range(2))
        self.frozen.requires_grad_(False)

    def forward(self, features):
        return features + nn.functional.logsigmoid(self.trained(self.frozen(features / 10)))


class DereverbGain(nn.Module):
    """Has one attenuation for each end of the range of `dereverb`."""

    state_indices = {"dereverb": 0}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.attenuations = nn.Parameter(torch.zeros(2))

    def create_state(self, batch_size):
        return (self.attenuations.new_zeros(1, batch_size, 1),)

    def forward(self, features, dereverb):
        return features - self.attenuations[0].lerp(self.attenuations[1], dereverb[0, :, None]), dereverb


def create_grouped_optimizer(named_parameters, lr):
    groups = {True: [], False: []}
    for name, parameter in named_parameters:
        groups["output_layer" in name].append(parameter)
    return torch.optim.Adam([{"params": groups[False]}, {"params": groups[True], "lr": 0.0}], lr)
