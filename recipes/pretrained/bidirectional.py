"""Converts a causal model's weights to those of a bidirectional model that starts with the same output."""

from collections.abc import Mapping

import torch
from torch import Tensor

# Where the causal model's features and filter taps lie among the bidirectional one's, which include the next frame.
FEATURE_INDICES, FEATURE_COUNT = [0, 1, 2, 4, 5, 6, 8, 9], 10
TAP_INDICES, TAP_COUNT = [0, 2, 3, 4, 6, 7, 8], 9


def convert_causal_weights(causal: Mapping[str, Tensor], template: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return weights in the shapes of `template`. Each backward LSTM copies its forward one, and is not yet read."""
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
