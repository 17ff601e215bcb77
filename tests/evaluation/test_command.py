import csv
import json
import multiprocessing
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pesq
import pystoi
import pytest
import soxr
from dse_sb.evaluation.parallel import score_recordings

import dse_sb
from dse_sb.cli import main
from dse_sb.data.mixtures import Mixture
from dse_sb.errors import DseError
from dse_sb.evaluation import directories, evaluate_mixtures
from dse_sb.evaluation.metrics import compute_si_sdr
from dse_sb.evaluation.scoring import Recording
from tests.evaluation.helpers import SAMPLE_RATE, add_noise, read_speech, write_file, write_versions

BASE_ARGUMENTS = ["evaluate", "--clean", "clean", "--noisy", "noisy", "-o", "output"]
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


def test_several_systems_are_compared_and_a_delay_is_reported(versions, capsys):
    for name, version in zip(["a.wav", "sub/b.flac"], versions, strict=True):
        write_file(Path("first/audio", name), 0.5 * add_noise(version["clean"], 25))
        write_file(Path("second/audio", name), 0.5 * np.pad(version["enhanced"], (320, 0))[:-320])
    assert main([*BASE_ARGUMENTS, "--enhanced", "first/audio", "--enhanced", "second/audio"]) == 0
    summary = read_summary()
    differences = {(entry["system"], entry["baseline"]): entry["si_sdr"] for entry in summary["differences"]}
    assert differences["first/audio", "noisy"]["interval"] == pytest.approx([20, 20], abs=0.1)
    assert differences["second/audio", "first/audio"]["interval"][1] < -20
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


def test_files_that_differ_only_in_extension_are_kept_apart(tmp_path):
    write_versions(tmp_path, "a.flac", 0.3 * read_speech(3))
    groups, skipped = directories.match_files({"clean": Path("clean"), "noisy": Path("noisy")})
    assert [group.paths["noisy"].name for group in groups] == ["a.flac", "a.wav", "b.wav"]
    assert not skipped


def test_a_file_past_the_limit_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(directories, "MAX_SAMPLE_COUNT", 1000)
    assert main(ARGUMENTS) == 1
    assert re.search(r"a\.wav has 40000 samples.*limit is 1000", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--enhanced", "missing"], "missing is not a directory"),
        (["--enhanced", "empty"], "empty contains no audio files"),
        (["--enhanced", "enhanced/sub"], "no file can be evaluated"),
        (["--enhanced", "enhanced", "--enhanced", "enhanced"], "given twice"),
        (["--model", "missing"], "missing is not a model directory"),
        (["--enhanced", "enhanced", "--conditions", "invalid.txt"], "invalid.txt, line 2"),
        (["--enhanced", "enhanced", "--conditions", "other.txt"], "other.txt names none"),
    ],
)
def test_invalid_arguments_are_refused_before_any_output(arguments, message, capsys):
    Path("empty").mkdir()
    Path("invalid.txt").write_text("a bus 5\nb bus nan\n")
    Path("other.txt").write_text("c bus 5\n")
    assert main([*BASE_ARGUMENTS, *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("output").exists()


def test_the_voicebank_log_supplies_conditions():
    Path("noisy").rename("noisy_testset_wav")
    Path("log_testset.txt").write_text("a bus 1.750000e+01\r\nsub/b cafe 2.500000e+00\r\n")
    assert main([*ARGUMENTS, "--noisy", "noisy_testset_wav"]) == 0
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


def test_without_a_reference_only_the_report_is_written():
    assert main(["evaluate", "--noisy", "noisy", "--enhanced", "enhanced", "-o", "output"]) == 0
    assert [path.name for path in Path("output").iterdir()] == ["report.html"]
    page = Path("output/report.html").read_text()
    assert (page.count("<audio"), page.count("<table")) == (4, 0)


def test_without_pesq_and_with_spawned_processes():
    code = (
        "import multiprocessing, sys; sys.modules['pesq'] = None; multiprocessing.set_start_method('spawn');"
        "from dse_sb.cli import main; sys.exit(main())"
    )
    assert "PESQ: the pesq package is not installed" in subprocess.check_output(
        [sys.executable, "-c", code, *ARGUMENTS], text=True
    )
    summary = read_summary()
    assert (summary["enhanced"]["pesq"], summary["unscored"]) == (None, [])
    assert summary["enhanced"]["si_sdr"] == pytest.approx(15, abs=0.1)


class TerminatesItsProcess:
    def __reduce__(self):
        return os._exit, (1,)


def test_a_terminated_scoring_process_is_an_error_and_leaves_no_process():
    previous_children = set(multiprocessing.active_children())
    with pytest.raises(DseError, match=r"terminated while a\.wav"):
        score_recordings(lambda _: Recording("a.wav", SAMPLE_RATE, None, {"noisy": TerminatesItsProcess()}), 3)
    assert set(multiprocessing.active_children()) <= previous_children
