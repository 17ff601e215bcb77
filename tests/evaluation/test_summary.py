import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.evaluation import statistics
from dse_sb.evaluation.metrics import METRICS
from dse_sb.evaluation.recordings import FileScores
from dse_sb.evaluation.report import select_examples
from dse_sb.evaluation.tables import format_summary, write_scores


def summarize_results(results):
    return statistics.summarize_results(results, [METRICS[name] for name in results[0].scores["noisy"]])


def create_results(metric="pesq", **columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [
        FileScores(f"{index}.wav", {system: {metric: score} for system, score in row.items()})
        for index, row in enumerate(rows)
    ]


def test_intervals_match_the_normal_approximation_and_differences_are_paired():
    generator = np.random.default_rng(1)
    noisy, gain = generator.normal(2, 0.5, 400), generator.normal(0.02, 0.05, 400)
    summary = summarize_results(create_results(noisy=noisy, enhanced=noisy + gain))
    for entry, values in [(summary["systems"]["noisy"], noisy), (summary["differences"][0], gain)]:
        margin = 1.96 * values.std() / np.sqrt(len(values))
        assert entry["pesq"]["mean"] == pytest.approx(values.mean())
        assert entry["pesq"]["interval"] == pytest.approx(values.mean() + np.array([-margin, margin]), abs=margin / 10)


@given(st.lists(st.tuples(*[st.floats(1, 4.5) | st.just("silent")] * 3), min_size=1, max_size=8))
def test_a_file_without_a_score_is_left_out_for_all_systems(rows):
    summary = summarize_results(create_results(**dict(zip(["noisy", "a", "b"], zip(*rows, strict=True), strict=True))))
    complete_rows = [row for row in rows if "silent" not in row]
    assert summary["scored_file_counts"]["pesq"] == len(complete_rows)
    assert len(summary["unscored"]) == len(rows) - len(complete_rows)
    means = [entry["pesq"]["mean"] for entry in summary["systems"].values()]
    assert means == (pytest.approx(np.mean(complete_rows, axis=0)) if complete_rows else [None] * 3)
    assert (summary["differences"][2]["pesq"]["interval"] is None) == (len(complete_rows) < 2)
    assert ("silent" in format_summary(summary)) == (len(complete_rows) < len(rows))


def test_means_by_condition():
    results = create_results(noisy=[1.0, 2.0, 4.0], enhanced=[2.0, 4.0, 4.5])
    for result, snr_db, noise_type in zip(results, [10.0, 2.5, 10.0], ["bus", "bus", None], strict=True):
        result.conditions = {"snr_db": snr_db, "noise_type": noise_type, "room": "hall"}
    summary = summarize_results(results)
    means = [(key, group["systems"]["noisy"]["pesq"]["mean"]) for key, group in summary["by_snr_db"].items()]
    assert means == [("2.5", 2.0), ("10", 2.5)]
    assert list(summary["by_noise_type"]) == ["bus"]
    assert summary["by_condition"]["room"]["hall"]["file_count"] == 3
    assert summary["by_noise_type"]["bus"]["differences"][0]["pesq"]["mean"] == 1.5


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([3.0, "silent", 9.0, -1.0, 5.0, 4.0], {"Best SI-SDR": 2, "Median SI-SDR": 5, "Worst SI-SDR": 3}),
        ([1.0, 2.0], {"Best SI-SDR": 1, "Worst SI-SDR": 0}),
        ([1.0], {"Best SI-SDR": 0}),
        (["silent"], {"Unscored file": 0}),
    ],
)
def test_examples_are_the_best_median_and_worst(scores, expected):
    results = create_results("si_sdr", noisy=[0.0] * len(scores), enhanced=scores)
    choices = select_examples(dict(enumerate(results)), summarize_results(results))
    assert {choice.label.removesuffix(" (dB)"): choice.file_index for choice in choices} == expected


@pytest.mark.parametrize("name", ["=1+1.wav", "+a.wav", "-a.wav", "@a.wav", "\t=a.wav", 'a,"b";\n=é.wav'])
def test_file_names_stay_text_in_the_csv_file_and_the_terminal(tmp_path, name):
    (result,) = create_results(noisy=[-1.5], enhanced=["silent"])
    result.name = name
    write_scores(tmp_path / "scores.csv", [result], summarize_results([result]))
    with (tmp_path / "scores.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["file"] == (name if name.startswith("a") else f"'{name}")
    assert (row["noisy_pesq"], row["enhanced_pesq"], row["unscored"]) == ("-1.5", "", "enhanced_pesq: silent")
    assert repr(name)[1:-1] in format_summary(summarize_results([result]))


def test_the_word_error_rate_is_errors_over_words():
    results = create_results("wer", noisy=[100.0, 10.0], enhanced=[50.0, 0.0])
    results[0].weights, results[1].weights = {"wer": 2}, {"wer": 30}
    summary = summarize_results(results)
    assert (summary["noisy"]["wer"], summary["enhanced"]["wer"]) == (100 * 5 / 32, 100 * 1 / 32)


def test_files_that_got_worse_come_first_and_are_never_the_best():
    results = create_results(noisy=[2.0, 4.5, 2.0, 2.0, 2.0], enhanced=[1.9, 4.0, "the signal is silent", 3.0, 3.5])
    results[4].damage_spans = {"enhanced": [(1.0, 1.2), (60.0, 61.0)]}
    summary = summarize_results(results)
    assert [(entry["file"], entry["reasons"]) for entry in summary["regressions"]] == [
        ("2.wav", ["the signal is silent"]),
        ("1.wav", ["pesq 4.50 to 4.00"]),
        ("4.wav", ["1.0 s of speech lost"]),
    ]
    choices = [(choice.label, choice.file_index) for choice in select_examples(dict(enumerate(results)), summary)]
    assert choices == [("Worse", 2), ("Worse", 1), ("Worse", 4), ("Best PESQ", 3), ("Worst PESQ", 0)]
