import csv
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pesq
import pystoi
import pytest
import soxr

import dse_sb
from dse_sb.cli import main
from dse_sb.data.mixtures import Mixture
from dse_sb.errors import DseError
from dse_sb.evaluation import evaluate_mixtures, waveforms
from dse_sb.evaluation.metrics import METRICS, compute_si_sdr
from dse_sb.evaluation.pool import score_recordings
from dse_sb.evaluation.recordings import Audio, RecordingVersions
from dse_sb.inference.model_settings import read_model_settings
from tests.evaluation.helpers import SAMPLE_RATE, add_noise, read_speech, write_file, write_versions

COMMAND = ["evaluate", "-o", "output"]
BASE_ARGUMENTS = [*COMMAND, "--clean", "clean", "--noisy", "noisy", "--metrics", "quick"]
ARGUMENTS = [*BASE_ARGUMENTS, "--enhanced", "enhanced"]


@pytest.fixture(autouse=True)
def versions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [write_versions(tmp_path, name, read_speech(index)) for index, name in enumerate(["a.wav", "sub/b.wav"])]


def read_summary():
    return json.loads(Path("output/summary.json").read_text())


def read_rows():
    with Path("output/scores.csv").open(newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def collect_reasons(key):
    return {entry["file"]: entry["reason"] for entry in read_summary()[key]}


def test_scores_equal_the_libraries(versions, capsys):
    assert main(ARGUMENTS) == 0
    summary, rows, output = read_summary(), read_rows(), capsys.readouterr().out
    assert (summary["file_count"], summary["delays"], summary["adjusted"]) == (2, [], [])
    for system, snr_db in [("noisy", 5), ("enhanced", 15)]:
        pairs = [(version["clean"], version[system]) for version in versions]
        expected = {
            "pesq": [pesq.pesq(SAMPLE_RATE, *pair, "wb") for pair in pairs],
            "stoi": [pystoi.stoi(*pair, SAMPLE_RATE) for pair in pairs],
            "estoi": [pystoi.stoi(*pair, SAMPLE_RATE, extended=True) for pair in pairs],
        }
        for metric, values in expected.items():
            assert [float(row[f"{system}_{metric}"]) for row in rows.values()] == pytest.approx(values)
            assert summary[system][metric] == pytest.approx(np.mean(values))
            assert f"{np.mean(values):.3f} [" in output
        assert summary[system]["si_sdr"] == pytest.approx(snr_db, abs=0.1)


@pytest.mark.parametrize(("options", "max_si_sdr"), [([], 15), (["--keep-delays"], -5)])
def test_several_systems_are_compared_and_a_delay_is_removed_and_reported(versions, capsys, options, max_si_sdr):
    for name, version in zip(["a.wav", "sub/b.flac"], versions, strict=True):
        write_file(Path("first/audio", name), 0.5 * add_noise(version["clean"], 25))
        write_file(Path("second/audio", name), 0.5 * np.pad(version["enhanced"], (320, 0))[:-320])
    assert main([*BASE_ARGUMENTS, "--enhanced", "first/audio", "--enhanced", "second/audio", *options]) == 0
    summary = read_summary()
    differences = {(entry["system"], entry["baseline"]): entry["si_sdr"] for entry in summary["differences"]}
    assert differences["first/audio", "noisy"]["interval"] == pytest.approx([20, 20], abs=0.1)
    assert max_si_sdr - (60 if options else 1) < summary["systems"]["second/audio"]["si_sdr"]["mean"] < max_si_sdr + 0.1
    assert [(entry["system"], entry["delay_ms"]) for entry in summary["delays"]] == [("second/audio", 20)] * 2
    assert re.search("second/audio is delayed .* 2 of 2 files, by a median of 20 ms", capsys.readouterr().out)


def test_unscorable_files_are_listed_and_left_out_on_both_sides(tmp_path):
    write_versions(tmp_path, "short.wav", read_speech()[8000:10000])
    write_file(Path("enhanced/a.wav"), 0 * read_speech())
    assert main(ARGUMENTS) == 0
    summary, rows = read_summary(), read_rows()
    assert summary["noisy"]["pesq"] == float(rows["sub/b.wav"]["noisy_pesq"])
    assert [summary["scored_file_counts"][metric] for metric in ("pesq", "stoi", "si_sdr")] == [1, 1, 2]
    assert rows["a.wav"]["enhanced_stoi"] == rows["short.wav"]["noisy_stoi"] == ""
    assert collect_reasons("unscored").keys() == {"a.wav", "short.wav"}
    assert collect_reasons("unscored")["a.wav"] == "the signal is silent"


def test_mismatches_are_reported_by_name_and_the_rest_is_scored(tmp_path, capsys):
    speech = read_speech()
    enhanced = add_noise(speech, 15)
    replacements = {
        "cut.wav": (enhanced[:-100], SAMPLE_RATE),
        "rate.wav": (soxr.resample(enhanced, SAMPLE_RATE, 48000), 48000),
        "half.wav": (enhanced[:20000], SAMPLE_RATE),
        "stereo.wav": (np.column_stack([enhanced, enhanced]), SAMPLE_RATE),
        "nan.wav": (enhanced * np.nan, SAMPLE_RATE),
        "empty.wav": (enhanced[:0], SAMPLE_RATE),
        "text.wav": (enhanced, SAMPLE_RATE),
    }
    for name, replacement in replacements.items():
        write_versions(tmp_path, name, speech)
        write_file(Path("enhanced", name), *replacement)
    Path("enhanced/text.wav").write_text("not audio")
    write_file(Path("noisy/extra.wav"), speech)
    assert main(ARGUMENTS) == 1
    reasons, output = collect_reasons("skipped") | collect_reasons("adjusted"), capsys.readouterr().out
    assert reasons.keys() == {*replacements, "extra.wav"}
    assert all(f"  {name}: " in output for name in reasons)
    for name, expected in [("cut", "39900 samples"), ("rate", "48000 Hz"), ("half", "lengths"), ("stereo", "channel")]:
        assert expected in reasons[f"{name}.wav"]
    rows = read_rows()
    assert rows.keys() == {"a.wav", "sub/b.wav", "cut.wav", "rate.wav"}
    assert [float(row["enhanced_si_sdr"]) for row in rows.values()] == pytest.approx([15] * 4, abs=0.5)


def test_files_pair_by_extension_where_it_matters_and_by_dns_file_id(tmp_path):
    write_versions(tmp_path, "a.flac", 0.3 * read_speech(3), snr_db=10)
    write_versions(tmp_path, "book_snr0_fileid_7.wav", read_speech(4), snr_db=0)
    Path("clean/book_snr0_fileid_7.wav").rename("clean/clean_fileid_7.wav")
    assert main(ARGUMENTS) == 0
    expected = {"a.flac": 10, "a.wav": 5, "book_snr0_fileid_7.wav": 0, "sub/b.wav": 5}
    assert {name: float(row["noisy_si_sdr"]) for name, row in read_rows().items()} == pytest.approx(expected, abs=0.2)


def test_a_manifest_supplies_pairs_segments_and_conditions(versions):
    Path("test.csv").write_text(
        "ID;wav;noisy_wav;start;stop;snr_db\n"
        "whole;$data_root/clean/a.wav;$data_root/noisy/a.wav;;;5\n"
        "part;$data_root/clean/sub/b.wav;$data_root/noisy/sub/b.wav;8000;24000;\n"
        "lost;$data_root/clean/c.wav;$data_root/noisy/c.wav;;;\n"
    )
    assert main([*COMMAND, "--manifest", "test.csv", "--enhanced", "enhanced", "--metrics", "si_sdr"]) == 1
    expected = {
        "whole": compute_si_sdr(versions[0]["clean"], versions[0]["enhanced"]),
        "part": compute_si_sdr(versions[1]["clean"][8000:24000], versions[1]["enhanced"][8000:24000]),
    }
    assert {name: float(row["enhanced_si_sdr"]) for name, row in read_rows().items()} == pytest.approx(expected)
    assert (list(collect_reasons("skipped")), list(read_summary()["by_snr_db"])) == (["lost"], ["5"])


def test_long_files_get_the_same_scores_through_scratch_files(tmp_path, monkeypatch):
    clean = soxr.resample(np.column_stack([np.tile(read_speech(index), 3) for index in (2, 3)]), SAMPLE_RATE, 44100)
    enhanced = write_versions(tmp_path, "long.wav", add_noise(clean, 30, seed=3), 44100)["enhanced"]
    write_file(Path("enhanced/long.wav"), enhanced[100:], 44100)
    assert main(ARGUMENTS) == 0
    expected = read_summary()
    assert [entry["delay_ms"] for entry in expected["delays"]] == pytest.approx([-100 / 44.1])
    monkeypatch.setattr(waveforms, "MAX_RESIDENT_SAMPLES", 1000)
    Path(f"output/{waveforms.SCRATCH_PREFIX}killed").mkdir()
    assert main(ARGUMENTS) == 0
    assert read_summary()["enhanced"] == pytest.approx(expected["enhanced"], abs=1e-5)
    assert sorted(path.name for path in Path("output").iterdir()) == ["report.html", "scores.csv", "summary.json"]


def test_memory_does_not_grow_with_the_length_of_a_file(monkeypatch):
    monkeypatch.setattr(waveforms, "MAX_RESIDENT_SAMPLES", 1000)
    block, peaks = add_noise(np.tile(read_speech(), 4), 10)[:, None], []
    metrics = [METRICS[name] for name in ("si_sdr", "stoi", "noise_reduction", "noise_floor_change")]
    for block_count in (8, 24):

        def load_recording(_, store, block_count=block_count):
            audio = Audio(store.collect_channels([block] * block_count, 1), 48000)
            return RecordingVersions("a", {"clean": audio, "noisy": audio})

        tracemalloc.start()
        (result,) = score_recordings(load_recording, 1, metrics, process_count=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert result.scores["noisy"]["stoi"] == pytest.approx(1)
    assert peaks[1] - peaks[0] < 16 * block.nbytes / 4


def test_models_and_directories_are_scored_by_name_with_their_costs():
    shutil.copytree(read_model_settings("live").directory, "copy")
    assert main([*ARGUMENTS, "--model", "live", "--model", "copy"]) == 0
    summary = read_summary()
    assert list(summary["systems"]) == ["noisy", "enhanced", "live", "copy"]
    assert summary["systems"]["live"] == summary["systems"]["copy"] != summary["systems"]["enhanced"]
    assert list(summary["models"]) == ["live", "copy"]
    assert (
        summary["models"]["live"]["latency_ms"]
        == 1000 * dse_sb.Enhancer.from_pretrained().create_stream(16000).latency_seconds
    )


def test_a_repeated_option_is_refused(capsys):
    with pytest.raises(SystemExit):
        main([*ARGUMENTS, "--noisy", "enhanced"])
    assert "--noisy: given more than once" in capsys.readouterr().err


def test_an_own_function_is_a_metric(versions, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("own_metrics.py").write_text(
        "def max_error(clean, estimate, sample_rate):\n    return abs(clean - estimate).max()\n"
        "max_error.is_higher_better = False\n"
    )
    assert (
        main(
            [
                *COMMAND,
                "--clean",
                "clean",
                "--noisy",
                "noisy",
                "--enhanced",
                "enhanced",
                "--metrics",
                "own_metrics.max_error,STOI",
            ]
        )
        == 0
    )
    assert float(read_rows()["a.wav"]["noisy_max_error"]) == abs(versions[0]["clean"] - versions[0]["noisy"]).max()
    assert {name: entry["is_higher_better"] for name, entry in read_summary()["metrics"].items()} == {
        "max_error": False,
        "stoi": True,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--enhanced", "missing"], "missing is not a directory"),
        (["--enhanced", "empty"], "empty contains no audio files"),
        (["--enhanced", "enhanced/sub"], "no file can be evaluated"),
        (["--enhanced", "enhanced", "--enhanced", "enhanced"], "given twice"),
        (["--model", "./missing"], "missing is not a model directory"),
        (["--enhanced", "enhanced", "--dereverb"], "--dereverb applies to models"),
        (["--data-root", "clean"], "applies only to --manifest"),
        (["--transcripts", "other.txt"], "need wer in --metrics"),
        (["--metrics", "wer", "--transcripts", "other.txt"], "other.txt has no transcript of any"),
        (["--conditions", "output/scores.csv"], "would replace the input"),
        (["--enhanced", "enhanced", "--conditions", "invalid.txt"], "invalid.txt, line 2"),
        (["--enhanced", "enhanced", "--conditions", "other.txt"], "other.txt names none of the files"),
        (["--enhanced", "enhanced", "--conditions", "misspelled.txt"], "misspelled.txt, line 2"),
    ],
)
def test_invalid_arguments_are_refused_before_any_output(arguments, message, capsys):
    Path("empty").mkdir()
    Path("invalid.txt").write_text("a bus 5\nb bus nan\n")
    Path("misspelled.txt").write_text("a bus 5\nsub/bb bus 5\n")
    Path("other.txt").write_text("c bus 5\n")
    assert main([*BASE_ARGUMENTS, *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("output").exists()


def test_the_voicebank_log_supplies_conditions():
    Path("noisy").rename("noisy_testset_wav")
    Path("log_testset.txt").write_text("a bus 1.750000e+01\r\nsub/b cafe 2.500000e+00\r\n")
    assert main(["noisy_testset_wav" if argument == "noisy" else argument for argument in ARGUMENTS]) == 0
    assert list(read_summary()["by_snr_db"]) == ["2.5", "17.5"]
    assert [row["noise_type"] for row in read_rows().values()] == ["bus", "cafe"]


def test_the_shipped_model_is_the_default_at_any_rate_and_channel_count(tmp_path):
    stereo = np.column_stack([read_speech(2), read_speech(3)])
    expected, enhancer = {}, dse_sb.Enhancer.from_pretrained()
    for sample_rate in (8000, 48000):
        clean = soxr.resample(stereo, SAMPLE_RATE, sample_rate)
        noisy = write_versions(tmp_path, f"{sample_rate}.wav", clean, sample_rate)["noisy"]
        pairs = zip(clean.T, enhancer.enhance_waveform(noisy, sample_rate).T, strict=True)
        expected[f"{sample_rate}.wav"] = np.mean([compute_si_sdr(*pair) for pair in pairs])
    assert main(BASE_ARGUMENTS) == 0
    assert {name: float(read_rows()[name]["enhanced_si_sdr"]) for name in expected} == pytest.approx(expected, abs=0.01)
    assert read_summary()["scored_file_counts"]["pesq"] == 4


def test_mixtures_give_the_same_scores_as_their_files(versions):
    mixtures = [Mixture(str(index), item["noisy"], item["clean"], 5.0, "white") for index, item in enumerate(versions)]
    summary = evaluate_mixtures(mixtures, "pretrained", "test", history=[{"epoch": 1, "train_loss": 0.5}])
    assert summary == json.loads(Path("test/summary.json").read_text())
    assert "Learning curves" in Path("test/report.html").read_text()
    assert summary["by_noise_type"]["white"]["file_count"] == 2
    assert main([*BASE_ARGUMENTS, "--model", "pretrained"]) == 0
    assert summary["enhanced"] == pytest.approx(read_summary()["enhanced"])


def test_without_references_the_scores_tell_which_files_to_keep(versions, capsys):
    write_file(Path("enhanced/a.wav"), versions[0]["enhanced"] * (np.arange(40000) < 20000))
    arguments = [*COMMAND, "--noisy", "noisy", "--enhanced", "enhanced", "--metrics"]
    assert main([*arguments, "quick", "speech_loss"]) == 0
    muted, intact = read_rows().values()
    assert (muted["enhanced_is_worse"], intact["enhanced_is_worse"], intact["enhanced_damage"]) == ("1", "0", "")
    assert re.fullmatch(r"1\.[2-5]-2\.\d s", muted["enhanced_damage"])
    assert f"speech lost at {muted['enhanced_damage']}" in capsys.readouterr().out
    assert read_summary()["differences"][0]["speech_loss"]["interval"] == pytest.approx([0, 0.45], abs=0.15)
    assert main([*arguments, "pesq"]) == 1
    assert "pesq needs clean references" in capsys.readouterr().err


def test_without_the_extra_the_predictors_are_reported_as_not_computed(monkeypatch, capsys):
    for package in ("speechmos", "distillmos", "silero_vad"):
        monkeypatch.setitem(sys.modules, package, None)
    assert main([*COMMAND, "--noisy", "noisy", "--enhanced", "enhanced"]) == 0
    assert list(read_summary()["not_computed"]) == [
        "dnsmos_sig",
        "dnsmos_bak",
        "dnsmos_ovrl",
        "distill_mos",
        "speech_loss",
    ]
    assert (
        "Distill-MOS: the distillmos package is not installed (pip install 'dse-sb[quality]')"
        in capsys.readouterr().out
    )
    assert float(read_rows()["a.wav"]["enhanced_noise_floor_change"]) < -5


def test_without_pesq_and_with_spawned_processes():
    code = (
        "import multiprocessing, sys; sys.modules['pesq'] = None; multiprocessing.set_start_method('spawn');"
        "from dse_sb.cli import main; sys.exit(main())"
    )
    assert "PESQ, CSIG, CBAK, COVL: the pesq package is not installed" in subprocess.check_output(
        [sys.executable, "-c", code, *ARGUMENTS], text=True
    )
    summary = read_summary()
    assert (summary["enhanced"]["pesq"], summary["unscored"]) == (None, [])
    assert summary["enhanced"]["si_sdr"] == pytest.approx(15, abs=0.1)


class TerminatesItsProcess:
    def __reduce__(self):
        return os._exit, (1,)


def test_a_terminated_scoring_process_is_an_error_and_leaves_no_process():
    recording = RecordingVersions(
        "a.wav", {"noisy": Audio([read_speech()], SAMPLE_RATE)}, transcript=TerminatesItsProcess()
    )
    previous_children = set(multiprocessing.active_children())
    with pytest.raises(DseError, match=r"terminated while a\.wav"):
        score_recordings(lambda *_: recording, 3, [METRICS["noise_floor_change"]], process_count=2)
    for process in set(multiprocessing.active_children()) - previous_children:
        process.join(30)
        assert not process.is_alive()
