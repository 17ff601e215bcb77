"""`fixtures/run_v1` is a one-epoch run on the demo corpus in checkpoint format 1. Never regenerate it."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from dse_sb.cli import main
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.training import run
from tests.training.helpers import read_progress, read_state

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures") / "run_v1"


def continue_run(directory, epoch_count):
    options = [f"--output_directory={directory}", f"--number_of_epochs={epoch_count}"]
    with patch.object(run, "evaluate_best_model"):
        assert main(["train", str(directory / "hyperparams.yaml"), *options]) == 0


def compute_chirp_response(directory):
    chirp = 0.1 * torch.sin(torch.arange(8000, dtype=torch.float64).square() / 8000).float()
    with torch.no_grad():
        return load_denoiser(directory / "model")(chirp[None])[0, 100::250].tolist()


def test_stored_checkpoint_gives_its_output_and_continues(tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "run")
    stored = read_progress(directory)
    continue_run(directory, 1)
    expected = json.loads((directory / "chirp_response.json").read_text())
    assert compute_chirp_response(directory) == pytest.approx(expected, abs=1e-5)
    continue_run(directory, 2)
    state = read_state(directory)
    assert state["progress"]["history"][0]["train_loss"] == stored["history"][0]["train_loss"]
    assert state["optimizer"]["state"][0]["step"] == state["progress"]["step"] > stored["step"]
