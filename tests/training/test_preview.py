import re
from pathlib import Path

import numpy as np
import soundfile

from dse_sb import cli
from dse_sb.corpora import demo
from dse_sb.training.recipe import load_recipe

ROOT = Path(__file__).parents[2]


def read_noise(directory, index):
    noisy, clean = (soundfile.read(directory / f"{index:02d}_{side}.wav")[0] for side in ("noisy", "clean"))
    return noisy - clean, clean


def test_augmented_recipe_differs_from_plain_one_in_augmentations_alone():
    plain, augmented = (load_recipe(name).settings for name in ("dae_logmel", "dae_logmel_augmented"))
    assert [key for key in plain | augmented if plain.get(key) != augmented.get(key)] == ["augmentations"]


def test_preview_writes_pairs_and_never_overwrites(tmp_path, capsys):
    command = ["preview", "dae_logmel_augmented", "-o", str(tmp_path), "--batch_size", "12", "--snrs_db", "7"]
    assert cli.main(command) == 0
    assert len(list(tmp_path.iterdir())) == 24
    pairs = [read_noise(tmp_path, index) for index in range(1, 13)]
    assert round(np.median([20 * np.log10(clean.std() / noise.std()) for noise, clean in pairs]), 1) == 7
    assert cli.main(command) == 1
    assert "not empty" in capsys.readouterr().err


def test_documented_augmentations_run_on_prepared_manifests(tmp_path):
    manifests, responses = tmp_path / "manifests", tmp_path / "responses"
    responses.mkdir()
    soundfile.write(responses / "room.wav", 0.9 * (-0.99) ** np.arange(4000), 16000)
    assert cli.main(["prepare", "noise", str(demo.NOISE_DIRECTORY), "-o", str(manifests)]) == 0
    assert cli.main(["prepare", "rir", str(responses), "-o", str(manifests)]) == 0
    blocks = re.findall(r"```yaml\naugmentations:\n(.*?)```", (ROOT / "docs/augmentation.md").read_text(), re.DOTALL)
    entries = re.sub(r"probability: [\d.]+", "probability: 1", "".join(blocks)).replace("MANIFESTS", str(manifests))
    recipe = (ROOT / "hparams/dae_logmel.yaml").read_text().replace("augmentations: []", f"augmentations:\n{entries}")
    (tmp_path / "recipe.yaml").write_text(recipe)
    assert cli.main(["preview", "-o", str(tmp_path / "pairs"), str(tmp_path / "recipe.yaml"), "--snrs_db", "60"]) == 0
    noise, clean = read_noise(tmp_path / "pairs", 1)
    assert 9.9 < 20 * np.log10(clean.std() / noise.std()) < 20.1
