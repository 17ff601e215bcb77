"""Schedules, groups, accumulation, averaging, stopping and selection, each from a recipe's keys."""

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.training.schedules import Schedule
from dse_sb.training.validation import ValidationScores
from tests.training.helpers import (
    assert_equal_runs,
    assert_equal_tensors,
    read_model_weights,
    read_progress,
    read_state,
    train_without_test,
)

HARMFUL_LOSS = "!new:tests.training.helpers.HarmfulLoss"
SPEECHBRAIN, TORCH = "!new:speechbrain.nnet.schedulers.", "!name:torch.optim.lr_scheduler."


def read_history(directory):
    return pd.read_csv(directory / "history.csv", index_col="epoch")


def compute_lr(warmup_steps, update_count, fraction):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 2.0)
    Schedule([optimizer], warmup_steps).start_update(update_count, fraction)
    return optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize(("step", "expected"), [(0, 0.1), (4, 0.5 * 0.996), (9, 0.991), (500, 0.5), (1000, 0)])
def test_warmup_then_linear_decay(step, expected):
    assert compute_lr(10, step, step / 1000) == pytest.approx(2 * expected)


@given(st.integers(1, 400), st.integers(0, 5000))
def test_warmup_takes_at_most_a_tenth_of_the_run_and_every_rate_is_positive(step_count, warmup_steps):
    assert compute_lr(warmup_steps, step_count // 10, 0.1) == pytest.approx(1.8)
    assert all(0 < compute_lr(warmup_steps, step, step / step_count) <= 2 for step in (0, step_count - 1))


# An epoch has 16 steps, and history.csv has the rate of its last one.
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"lr_annealing": TORCH + "StepLR {step_size: 1, gamma: 0.5}"}, [4, 2, 1]),
        (
            {"lr_annealing": TORCH + "ExponentialLR {gamma: 0.9}", "lr_annealing_interval": "step"},
            [4 * 0.9**15, 4 * 0.9**31, 4 * 0.9**47],
        ),
        ({"lr_annealing": TORCH + "ReduceLROnPlateau {patience: 0, threshold: 0.99}"}, [4, 4, 0.4]),
        (
            {"lr_annealing": TORCH + "OneCycleLR {max_lr: 0.004, pct_start: 0.333333333, anneal_strategy: linear}"},
            [4, 2, 0],
        ),
        ({"lr_annealing": SPEECHBRAIN + "NewBobScheduler {initial_value: 0.004, improvement_threshold: 1}"}, [4, 4, 2]),
        ({"lr_annealing": SPEECHBRAIN + "NoamScheduler {lr_initial: 0.004, n_warmup_steps: 32}"}, [2, 4, 4 / 1.5**0.5]),
        (
            {"lr_annealing": SPEECHBRAIN + "LinearScheduler {initial_value: 0.004, final_value: 0, epoch_count: 5}"},
            [4, 3, 2],
        ),
    ],
)
def test_scheduler_sets_the_rate_also_after_a_restart(corpus, tmp_path, overrides, expected):
    overrides = overrides | {"lr": 0.004}
    assert train_without_test(corpus, tmp_path / "run", **overrides) == 0
    history = read_history(tmp_path / "run")
    assert history["step"][1] == 16
    assert (1000 * history["lr"]).tolist() == pytest.approx(expected, abs=1e-3)
    weights = read_state(tmp_path / "run")["denoiser"]
    (tmp_path / "run/checkpoints/latest.ckpt").unlink()
    assert train_without_test(corpus, tmp_path / "run", **overrides) == 0
    assert_equal_tensors(read_state(tmp_path / "run")["denoiser"], weights)


@pytest.mark.parametrize("scheduler", [TORCH + "StepLR", "!new:torch.nn.Identity", "!name:torch.nn.Identity"])
def test_invalid_scheduler_is_refused_before_anything_is_written(corpus, tmp_path, capsys, scheduler):
    assert train_without_test(corpus, tmp_path / "run", lr_annealing=scheduler) == 1
    assert "lr_annealing: " in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "overrides",
    [
        {"lr_factors": "{output_layer: 0}"},
        {"lr_factors": "{output_layer: 0}", "opt_class": "!name:dse_sb.training.optimizer.MuonAdamW"},
        {"lr_factors": "{output_layer: 0}", "lr_annealing": SPEECHBRAIN + "InverseSquareRootScheduler [5]"},
        {"opt_class": "!name:tests.training.parts.create_grouped_optimizer"},
    ],
)
def test_group_with_rate_zero_keeps_its_weights(corpus, tmp_path, overrides):
    assert train_without_test(corpus, tmp_path, number_of_epochs=1, **overrides) == 0
    initial, final = (read_state(tmp_path, name)["denoiser"] for name in ("previous.ckpt", "latest.ckpt"))
    changed_names = [name for name in final if not torch.equal(initial[name], final[name])]
    assert changed_names == ["model.hidden_layers.0.weight", "model.hidden_layers.0.bias"]


