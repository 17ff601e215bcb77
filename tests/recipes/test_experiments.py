import argparse
import json
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import soundfile

from dse_sb.audio import find_audio_files
from dse_sb.cli import main
from dse_sb.corpora import demo
from dse_sb.errors import TrainingError
from dse_sb.training.construction import create_brain
from dse_sb.training.recipe import load_recipe
from recipes import runner
from recipes.augmentation import run as augmentation
from recipes.extractors import run as extractors
from recipes.fine_tuning import run as fine_tuning
from recipes.lu2013 import classical
from recipes.lu2013 import run as lu2013
from recipes.voicebank import run as voicebank
from tests.data.generated_corpus import compute_snr_db, create_noise


def read_table(path):
    header, _, *rows = (line.strip("| ").split(" | ") for line in path.read_text().splitlines() if "|" in line)
    return {cells[0]: dict(zip(header, cells, strict=False)) for cells in rows}


@pytest.mark.parametrize("run", extractors.RUNS + lu2013.RUNS + augmentation.RUNS[:2], ids=lambda run: run.name)
def test_overrides_of_each_run_take_effect(run):
    hparams = vars(create_brain(load_recipe(run.recipe, runner.format_overrides(run.overrides))).hparams)
    assert {key: hparams[key] for key in run.overrides} == run.overrides


def test_voicebank_script_trains_on_official_layout(tmp_path, monkeypatch):
    root, speech_paths = tmp_path / "voicebank", iter(find_audio_files(demo.SPEECH_DIRECTORY))
    for subset, names in (
        ("trainset_28spk", ["p226_001", "p228_001", "p230_001"]),
        ("testset", ["p232_001", "p257_001"]),
    ):
        for name in names:
            clean = np.repeat(soundfile.read(next(speech_paths))[0], 3) / 2
            for side, waveform in (("clean", clean), ("noisy", clean + create_noise(len(clean), 0, 0.01, 1))):
                (root / f"{side}_{subset}_wav").mkdir(parents=True, exist_ok=True)
                soundfile.write(root / f"{side}_{subset}_wav" / f"{name}.wav", waveform, 48000)
        (root / f"log_{subset}.txt").write_text("".join(f"{name} bus 2.5\n" for name in names))
    options = f"-o {tmp_path / 'out'} --epoch-scale 0.01 --only dae_logmel"
    monkeypatch.setattr(sys, "argv", ["run", "--data-directory", str(root), *options.split()])
    voicebank.main()
    summary = json.loads((tmp_path / "out/dae_logmel/test/summary.json").read_text())
    assert (summary["file_count"], list(summary["by_snr_db"])) == (2, ["2.5"])
    row = read_table(tmp_path / "out/results.md")["dae_logmel"]
    assert (row["Epochs"], row["STOI"]) == ("1", f"{summary['enhanced']['stoi']:.3f}")


def test_fine_tuning_table_has_the_scores_of_an_evaluation(tmp_path):
    clean = soundfile.read(find_audio_files(demo.SPEECH_DIRECTORY)[0])[0]
    noise = create_noise(len(clean), 0, 1, 1)
    noise *= np.linalg.norm(clean) / np.linalg.norm(noise)
    for name, snr_db in {"clean": np.inf, "noisy": 10, "source": 20, "enhanced": 30}.items():
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "a.wav", clean + noise * 10 ** (-snr_db / 20), 16000, "FLOAT")
    options = [f"--{name}={tmp_path / name}" for name in ("clean", "noisy", "enhanced")]
    options += [f"--enhanced={tmp_path / 'source'}", "--metrics", "si_sdr"]
    for directory in fine_tuning.TEST_DIRECTORIES.values():
        assert main(["evaluate", *options, "-o", str(tmp_path / "default" / directory)]) == 0
    rows = [line.strip("| ").split(" | ") for line in fine_tuning.format_table(tmp_path).splitlines()[2:]]
    assert [(row[1], round(float(row[-1]))) for row in rows] == 2 * [("noisy", 10), ("source", 20), ("default", 30)]


def test_failed_run_is_named(tmp_path):
    arguments = argparse.Namespace(output=tmp_path, epoch_scale=1, only=None, job_count=1)
    with pytest.raises(TrainingError, match=r"(?s)run broken failed.*--typo"):
        list(runner.train_runs([runner.Run("broken", "dae_logmel", 1, {"typo": 1})], arguments, []))


def test_table_pairs_files_by_name(tmp_path):
    for name, scores in (("a", {"x": 1.0, "y": 3.0}), ("b", {"y": 3.5, "x": 1.5})):
        directory = tmp_path / name / "test"
        directory.mkdir(parents=True)
        file_scores = pd.DataFrame({"enhanced_pesq": scores, "noisy_pesq": dict.fromkeys(scores, 1.0)})
        file_scores.to_csv(directory / "scores.csv", index_label="file")
        summary = {"file_count": 2, "noisy": {"pesq": 1.0}, "enhanced": {"pesq": np.mean(list(scores.values()))}}
        (directory / "summary.json").write_text(json.dumps(summary))
    rows = [runner.Row(name, tmp_path / name / "test", "a" if name == "b" else None) for name in ("a", "b", "missing")]
    runner.write_table(tmp_path / "results.md", rows, ["pesq"])
    table = read_table(tmp_path / "results.md")
    assert list(table) == ["noisy", "a", "b"]
    assert table["a"]["PESQ difference"] == "+1.000 [+0.000, +2.000]"
    assert table["b"]["PESQ difference"] == "+0.500 [+0.500, +0.500]"


def test_log_mmse_gain_matches_its_integral():
    integral = scipy.integrate.quad(lambda value: np.exp(-value) / value, 0.5 * 3, np.inf)[0]
    assert classical.compute_log_mmse_gain(np.array(1.0), np.array(3.0)) == pytest.approx(0.5 * np.exp(integral / 2))


@pytest.mark.parametrize("compute_gain", lu2013.GAIN_RULES.values())
def test_classical_enhancer_removes_stationary_noise(compute_gain):
    clean = np.pad(soundfile.read(find_audio_files(demo.SPEECH_DIRECTORY)[0], dtype="float32")[0], (4000, 0))
    noisy = clean + create_noise(len(clean), 0, clean.std(), 1)
    assert compute_snr_db(classical.enhance_waveform(noisy, 16000, compute_gain), clean) > 6
    np.testing.assert_allclose(classical.enhance_waveform(noisy, 16000, lambda snr, _: snr / snr), noisy, atol=1e-6)
