import re
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from dse_sb import Enhancer
from dse_sb.cli import main
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.training.construction import create_brain
from dse_sb.training.recipe import load_recipe
from tests.training.helpers import read_progress, train_without_test

ROOT = Path(__file__).parents[2]
each_recipe = pytest.mark.parametrize("recipe", ["dae_logmel", "dae_power", "dae_logmag", "waveunet"])


@each_recipe
@pytest.mark.parametrize("sample_rate", [8000, 48000])
def test_recipe_learns_at_another_sample_rate(corpus, tmp_path, recipe, sample_rate):
    size = {"hidden_sizes": None, "channel_counts": "[8, 8]"} if recipe == "waveunet" else {}
    assert train_without_test(corpus, tmp_path, recipe=recipe, sample_rate=sample_rate, **size) == 0
    history = read_progress(tmp_path)["history"]
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert load_denoiser(tmp_path / "model").sample_rate == sample_rate


@pytest.mark.parametrize("recipe", ["dae_logmel", "dae_power"])
def test_regression_is_one_override(corpus, tmp_path, recipe):
    assert train_without_test(corpus, tmp_path, recipe=recipe, prediction="regression") == 0
    history = read_progress(tmp_path)["history"]
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert load_denoiser(tmp_path / "model").model.prediction == "regression"


@each_recipe
def test_result_does_not_depend_on_the_block_count_and_silence_stays_silent(recipe):
    denoiser = create_brain(load_recipe(recipe, ["--device=cpu"])).denoiser.eval()
    waveform, state = 0.1 * torch.randn(2, 9 * denoiser.block_samples), denoiser.create_state(2)
    expected, outputs = denoiser.process_blocks(waveform, *state)[0], []
    for chunk in waveform.split([count * denoiser.block_samples for count in (1, 3, 5)], 1):
        output, *state = denoiser.process_blocks(chunk, *state)
        outputs.append(output)
    torch.testing.assert_close(torch.cat(outputs, 1), expected, atol=1e-5, rtol=0)
    assert not denoiser(torch.zeros(1, 3000)).any()


def test_documented_extension_trains_and_enhances(corpus, tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(python|yaml)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[:2])
    (tmp_path / "my_method.py").write_text(blocks["python"])
    (tmp_path / "my_recipe.yaml").write_text(blocks["yaml"])
    monkeypatch.setattr(sys, "path", [*sys.path])
    directory = tmp_path / "run"
    assert train_without_test(corpus, directory, recipe=str(tmp_path / "my_recipe.yaml"), hidden_sizes=None) == 0
    history = read_progress(directory)["history"]
    assert history[-1]["train_loss"] < history[0]["train_loss"]

    noisy = np.random.default_rng(0).normal(0, 0.1, 5000).astype(np.float32)
    enhanced = Enhancer.from_pretrained(directory / "model", trust_model_code=True).enhance_waveform(noisy, 16000)
    assert 0 < np.std(enhanced) < np.std(noisy)
    soundfile.write(tmp_path / "noisy.wav", noisy, 16000)
    command = ["enhance", str(tmp_path / "noisy.wav"), "-o", str(tmp_path / "out.wav"), f"--model={directory}/model"]
    assert main(command) != 0
    assert main([*command, "--trust-model-code"]) == 0


@pytest.mark.parametrize("overrides", re.findall(r"^\| `(--.*?)`", (ROOT / "docs/extending.md").read_text(), re.M))
def test_documented_overrides_change_the_recipe(overrides):
    default, changed = (load_recipe("dae_logmel", tokens) for tokens in ([], overrides.split()))
    assert any(changed.settings[key] != default.settings[key] for key in ("extractor", "model", "loss", "pretraining"))
    assert create_brain(changed).denoiser.cpu()(torch.randn(1, 3000)).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_features_stay_finite_under_autocast(dtype):
    denoiser = create_brain(load_recipe("dae_logmel", ["--device=cpu"])).denoiser
    waveform = torch.cat([torch.zeros(1, 4000), 0.1 * torch.randn(1, 4000)], 1)
    with torch.autocast("cpu", dtype):
        enhanced = denoiser(waveform, torch.ones(1))
    torch.testing.assert_close(enhanced, denoiser(waveform), atol=2e-3, rtol=0)


def test_denoiser_needs_no_float64():
    dtypes = set()

    class DtypeRecorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            dtypes.add(getattr(result, "dtype", None))
            return result

    denoiser = create_brain(load_recipe("dae_logmel", ["--device=cpu"])).denoiser
    with DtypeRecorder():
        enhanced = denoiser(torch.randn(2, 3001), torch.tensor([1, 1000 / 3001]))
    assert torch.float32 in dtypes
    assert torch.float64 not in dtypes
    assert enhanced[1].nonzero().max() == 999