def test_factor_that_selects_no_parameter_is_refused(corpus, tmp_path, capsys):
    assert train_without_test(corpus, tmp_path, lr_factors="{decoder: 0.1}") == 1
    assert "decoder selects no parameter; the layers are denoiser.model.hidden_layers.0" in capsys.readouterr().err


def test_accumulated_batches_equal_a_larger_batch(corpus, tmp_path):
    options = {
        "model": "!new:tests.training.parts.PartlyFrozenModel {feature_size: 280}",
        "loss": "!new:torch.nn.MSELoss",
        "opt_class": "!name:torch.optim.SGD",
        "number_of_epochs": 1,
    }
    for name, batch_size, factor in (("large", 8, 1), ("accumulated", 2, 4), ("small", 2, 1)):
        assert (
            train_without_test(
                corpus, tmp_path / name, batch_size=batch_size, grad_accumulation_factor=factor, **options
            )
            == 0
        )
    large, accumulated, small = (read_model_weights(tmp_path / name) for name in ("large", "accumulated", "small"))
    torch.testing.assert_close(accumulated, large, atol=1e-6, rtol=0)
    assert (small["model.trained.bias"] - large["model.trained.bias"]).abs().max() > 1e-4


def test_saved_model_is_the_moving_average_also_after_a_restart(corpus, tmp_path):
    options = {"ema_decay": 0.9, "grad_accumulation_factor": 3}
    for name in ("whole", "restarted"):
        assert train_without_test(corpus, tmp_path / name, **options) == 0
    (tmp_path / "restarted/checkpoints/latest.ckpt").unlink()
    assert train_without_test(corpus, tmp_path / "restarted", **options) == 0
    assert_equal_runs(tmp_path / "restarted", tmp_path / "whole")
    state, name = read_state(tmp_path / "whole", "best.ckpt"), "model.hidden_layers.0.weight"
    assert_equal_tensors(read_model_weights(tmp_path / "whole")[name], state["weight_average"][0])
    assert not torch.equal(state["denoiser"][name], state["weight_average"][0])


def test_early_stopping_ends_the_run_and_can_be_raised(corpus, tmp_path):
    options = {"number_of_epochs": 50, "lr": 1e-30, "valid_metric": "stoi"}
    for limit, expected_epoch in ((2, 3), (2, 3), (3, 4)):
        assert train_without_test(corpus, tmp_path, early_stopping_epochs=limit, **options) == 0
        assert (read_progress(tmp_path)["best_epoch"], read_progress(tmp_path)["epoch"]) == (1, expected_epoch)


@pytest.mark.parametrize(
    ("valid_metric", "column", "sign"),
    [("loss", "valid_loss", -1), ("!name:tests.training.parts.compute_level", "valid_compute_level", 1)],
)
def test_valid_metric_selects_another_epoch_than_si_sdr(corpus, tmp_path, valid_metric, column, sign):
    assert (
        train_without_test(corpus, tmp_path, valid_metric=valid_metric, loss=HARMFUL_LOSS, valid_interval_steps=0) == 0
    )
    history = read_history(tmp_path)
    assert (
        read_progress(tmp_path)["best_epoch"] == (sign * history[column]).idxmax() != history["valid_si_sdr"].idxmax()
    )


def test_selection_order():
    def compute_score(pesq, si_sdr=(5, 5), loss=(1, 1)):
        scores = ValidationScores("pesq", 16000)
        scores.values = {"pesq": pesq, "si_sdr": si_sdr, "loss": loss}
        return scores.compute_selection_score()

    assert compute_score([2, 2.1], si_sdr=[0, 0]) > compute_score([2, 2])
    assert compute_score([2, 2]) > compute_score([4, torch.nan])
    assert compute_score([torch.nan] * 2, si_sdr=[6, 6]) > compute_score([torch.nan] * 2)
    assert compute_score([4, 4], loss=[torch.nan] * 2) is None


def test_time_limit_before_the_first_step_is_an_error(corpus, finished_run, tmp_path, capsys):
    assert train_without_test(corpus, tmp_path, time_limit_minutes=0.00001) == 1
    assert "nothing was trained" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()
    assert train_without_test(corpus, tmp_path) == 0
    assert_equal_runs(tmp_path, finished_run)
