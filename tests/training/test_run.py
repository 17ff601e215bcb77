import errno
import hashlib
import json
import multiprocessing
import os
import re
import shutil
import sys
from unittest.mock import Mock

import pandas as pd
import pytest
import soundfile
import speechbrain as sb
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dse_sb.cli import main
from dse_sb.training.brain import DenoisingBrain
from tests.training.helpers import (
    assert_equal_runs,
    assert_equal_tensors,
    create_arguments,
    read_model_weights,
    read_progress,
    read_state,
    train_without_test,
)


@pytest.fixture
def copied_run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_demo_run_improves_the_test_split_and_says_that_it_is_the_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(create_arguments({}, None, hidden_sizes="[64]", number_of_epochs=2, batch_size=4)) == 0
    output = capsys.readouterr()
    assert "DEMO corpus" in output.err
    assert "--data_directory" in output.err
    assert all(name in output.out for name in ("PESQ", "STOI", "SI-SDR"))
    (directory,) = (tmp_path / "results" / "dae_logmel").iterdir()
    summary = json.loads((directory / "test" / "summary.json").read_text())
    assert summary["enhanced"]["si_sdr"] > summary["noisy"]["si_sdr"] + 1


def test_run_records_its_settings_and_curves(finished_run):
    record = json.loads((finished_run / "run.json").read_text())
    assert record["settings"]["model"]["arguments"]["hidden_sizes"] == [16]
    assert record["seed"] == record["settings"]["seed"]
    assert record["versions"]["torch"] == torch.__version__.partition("+")[0]
    checksums = {hashlib.sha256(path.read_bytes()).hexdigest() for path in finished_run.glob("manifests/*.csv")}
    assert len(record["manifest_checksums"]) == 6
    assert set(record["manifest_checksums"].values()) <= checksums
    history = pd.read_csv(finished_run / "history.csv")
    assert history["epoch"].tolist() == [1, 2, 3]
    assert history["train_loss"].iloc[-1] < history["train_loss"].iloc[0]
    assert read_progress(finished_run)["best_epoch"] == history["epoch"][history["valid_si_sdr"].idxmax()]
    assert "epoch 3: " in (finished_run / "log.txt").read_text()


def test_recorded_yaml_reproduces_the_run(finished_run, tmp_path):
    arguments = {"recipe": str(finished_run / "hyperparams.yaml"), "hidden_sizes": None, "batch_size": None}
    assert train_without_test({}, tmp_path, **arguments) == 0
    assert_equal_runs(tmp_path, finished_run)


def test_another_seed_gives_other_weights(corpus, finished_run, tmp_path):
    assert train_without_test(corpus, tmp_path, seed=1) == 0
    with pytest.raises(AssertionError):
        assert_equal_tensors(read_model_weights(tmp_path), read_model_weights(finished_run))


def test_finished_run_trains_no_further_and_restores_its_model(corpus, finished_run, copied_run):
    shutil.rmtree(copied_run / "model")
    assert train_without_test(corpus, copied_run) == 0
    assert_equal_runs(copied_run, finished_run)


def test_raised_epoch_limit_continues(corpus, finished_run, copied_run):
    assert train_without_test(corpus, copied_run, number_of_epochs=4) == 0
    history = read_progress(copied_run)["history"]
    assert history[:3] == read_progress(finished_run)["history"]
    assert history[3]["step"] == 4 * history[0]["step"]


