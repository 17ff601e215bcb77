"""Changes of a model's weights between stages."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from dse_sb.models.recurrent_bands import LOGIT_SCALE, MAX_GAIN

# Where the causal model's features and filter taps lie among the bidirectional one's, which include the next frame.
FEATURE_INDICES, FEATURE_COUNT = [0, 1, 2, 4, 5, 6, 8, 9], 10
TAP_INDICES, TAP_COUNT = [0, 2, 3, 4, 6, 7, 8], 9


def convert_causal_weights(causal: Mapping[str, Tensor], template: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights of a bidirectional model, in the shapes of `template`, that gives the causal model's output.

    Each backward LSTM copies its forward one, and is not yet read.
    """
    weights = {}
    for name in causal.keys() & template.keys():
        source, weight = causal[name], torch.zeros_like(template[name])
        if name.endswith("encoder.groups.0.weight"):
            weight.view(len(weight), FEATURE_COUNT, -1)[:, FEATURE_INDICES] = source.view(
                len(source), len(FEATURE_INDICES), -1
            )
        elif name.endswith("filter_head.weight"):
            weight.view(TAP_COUNT, -1)[TAP_INDICES] = source.view(len(TAP_INDICES), -1)
        else:
            weight[..., : source.shape[-1]] = source
        weights[name] = weight
        if name.endswith("_l0"):
            weights[f"{name}_reverse"] = weight.clone()
    return weights


def scale_gain_contrast(weights: Mapping[str, Tensor], factor: float) -> dict[str, Tensor]:
    """Multiply by `factor` the distance of each gain's logit from that of a gain of 1.

    A squared error trains gains toward their mean, which leaves too much of a bin that is mostly noise. A factor above
    1 lowers such bins further, and keeps those that the model passes unchanged.
    """
    unit_logit = -math.log(MAX_GAIN - 1) / LOGIT_SCALE
    return dict(weights) | {
        name: factor * tensor + (1 - factor) * unit_logit * name.endswith("bias")
        for name, tensor in weights.items()
        if "gain_heads" in name
    }
