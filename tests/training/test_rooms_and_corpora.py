"""Rooms, degraded validation and test mixtures, and weighted corpora, each from a recipe's keys."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import soundfile

from dse_sb.cli import main
from dse_sb.errors import CorpusError
from dse_sb.training import corpus as corpora
from dse_sb.training.construction import build_hparams
from dse_sb.training.data_path import create_mixtures
from dse_sb.training.recipe import load_recipe
from tests.data.generated_corpus import create_tone, find_peak_frequency
from tests.training.helpers import create_arguments, read_model_weights, read_progress, train_without_test

# Each room is a direct sound and one echo, whose delay identifies it.
ECHO_DELAYS, ECHO_GAIN = (1600, 2000, 2400, 2800, 3200), 0.45
DEGRADATIONS = (
    "[{stage: mixture, probability: 0.3, transform: !new:speechbrain.augment.time_domain.DoClip {clip_low: 0.2}},"
    " {stage: mixture, probability: 0.1, transform: !new:dse_sb.data.augmentation.codec.Codec [16000, [gsm]]}]"
)


@pytest.fixture(scope="module")
def rir_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("responses")
    for delay, room in zip(ECHO_DELAYS, ("attic", "bedroom", "church", "garage", "hall"), strict=True):
        response = np.zeros(8000)
        response[[300, 300 + delay]] = -0.9, -0.9 * ECHO_GAIN
        (directory / room).mkdir()
        soundfile.write(directory / room / "response.wav", response, 16000, "FLOAT")
    return directory


def write_preview(corpus, directory, **overrides):
    arguments = create_arguments(corpus, None, **{"batch_size": 24} | overrides)
    assert main(["preview", *arguments[1:], "-o", str(directory)]) == 0
    return [
        np.stack([soundfile.read(path)[0] for path in sorted(directory.glob(f"*_{side}.wav"))])
        for side in ("noisy", "clean")
    ]


def find_echo_delay(noisy, clean):
    """Return the delay whose echo of `clean` is all that `noisy` adds to it."""
    errors = {
        delay: np.std((noisy - clean)[delay:] - ECHO_GAIN * clean[:-delay]) / np.std(clean) for delay in ECHO_DELAYS
    }
    assert min(errors.values()) < 0.01
    return min(errors, key=errors.get)


def test_dry_target_is_the_direct_sound_and_no_room_is_in_two_splits(corpus, rir_directory, tmp_path):
    options = {"rir_directory": rir_directory, "room_probability": 1, "measured_room_fraction": 1}
    options |= {"room_target": "dry", "snrs_db": 100}
    delays = [set(map(find_echo_delay, *write_preview(corpus, tmp_path / "preview", **options), strict=True))]
    recipe = load_recipe("dae_logmel", create_arguments(corpus, None, **options)[2:])
    arguments = build_hparams(recipe), corpora.load_corpus(recipe, tmp_path / "manifests")
    for split in ("valid", "test"):
        mixtures = create_mixtures(*arguments, split, None, corpora.load_room_responses(recipe.settings))
        assert [mixture.conditions["degradation"] for mixture in mixtures] == ["none"] * 2 + ["measured_room"] * 2
        delays.append({find_echo_delay(mixture.noisy, mixture.clean) for mixture in list(mixtures)[2:]})
    assert sorted(delay for split_delays in delays for delay in split_delays) == list(ECHO_DELAYS)


def test_targets_keep_less_and_less_of_a_simulated_room(corpus, tmp_path):
    errors = []
    for target in ("reverberant", "shortened", "dry"):
        noisy, clean = write_preview(corpus, tmp_path / target, room_probability=1, room_target=target, snrs_db=100)
        errors.append(np.mean((noisy - clean) ** 2) / np.mean(noisy**2))
    assert errors[0] < 1e-8 < errors[1] < errors[2]


def test_conditioned_model_learns_to_remove_the_room_only_on_request(corpus, tmp_path):
    options = {"model": "!new:tests.training.parts.DereverbGain", "loss": "!new:torch.nn.MSELoss", "lr": 0.1}
    assert (
        train_without_test(corpus, tmp_path, room_target="conditioned", room_probability=1, snrs_db=100, **options) == 0
    )
    kept, removed = read_model_weights(tmp_path)["model.attenuations"]
    assert abs(kept) < 0.15 < 0.5 < removed


def test_degradations_are_fixed_draws_and_are_reported_by_condition(corpus, rir_directory, tmp_path):
    options = {"rir_directory": rir_directory, "augmentations": DEGRADATIONS, "number_of_epochs": 1}
    options |= {"write_test_audio": True, "test_metrics": "si_sdr"}
    for seed in (1, 2):
        assert main(create_arguments(corpus, tmp_path / str(seed), seed=seed, **options)) == 0
    first, second = (pd.read_csv(tmp_path / name / "test/scores.csv") for name in "12")
    pd.testing.assert_series_equal(first["noisy_si_sdr"], second["noisy_si_sdr"])
    means = first.groupby("degradation")["noisy_si_sdr"].mean()
    assert set(means.index) == {"none", "measured_room", "simulated_room", "DoClip", "Codec"}
    assert means.nunique() == 5
    summary = json.loads((tmp_path / "1/test/summary.json").read_text())
    assert set(summary["by_condition"]["degradation"]) == set(means.index)
    assert {f"valid_si_sdr_{name}" for name in means.index} <= read_progress(tmp_path / "1")["history"][0].keys()
    for row in first.itertuples():
        clean, noisy, enhanced = (
            soundfile.read(tmp_path / f"1/test/audio/{side}/{row.file}.wav")[0]
            for side in ("clean", "noisy", "enhanced")
        )
        assert scipy.signal.correlate(noisy, clean).argmax() == len(clean) - 1
        for estimate, expected in ((noisy, row.noisy_si_sdr), (enhanced, row.enhanced_si_sdr)):
            correlation = np.corrcoef(clean, estimate)[0, 1] ** 2
            assert 10 * np.log10(correlation / (1 - correlation)) == pytest.approx(expected, abs=0.01)


def write_tones(directory, frequency, file_count):
    directory.mkdir()
    for index in range(file_count):
        tone = create_tone(frequency, 2.0, 0.05 + index / 1000, 16000)
        soundfile.write(directory / f"{index}.wav", tone, 16000)
    return directory


def test_corpora_are_drawn_by_weight_and_not_by_size(tmp_path):
    small, large, hum, whine = (
        write_tones(tmp_path / str(frequency), frequency, count)
        for frequency, count in ((500, 4), (1000, 40), (100, 12), (3000, 4))
    )
    corpus = {
        "data_directory": large,
        "speech_corpora": f"{{{small}: 3}}",
        "noise_corpora": f"{{{hum}: 1, {whine}: 4}}",
    }
    noisy, clean = write_preview(corpus, tmp_path / "preview", batch_size=68)
    assert (find_peak_frequency(clean, 16000) < 750).mean() == pytest.approx(0.75, abs=0.02)
    assert (find_peak_frequency(noisy - clean, 16000) > 750).mean() == pytest.approx(0.8, abs=0.12)
    assert train_without_test(corpus, tmp_path / "run", number_of_epochs=1) == 0


def test_file_in_two_corpora_is_refused(corpus, tmp_path, capsys):
    assert train_without_test(corpus, tmp_path, speech_corpora=f"{{{corpus['data_directory']}: 2}}") == 1
    assert "two corpora contain" in capsys.readouterr().err


def load_corpora_with_speakers(corpus, directory, *assignments):
    """Each of `assignments` is a corpus: the speakers of its train, valid and test manifests."""
    for corpus_index, speakers_by_split in enumerate(assignments):
        paths = iter(sorted(write_tones(directory / str(corpus_index), 500, 9).iterdir()))
        for split, speakers in zip(("train", "valid", "test"), speakers_by_split, strict=True):
            rows = [f"{split}{name},{next(paths)},{name}" for name in speakers]
            (directory / str(corpus_index) / f"{split}.csv").write_text("\n".join(["ID,wav,speaker", *rows]))
    weights = ", ".join(f"{directory / str(index)}: 1" for index in range(len(assignments)))
    overrides = ["--speech_corpora", f"{{{weights}}}", "--noise_directory", str(corpus["noise_directory"])]
    return corpora.load_corpus(load_recipe("dae_logmel", overrides), directory / "manifests").speech


def test_speaker_of_two_corpora_is_in_one_split(corpus, tmp_path):
    splits = load_corpora_with_speakers(corpus, tmp_path, ("ab", "cd", "ef"), ("cg", "ae", "bdh"))
    speakers = {split: "".join(sorted(rows["speaker"])) for split, rows in splits.items()}
    assert speakers == {"train": "abcg", "valid": "de", "test": "fh"}


def test_corpora_that_share_all_held_out_speakers_are_refused(corpus, tmp_path):
    with pytest.raises(CorpusError, match=r"all speakers of the valid split .*: b, a"):
        load_corpora_with_speakers(corpus, tmp_path, ("a", "b", "c"), ("b", "a", "c"))
