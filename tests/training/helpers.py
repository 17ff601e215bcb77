"""Small runs for the tests, and the classes that their recipes name. Child processes import this module."""

import os
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from dse_sb.cli import main
from dse_sb.training import checkpoints, run

SMALL_RUN = {
    "hidden_sizes": "[16]",
    "number_of_epochs": 3,
    "batch_size": 2,
    "segment_seconds": 1,
    "valid_metric": "si_sdr",
    "valid_utterance_limit": 2,
    "device": "cpu",
    "worker_count": 0,
}
SMALL_RECURRENT_RUN = {
    "recipe": "dae_recurrent",
    "hidden_sizes": None,
    "model": "{width: 8, block_count: 1, context_width: 16}",
}


def create_arguments(corpus, directory, recipe="dae_logmel", **overrides):
    settings = SMALL_RUN | corpus | {"output_directory": directory} | overrides
    return ["train", recipe, *(f"--{key}={value}" for key, value in settings.items() if value is not None)]


def train_without_test(corpus, directory, **overrides):
    with patch.object(run, "evaluate_best_model"):
        return main(create_arguments(corpus, directory, **overrides))


def train_in_child(corpus, directory, overrides, started_event=None, fatal_write_index=None):
    """Set `started_event` at the first write of a checkpoint, or die halfway through write `fatal_write_index`."""
    write_indices, synchronize_file = iter(range(10**9)), os.fsync

    def intercept_write(descriptor):
        if next(write_indices) == fatal_write_index:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        if started_event:
            started_event.set()
        synchronize_file(descriptor)

    os.setpgrp()
    torch.set_num_threads(1)
    with patch.object(os, "fsync", intercept_write):
        sys.exit(train_without_test(corpus, directory, **overrides))


def read_state(directory, name="latest.ckpt"):
    return checkpoints.read_checkpoint(Path(directory, "checkpoints", name))


def read_progress(directory):
    return read_state(directory)["progress"]


def read_model_weights(directory):
    return load_file(Path(directory, "model", "weights.safetensors"))


def assert_equal_tensors(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_equal_runs(directory, expected_directory):
    for name in ("denoiser", "loss"):
        assert_equal_tensors(read_state(directory)[name], read_state(expected_directory)[name])
    assert_equal_tensors(read_model_weights(directory), read_model_weights(expected_directory))
    actual, expected = (
        [row | {"elapsed_seconds": 0} for row in read_progress(path)["history"]]
        for path in (directory, expected_directory)
    )
    assert actual == expected


class UnstableLoss(torch.nn.MSELoss):
    """NaN for a random fraction of the training batches."""

    def __init__(self, nan_probability):
        super().__init__()
        self.nan_probability = nan_probability

    def forward(self, enhanced, clean):
        is_nan = self.training and torch.rand(()) < self.nan_probability
        return super().forward(enhanced, clean) * (torch.nan if is_nan else 1)


class HarmfulLoss(torch.nn.MSELoss):
    """Rewards a large error."""

    def forward(self, enhanced, clean):
        return -super().forward(enhanced, clean)


class UnstableBatchNormModel(torch.nn.Module):
    """Feeds NaN to its BatchNorm layer in half of the training batches."""

    def __init__(self, feature_size):
        super().__init__()
        self.normalization = torch.nn.BatchNorm1d(feature_size)

    def forward(self, features):
        is_nan = self.training and torch.rand(()) < 0.5
        return features + self.normalization(features.mT * (torch.nan if is_nan else 1)).mT
