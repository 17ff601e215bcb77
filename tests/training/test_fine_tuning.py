import shutil

import pandas as pd
import pytest
import torch

from dse_sb.cli import main
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.training.construction import create_brain
from dse_sb.training.recipe import load_recipe
from tests.training.helpers import (
    assert_equal_tensors,
    create_arguments,
    read_model_weights,
    read_progress,
    read_state,
    train_without_test,
)


def test_harmful_training_leaves_the_source_model_as_the_best(corpus, finished_run, tmp_path):
    overrides = {"loss": "!new:tests.training.helpers.HarmfulLoss", "lr": 0.05, "number_of_epochs": 2}
    assert train_without_test(corpus, tmp_path, init_from=finished_run / "model", **overrides) == 0
    progress, source = read_progress(tmp_path), read_progress(finished_run)
    first, *_, last = progress["history"]
    assert (first["epoch"], first["step"], progress["best_epoch"]) == (0, 0, 0)
    assert first["valid_si_sdr"] == source["history"][source["best_epoch"] - 1]["valid_si_sdr"]
    assert last["valid_si_sdr"] < first["valid_si_sdr"]
    assert_equal_tensors(read_model_weights(tmp_path), read_model_weights(finished_run))


def test_useful_training_replaces_the_source_model_and_keeps_its_normalization(corpus, tmp_path):
    source, tuned = tmp_path / "source", tmp_path / "tuned"
    assert train_without_test(corpus, source, lr=1e-9, number_of_epochs=1) == 0
    assert train_without_test(corpus, tuned, init_from=source / "model", lr=0.002, seed=1) == 0
    assert read_progress(tuned)["best_epoch"] > 0
    assert_equal_tensors(read_model_weights(tuned)["model.mean"], read_model_weights(source)["model.mean"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"hidden_sizes": "[8]"}, "model.hidden_sizes: [16] -> [8]"),
        ({"recipe": "dae_recurrent", "hidden_sizes": None}, "DenseAutoencoder -> dse_sb.models.recurrent"),
    ],
)
def test_other_architecture_is_refused(corpus, finished_run, tmp_path, capsys, overrides, message):
    assert train_without_test(corpus, tmp_path, init_from=finished_run / "model", **overrides) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("given_keys", [[], ["data_directory"], ["noise_directory"]])
def test_demo_corpus_is_never_used(corpus, finished_run, tmp_path, capsys, given_keys):
    assert train_without_test({key: corpus[key] for key in given_keys}, tmp_path, init_from=finished_run / "model") == 1
    assert "download" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


def test_weights_stay_near_the_source_also_after_a_restart(corpus, finished_run, tmp_path):
    def measure_distance(name, decay):
        assert (
            train_without_test(corpus, tmp_path / name, source_weight_decay=decay, init_from=finished_run / "model")
            == 0
        )
        weights, source = read_state(tmp_path / name)["denoiser"], read_model_weights(finished_run)
        return max(float((weights[key] - source[key]).abs().max()) for key in source)

    # An update of Adam is at most about lr, so the distance settles at about 1 / decay.
    distance = measure_distance("near", 1000)
    assert distance < 1.5 / 1000 < measure_distance("free", 0) / 3
    (tmp_path / "near/checkpoints/latest.ckpt").unlink()
    assert measure_distance("near", 1000) == distance


def test_source_model_is_not_overwritten(corpus, finished_run, capsys):
    assert train_without_test(corpus, finished_run, init_from=finished_run / "model") == 1
    assert "this run's own model directory" in capsys.readouterr().err


def test_architecture_comes_from_the_source_also_when_that_is_replaced(corpus, finished_run, tmp_path):
    source = shutil.copytree(finished_run / "model", tmp_path / "source")
    options = {"init_from": source, "hidden_sizes": None}
    assert train_without_test(corpus, tmp_path / "run", number_of_epochs=1, **options) == 0
    assert read_model_weights(tmp_path / "run")["model.hidden_layers.0.bias"].shape == (16,)
    shutil.rmtree(source)
    assert train_without_test(corpus, tmp_path / "run", number_of_epochs=2, **options) == 0
    assert read_progress(tmp_path / "run")["epoch"] == 2


@pytest.mark.parametrize("source", ["pretrained", "live", "studio"])
def test_recurrent_recipe_starts_from_each_shipped_model(source):
    brain = create_brain(load_recipe("dae_recurrent", ["--init_from", source, "--device=cpu"]))
    assert_equal_tensors(brain.denoiser.state_dict(), load_denoiser(source).state_dict())
    brain.on_fit_start()
    speech, noise = 0.1 * torch.randn(2, 2, 8192)
    assert brain.fit_batch({"speech": speech, "noise": noise}).isfinite()


def test_source_is_reported_beside_the_result_on_both_noises(corpus, finished_run, tmp_path, capsys):
    options = {"init_from": finished_run / "model", "lr": 0.005, "number_of_epochs": 2, "test_metrics": "si_sdr"}
    assert main(create_arguments(corpus, tmp_path / "run", **options)) == 0
    assert capsys.readouterr().out.count("source") >= 2
    source_run = shutil.copytree(finished_run, tmp_path / "source")
    assert main(create_arguments(corpus, source_run, test_only=True, test_metrics="si_sdr")) == 0
    new, other, expected = (
        pd.read_csv(tmp_path / name / "scores.csv") for name in ("run/test", "run/test/other_noise", "source/test")
    )
    assert new["source_si_sdr"].tolist() == pytest.approx(expected["enhanced_si_sdr"].tolist(), abs=0.01)
    assert set(other["noise_type"]).isdisjoint(new["noise_type"])
    assert other[["source_si_sdr", "enhanced_si_sdr"]].notna().all(axis=None)