def test_time_limit_validates_the_partial_epoch_and_can_be_raised(corpus, tmp_path):
    assert train_without_test(corpus, tmp_path, number_of_epochs=10**6, time_limit_minutes=0.01) == 0
    first = read_progress(tmp_path)
    assert first["elapsed_seconds"] >= 0.6
    assert first["history"][-1]["step"] == first["step"]
    assert train_without_test(corpus, tmp_path, number_of_epochs=10**6, time_limit_minutes=0.01) == 0
    assert read_progress(tmp_path) == first
    assert train_without_test(corpus, tmp_path, number_of_epochs=10**6, time_limit_minutes=0.001) == 1
    assert train_without_test(corpus, tmp_path, number_of_epochs=first["epoch"] + 1, time_limit_minutes=60) == 0
    last = read_progress(tmp_path)
    assert last["step"] > first["step"]
    assert [row["epoch"] for row in last["history"] if row["epoch"]] == list(range(1, first["epoch"] + 2))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"batch_size": 3}, "batch_size: 2 -> 3"), ({"number_of_epochs": 2}, "number_of_epochs is 2, but")],
)
def test_changed_setting_is_refused_and_changes_nothing(corpus, finished_run, copied_run, capsys, overrides, message):
    assert train_without_test(corpus, copied_run, **overrides) == 1
    assert message in capsys.readouterr().err
    assert_equal_runs(copied_run, finished_run)
    assert (copied_run / "run.json").read_bytes() == (finished_run / "run.json").read_bytes()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data_directory": "LibriSpeeech"}, "LibriSpeeech is not a directory"),
        ({"n_mels": -1}, "n_mels"),
        ({"model": "{widht: 3}"}, "widht"),
        ({"loss": "!new:torch.nn.Absent"}, "torch.nn.Absent"),
        ({"opt_class": "{momentum: 3}"}, "momentum"),
        ({"extractor": "{sampling_rate: 22050}"}, "sample_rate is 16000"),
        ({"device": "cuda:99"}, "cuda:99 does not exist"),
        ({"init_from": "absent"}, "absent is not a model directory"),
    ],
)
def test_invalid_setting_is_refused_before_anything_is_written(corpus, tmp_path, capsys, overrides, message):
    assert train_without_test(corpus, tmp_path / "run", **overrides) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_foreign_model_directory_is_not_overwritten(corpus, tmp_path, capsys):
    (tmp_path / "model").mkdir()
    assert train_without_test(corpus, tmp_path) == 1
    assert "contains model/ but no run.json" in capsys.readouterr().err


def test_locked_directory_is_refused(corpus, copied_run, capsys):
    with FileLock(copied_run / ".lock"):
        assert train_without_test(corpus, copied_run) == 1
    assert "in use by another run" in capsys.readouterr().err


def test_corrupt_newest_checkpoint_gives_the_same_result(corpus, finished_run, copied_run, capsys):
    (copied_run / "checkpoints" / "latest.ckpt").write_bytes(b"PK")
    assert train_without_test(corpus, copied_run) == 0
    assert "latest.ckpt is corrupt" in capsys.readouterr().err
    assert_equal_runs(copied_run, finished_run)


def test_non_finite_batches_are_skipped_and_counted(corpus, tmp_path, capsys):
    loss = "!new:tests.training.helpers.UnstableLoss {nan_probability: %s}"
    assert train_without_test(corpus, tmp_path / "some", loss=loss % 0.5) == 0
    state = read_state(tmp_path / "some")
    skipped_count, step_count = state["progress"]["skipped_batch_count"], state["progress"]["step"]
    assert 0 < skipped_count < step_count
    assert state["optimizer"]["state"][0]["step"] == step_count - skipped_count
    assert f"{skipped_count} non-finite batches skipped" in capsys.readouterr().err
    assert train_without_test(corpus, tmp_path / "all", loss=loss % 1) == 1
    assert "non-finite" in capsys.readouterr().err


def test_non_finite_batch_does_not_reach_running_statistics(corpus, tmp_path):
    model = "!new:tests.training.helpers.UnstableBatchNormModel {feature_size: !ref <n_mels> * <chunks_per_feature>}"
    assert train_without_test(corpus, tmp_path, model=model, number_of_epochs=1) == 0
    progress, weights = read_progress(tmp_path), read_model_weights(tmp_path)
    assert 0 < weights["model.normalization.num_batches_tracked"] == progress["loss_count"] < progress["step"]


