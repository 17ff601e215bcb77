"""Two CPU ranks on the loopback interface."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dse_sb.training.schema import read_recipe
from tests.training.helpers import (
    assert_equal_tensors,
    create_arguments,
    read_progress,
    read_state,
    train_without_test,
)

OVERRIDES = {"number_of_epochs": 10**6, "time_limit_minutes": 0.1, "valid_utterance_limit": 3}


def run_two_ranks(corpus, root, **overrides):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"]
    script = [str(Path(__file__).with_name("torchrun_script.py")), str(root)]
    result = subprocess.run(
        [sys.executable, *launcher, *script, *create_arguments(corpus, root / "run", **overrides)],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    (root / "output.txt").write_text(result.stdout + result.stderr)
    return root


@pytest.fixture(scope="module")
def root(corpus, tmp_path_factory):
    return run_two_ranks(corpus, tmp_path_factory.mktemp("distributed"), **OVERRIDES)


@pytest.fixture(scope="module")
def ranks(root):
    return [torch.load(root / f"rank{rank}.pt") for rank in range(2)]


def test_ranks_stop_at_the_same_step_with_the_same_weights(root, ranks):
    assert len(ranks[0]["losses"]) == len(ranks[1]["losses"]) == read_progress(root / "run")["step"] > 0
    assert_equal_tensors(ranks[0]["weights"], ranks[1]["weights"])
    assert_equal_tensors(read_state(root / "run")["denoiser"]["model.mean"], ranks[1]["weights"]["model.mean"])


def test_speech_and_noise_differ_by_rank(ranks):
    first, second = (rank["batches"][0] for rank in ranks)
    for key in ("speech", "noise"):
        assert torch.cosine_similarity(first[key], second[key]).abs().max() < 0.9


def test_training_loss_is_the_mean_over_ranks(root, ranks):
    row = read_progress(root / "run")["history"][0]
    losses = torch.stack([loss for rank in ranks for loss in rank["losses"][: row["step"]]])
    assert row["train_loss"] == pytest.approx(losses.mean().item(), rel=1e-5)


def test_validation_equals_that_of_one_process(corpus, root, tmp_path):
    overrides = {"init_from": root / "run" / "model", "number_of_epochs": 1, "valid_utterance_limit": 3}
    assert train_without_test(corpus, tmp_path, **overrides) == 0
    progress, expected = read_progress(root / "run"), read_progress(tmp_path)["history"][0]
    row = progress["history"][progress["best_epoch"] - 1]
    assert (row["valid_loss"], row["valid_si_sdr"]) == pytest.approx(
        (expected["valid_loss"], expected["valid_si_sdr"]), rel=1e-4
    )


def test_rank_zero_alone_reports(root):
    output = (root / "output.txt").read_text()
    assert output.count("epoch 1: step") == output.count("Model: ") == 1
    assert (root / "run" / "test" / "summary.json").exists()


def test_another_process_count_does_not_continue_the_run(corpus, root, capsys):
    assert train_without_test(corpus, root / "run", **OVERRIDES) == 1
    assert "world_size: 2 -> 1" in capsys.readouterr().err


def test_adversarial_brain_with_frozen_weights_muon_and_accumulation(corpus, tmp_path):
    section = (Path(__file__).parents[2] / "docs/extending.md").read_text().partition("## Your own Brain")[2]
    python_text, yaml_text = (re.search(rf"```{name}\n(.*?)```", section, re.DOTALL)[1] for name in ("python", "yaml"))
    (tmp_path / "adversarial.py").write_text(python_text)
    (tmp_path / "recipe.yaml").write_text(read_recipe("dae_logmel")[1] + yaml_text)
    overrides = {
        "recipe": str(tmp_path / "recipe.yaml"),
        "model": "!new:tests.training.parts.PartlyFrozenModel {feature_size: 280}",
        "opt_class": "!name:dse_sb.training.optimizer.MuonAdamW",
        "lr_annealing": "!new:speechbrain.nnet.schedulers.NewBobScheduler [0.005]",
        "grad_accumulation_factor": 3,
        "number_of_epochs": 2,
        "valid_utterance_limit": 1,
        "test_metrics": "si_sdr",
    }
    run_two_ranks(corpus, tmp_path, **overrides)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt")["modules"] for rank in range(2))
    assert_equal_tensors(first, second)
    earlier = read_state(tmp_path / "run", "previous.ckpt")["denoiser"]
    assert [name for name in earlier if torch.equal(earlier[name], first[name])] == [
        "model.frozen.weight",
        "model.frozen.bias",
    ]
