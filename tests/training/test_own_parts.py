"""A researcher's own Brain, items, losses and models, each named in a recipe."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dse_sb import Enhancer
from dse_sb.errors import ModelError
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.training.schema import read_recipe
from tests.training.helpers import (
    assert_equal_tensors,
    read_model_weights,
    read_progress,
    read_state,
    train_without_test,
)

ROOT, PARTS = Path(__file__).parents[2], "tests.training.parts."
MINIMAL_RECIPE = """
extractor: !new:dse_sb.data.features.LogMagnitudeSpectrumExtractor
    {sampling_rate: !ref <sample_rate>, window_length: 128, hop_length: 64}
loss: !new:torch.nn.MSELoss
"""
BLSTM = """
model: !new:speechbrain.nnet.containers.Sequential
    input_shape: [null, null, 65]
    lstm: !name:speechbrain.nnet.RNN.LSTM {hidden_size: 8, bidirectional: true}
    output: !name:speechbrain.nnet.linear.Linear {n_neurons: 65}
"""
LOBE = """
model: !new:speechbrain.lobes.models.VanillaNN.VanillaNN
    {input_shape: [null, null, 65], activation: !name:torch.nn.Identity , dnn_blocks: 1, dnn_neurons: 65}
"""


@pytest.fixture
def train_recipe(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def train(text, name="run", **overrides):
        (tmp_path / "recipe.yaml").write_text(text)
        recipe = str(tmp_path / "recipe.yaml")
        return train_without_test(corpus, tmp_path / name, recipe=recipe, **{"hidden_sizes": None} | overrides)

    return train


def extend_recipe(text):
    return read_recipe("dae_logmel")[1].replace("[192, 192, 192]", "[16]") + text


def read_first_and_last_weights(directory):
    return [read_state(directory, name)["denoiser"] for name in ("previous.ckpt", "latest.ckpt")]


def read_curve(directory, name):
    return [row[name] for row in read_progress(directory)["history"]]


def test_subclass_hook_decides_what_is_trained(train_recipe, tmp_path):
    text = extend_recipe(f"brain_class: !name:{PARTS}FrozenBrain\nloss_scale: 0.0\nopt_class: !name:torch.optim.Adam\n")
    assert train_recipe(text, number_of_epochs=1) == 0
    assert_equal_tensors(*read_first_and_last_weights(tmp_path / "run"))
    assert train_recipe(text, "scaled", loss_scale=1) == 0
    assert np.diff(read_curve(tmp_path / "scaled", "train_loss")).max() < 0


def test_own_step_and_optimizer_are_scheduled_averaged_and_saved(train_recipe, tmp_path):
    options = {"ema_decay": 0.5, "opt_class": "!name:torch.optim.Adam", "max_grad_norm": 1e9}
    for name, text in (("own", f"brain_class: !name:{PARTS}HandwrittenBrain"), ("default", "")):
        assert train_recipe(extend_recipe(text), name, **options) == 0
    assert_equal_tensors(read_model_weights(tmp_path / "own"), read_model_weights(tmp_path / "default"))
    for name in ("valid_loss", "valid_si_sdr"):
        assert read_curve(tmp_path / "own", name) == pytest.approx(read_curve(tmp_path / "default", name), rel=1e-5)
    assert read_state(tmp_path / "own")["optimizer_0"]["state"][0]["step"] == 48


def test_loss_takes_an_output_that_a_subclass_adds(train_recipe, tmp_path):
    assert (
        train_recipe(extend_recipe(f"brain_class: !name:{PARTS}AuxiliaryBrain"), loss=f"!new:{PARTS}AuxiliaryLoss") == 0
    )
    assert np.diff(read_curve(tmp_path / "run", "valid_loss")).max() < -1


def test_loss_sees_the_noisy_input(train_recipe, tmp_path):
    assert train_recipe(extend_recipe(""), loss=f"!new:{PARTS}IdentityLoss", lr=0.02) == 0
    noise = 0.05 * torch.randn(1, 16000)
    assert load_denoiser(tmp_path / "run/model")(noise).std() > 0.045


def test_item_provides_a_key_to_the_loss(train_recipe, tmp_path):
    text = extend_recipe(f"dynamic_items: [!name:{PARTS}create_zero_weights ]\nopt_class: !name:torch.optim.Adam\n")
    assert train_recipe(text, loss=f"!new:{PARTS}WeightedLoss", number_of_epochs=1) == 0
    assert_equal_tensors(*read_first_and_last_weights(tmp_path / "run"))


def test_item_that_replaces_a_key_applies_to_training_alone(train_recipe, tmp_path):
    text = extend_recipe(f"dynamic_items:\n  - func: !name:{PARTS}mute_noise\n    takes: noise\n    provides: noise\n")
    assert train_recipe(text, lr=0.02) == 0
    assert read_curve(tmp_path / "run", "train_loss")[-1] < 0.1 * read_curve(tmp_path / "run", "valid_loss")[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr_anealing: null", "nothing uses the key lr_anealing.*Did you mean lr_annealing"),
        ("room_target: conditioned", "the model has no dereverb"),
        ("output_folder: out", "Did you mean output_directory"),
        (f"brain_class: !name:{PARTS}FrozenBrain\nloss_scale: 1\ncritic_lr: 1", "nothing uses the key critic_lr"),
        ("brain_class: !name:speechbrain.Brain", "subclass of DenoisingBrain"),
        ("modules: {critic: !new:torch.nn.Identity }", "modules has an effect only with brain_class"),
        (f"dynamic_items: [!name:{PARTS}create_zero_weights ]", "nothing takes row_weights"),
        (f"dynamic_items: [!name:{PARTS}mute_noise ]", "expected a DynamicItem"),
        (
            f"dynamic_items: [{{func: !name:{PARTS}mute_noise , takes: nois, provides: noise}}]",
            "nothing provides nois;",
        ),
    ],
)
def test_part_without_effect_is_refused(train_recipe, tmp_path, capsys, text, message):
    assert train_recipe(extend_recipe(text)) == 1
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (LOBE, "causal"),
        (f"model: !new:{PARTS}LookAheadGain {{feature_size: 65, block_samples: 64}}", "look_ahead"),
        (BLSTM, "offline"),
    ],
    ids=["lobe", "look_ahead", "blstm"],
)
def test_each_kind_of_model_trains_and_enhances_as_it_was_validated(train_recipe, tmp_path, model, kind):
    assert train_recipe(MINIMAL_RECIPE + model, number_of_epochs=2, segment_seconds=0.5, batch_size=8) == 0
    first_loss, last_loss = read_curve(tmp_path / "run", "valid_loss")
    assert last_loss < first_loss
    directory, noisy = tmp_path / "run/model", 0.1 * torch.randn(5000)
    assert json.loads((directory / "model.json").read_text())["kind"].replace("-", "_") == kind
    enhancer = Enhancer.from_pretrained(directory, trust_model_code=True)
    expected = load_denoiser(directory, trust_model_code=True)(noisy[None])[0].detach()
    # The two pad the end differently, which an offline model sees.
    np.testing.assert_allclose(enhancer.enhance_waveform(noisy.numpy(), 16000)[:2500], expected[:2500], atol=2e-3)
    if kind == "offline":
        with pytest.raises(ModelError):
            enhancer.create_stream(16000)


def test_documented_adversarial_brain_trains_both_networks_and_continues(train_recipe, tmp_path):
    section = (ROOT / "docs/extending.md").read_text().partition("## Your own Brain")[2]
    python_text, yaml_text = (re.search(rf"```{name}\n(.*?)```", section, re.DOTALL)[1] for name in ("python", "yaml"))
    (tmp_path / "adversarial.py").write_text(python_text)
    for name, weight in (("run", 0.1), ("unweighted", 0)):
        assert train_recipe(extend_recipe(yaml_text), name, number_of_epochs=2, adversarial_weight=weight) == 0
    previous, latest = (read_state(tmp_path / "run", name) for name in ("previous.ckpt", "latest.ckpt"))
    assert latest["discriminator_optimizer"]["state"][0]["step"] == latest["progress"]["step"]
    for first, second in (
        (previous["discriminator"], latest["discriminator"]),
        (read_state(tmp_path / "unweighted")["denoiser"], latest["denoiser"]),
    ):
        assert any(not torch.equal(first[name], second[name]) for name in first)
    (tmp_path / "run/checkpoints/latest.ckpt").unlink()
    assert train_recipe(extend_recipe(yaml_text), number_of_epochs=2, adversarial_weight=0.1) == 0
    for name in ("denoiser", "discriminator"):
        assert_equal_tensors(read_state(tmp_path / "run")[name], latest[name])