def test_full_disk_stops_with_a_message_and_the_run_continues(corpus, finished_run, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patcher:
        patcher.setattr(os, "fsync", Mock(side_effect=[None] * 4 + [OSError(errno.ENOSPC, "No space left")]))
        assert train_without_test(corpus, tmp_path) == 1
    assert re.search("No space left.*Its checkpoints are intact", capsys.readouterr().err)
    assert train_without_test(corpus, tmp_path) == 0
    assert "Continuing from epoch" in capsys.readouterr().err
    assert_equal_runs(tmp_path, finished_run)


def test_spawned_workers_without_symlinks_give_the_same_run(corpus, finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "symlink", Mock(side_effect=PermissionError))
    start_method = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        assert main(create_arguments(corpus, tmp_path, worker_count=1)) == 0
    finally:
        multiprocessing.set_start_method(start_method, force=True)
    assert_equal_runs(tmp_path, finished_run)
    assert (tmp_path / "test" / "report.html").exists()


def test_slow_metric_is_computed_at_the_interval_and_at_the_end(corpus, finished_run, tmp_path):
    interval = 2 * read_progress(finished_run)["history"][0]["step"]
    overrides = {"valid_metric": "stoi", "valid_interval_steps": interval, "number_of_epochs": 4}
    assert train_without_test(corpus, tmp_path, **overrides) == 0
    history = pd.read_csv(tmp_path / "history.csv", index_col="epoch")
    assert history["valid_stoi"].dropna().index.tolist() == [1, 3, 4]
    assert history[["valid_loss", "valid_si_sdr"]].notna().all(axis=None)
    assert read_progress(tmp_path)["best_epoch"] == history["valid_stoi"].idxmax()


def test_si_sdr_selects_where_pesq_is_not_installed(corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pesq", None)
    assert train_without_test(corpus, tmp_path, valid_metric="pesq", number_of_epochs=1) == 0
    assert json.loads((tmp_path / "run.json").read_text())["valid_metric"] == "si_sdr"


def test_tensorboard_holds_the_curves(corpus, tmp_path):
    assert train_without_test(corpus, tmp_path, tensorboard=True) == 0
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("valid/si_sdr")
    expected = {row["epoch"]: row["valid_si_sdr"] for row in read_progress(tmp_path)["history"]}
    assert {event.step: event.value for event in events} == pytest.approx(expected)


def test_paired_corpus_trains_without_mixing(corpus, tmp_path, capsys):
    (tmp_path / "noisy").mkdir()
    for path in corpus["data_directory"].iterdir():
        clean, sample_rate = soundfile.read(path)
        noise = 0.02 * torch.randn(len(clean), generator=torch.Generator().manual_seed(0)).numpy()
        soundfile.write(tmp_path / "noisy" / path.name, clean + noise, sample_rate)
    directories = [f"--clean={corpus['data_directory']}", f"--noisy={tmp_path / 'noisy'}"]
    assert main(["prepare", "pairs", *directories, "-o", str(tmp_path / "manifests")]) == 0
    pairs = {"manifest_directory": tmp_path / "manifests"}
    assert train_without_test(pairs, tmp_path / "run") == 0
    history = read_progress(tmp_path / "run")["history"]
    assert history[-1]["valid_loss"] < history[0]["valid_loss"]
    assert train_without_test(pairs, tmp_path / "other", snrs_db=3) == 1
    assert "--snrs_db has no effect" in capsys.readouterr().err


def test_changed_corpus_continues_unless_trained_rows_are_held_out(corpus, tmp_path, capsys):
    manifests = tmp_path / "manifests"
    assert main(["prepare", "speech", str(corpus["data_directory"]), "-o", str(manifests)]) == 0
    assert main(["prepare", "noise", str(corpus["noise_directory"]), "-o", str(manifests)]) == 0
    settings = corpus | {"manifest_directory": manifests}
    assert train_without_test(settings, tmp_path / "run", number_of_epochs=1) == 0
    rows = pd.read_csv(manifests / "train.csv")
    rows[1:].to_csv(manifests / "train.csv", index=False)
    assert train_without_test(settings, tmp_path / "run", number_of_epochs=2) == 0
    assert "training data has changed" in capsys.readouterr().err
    rows[:1].to_csv(manifests / "test.csv", index=False)
    assert train_without_test(settings, tmp_path / "run", number_of_epochs=3) == 1
    assert "has trained on 1 rows" in capsys.readouterr().err


def test_debug_runs_a_few_batches_and_leaves_nothing(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*create_arguments(corpus, tmp_path / "run", number_of_epochs=100), "--debug", "--noprogressbar"]) == 0
    output = capsys.readouterr()
    assert re.findall(r"epoch (\d+): step (\d+)", output.err) == [("1", "2"), ("2", "4")]
    assert "SI-SDR" in output.out
    assert not list(tmp_path.iterdir())


def test_test_only_scores_the_run_without_training(corpus, finished_run, copied_run, tmp_path, capsys):
    assert main(create_arguments(corpus, copied_run, test_only=True, number_of_epochs=100)) == 0
    assert_equal_runs(copied_run, finished_run)
    assert json.loads((copied_run / "test/summary.json").read_text())["file_count"] == 2
    assert main(create_arguments(corpus, tmp_path / "absent", test_only=True)) == 1
    assert "has no trained model" in capsys.readouterr().err
    assert not (tmp_path / "absent").exists()


def test_time_limit_that_passes_during_validation_is_saved(corpus, tmp_path, monkeypatch):
    def expire_limit(brain, stage, stage_loss, epoch):
        brain.clock.start_time -= 3600 * (stage == sb.Stage.VALID)

    monkeypatch.setattr(DenoisingBrain, "on_stage_end", expire_limit)
    assert train_without_test(corpus, tmp_path, time_limit_minutes=60) == 0
    assert (read_progress(tmp_path)["epoch"], read_progress(tmp_path)["elapsed_seconds"] > 3600) == (1, True)
