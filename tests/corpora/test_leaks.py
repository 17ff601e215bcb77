"""No speaker, recording, noise sample or room is in two splits."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from speechbrain.augment.time_domain import AddNoise

from dse_sb.cli import main
from dse_sb.corpora import prepare_corpus, read_manifest
from dse_sb.corpora.grouping import join_labels
from dse_sb.corpora.rooms import infer_rooms, split_responses
from dse_sb.corpora.speakers import label_speech
from dse_sb.errors import CorpusError, SettingError

PEOPLE, IDS, DAYS = ("ann", "bob", "eve", "joe"), ("p1", "p2", "p3", "p4"), ("mon", "tue", "wed")


def create_paths(template, speakers, others):
    """Return the speaker of each path that `template` forms from a speaker, another label and a number."""
    fields = itertools.product(speakers, others, ("001", "002"))
    return {template.format(speaker=speaker, other=other, n=n) + ".wav": speaker for speaker, other, n in fields}


def assert_disjoint_content(splits):
    contents = [{soundfile.read(path)[0].tobytes() for path in rows["wav"]} for rows in splits]
    assert all(contents)
    assert all(first.isdisjoint(second) for first, second in itertools.combinations(contents, 2))


@pytest.mark.parametrize(
    ("template", "speakers", "others"),
    [
        ("wav48/{speaker}/{n}", PEOPLE, [""]),
        ("{speaker}/take_{n}", PEOPLE, [""]),
        ("{speaker}/{other}/{n}", PEOPLE, ("session1", "session2", "session3")),
        ("{speaker}/{other}/{n}", PEOPLE, ("01", "02", "03")),
        ("{speaker}/{other}_{n}", IDS, ("happy", "sad", "angry")),
        ("{speaker}/{other}/{speaker}_{n}", PEOPLE, ("happy", "sad", "angry")),
        ("{other}/{speaker}/{n}", PEOPLE, ("mic1", "mic2")),
        ("{other}/{speaker}/{n}", PEOPLE, DAYS),
        ("{other}/{speaker}_{n}", IDS, DAYS),
        ("{other}/{speaker}_{n}", PEOPLE, ("2024-01-05", "2024-01-06", "2024-02-01")),
        ("{other}_{speaker}_{n}", PEOPLE, ("2024-01-05", "2024-01-06", "2024-02-01")),
        ("{other}_{speaker}_{n}", PEOPLE, ["corpus"]),
        ("{speaker}_{n}", ("spk_01", "spk_02", "spk_03"), [""]),
        ("{speaker} {n}", PEOPLE, [""]),
        ("{speaker}{n}", PEOPLE, [""]),
        ("{speaker}/{n}", ("ann", "bob"), [""]),
        ("{n}{other}", ["unknown"], "123"),
    ],
)
def test_speakers_are_inferred(template, speakers, others):
    expected = create_paths(template, speakers, others)
    rows = label_speech(list(expected))
    assert rows["speaker"].tolist() == rows["group"].tolist() == list(expected.values())


@pytest.mark.parametrize(
    ("template", "speakers", "others"),
    [
        ("{other}/{speaker}_{n}", IDS[:1], DAYS),
        ("{other}/{speaker}_{n}", PEOPLE[:2], DAYS),
        ("{other}/{speaker}_{n}", IDS, ("kitchen", "office", "car")),
        ("{other}/{speaker}/{n}", PEOPLE, ("kitchen", "office", "car")),
        ("{other}_{speaker}_{n}", PEOPLE, "0123"),
    ],
)
def test_ambiguous_speakers_are_refused(template, speakers, others):
    with pytest.raises(CorpusError, match=rf"ambiguous.*{speakers[0]}.*--speaker-pattern"):
        label_speech(list(create_paths(template, speakers, others)))


def test_speaker_pattern_resolves_an_ambiguity(write_corpus, manifest_directory, read_splits):
    root = write_corpus(create_paths("{other}/{speaker}_{n}", PEOPLE, ("kitchen", "office", "car")), seconds=0.02)
    command = ["prepare", "speech", str(root), "-o", str(manifest_directory)]
    assert main(command) == 1
    assert main([*command, "--speaker-pattern", "([^/_]+)_[^/]*$"]) == 0
    assert sorted(speaker for rows in read_splits() for speaker in set(rows["speaker"])) == list(PEOPLE)
    for pattern, cause in (("(", "not a regular expression"), ("ann", "finds no speaker in car/bob_001")):
        with pytest.raises(SettingError, match=cause):
            prepare_corpus("speech", root, manifest_directory, speaker_pattern=pattern)


@pytest.mark.parametrize("file_count", [1, 3])
def test_of_two_speakers_one_is_held_out(write_corpus, manifest_directory, read_splits, file_count):
    root = write_corpus([*(f"ann/{n}.wav" for n in range(file_count)), *(f"bob/{n}.wav" for n in range(4))])
    prepare_corpus("speech", root, manifest_directory)
    assert [set(rows["speaker"]) for rows in read_splits()] == [{"bob"}, {"ann"}, {"ann"}]
    assert sum(rows["duration"].sum() for rows in read_splits()) == (file_count + 4) / 4
    prepare_corpus("speech", root, manifest_directory, speaker_pattern=r"\.")
    assert len(read_splits()[0]) == file_count + 2


def test_sessions_are_not_reported_as_speakers(write_corpus, manifest_directory):
    summary = prepare_corpus("speech", write_corpus([f"{day}/1.wav" for day in DAYS]), manifest_directory)
    assert summary.split_method == "by session; the paths name no speakers"


def test_renamed_copy_of_a_directory_is_one_speaker():
    rows = label_speech([f"{name}/1.wav" for name in ("Bob", "bob copy", "bob (2)", "bob - Copy", "ann", "eve")])
    assert rows["group"].tolist() == ["Bob"] * 4 + ["ann", "eve"]


@pytest.mark.parametrize("kind", ["speech", "noise"])
@pytest.mark.parametrize("speaker_count", [1, 3, 6])
def test_copies_stay_in_one_split(write_corpus, manifest_directory, read_splits, kind, speaker_count):
    root = write_corpus([f"{speaker}/{n}.wav" for speaker in "abcdef"[:speaker_count] for n in range(4)], seconds=0.02)
    for path in list(root.glob("*/*.wav")):
        (copy := root / f"backup of {path.parent.name}" / f"x{path.stem}.flac").parent.mkdir(exist_ok=True)
        soundfile.write(copy, *soundfile.read(path, dtype="int16"))
    assert f"Copies of other files: {4 * speaker_count}" in str(prepare_corpus(kind, root, manifest_directory))
    assert_disjoint_content(read_splits("noise_" if kind == "noise" else ""))


def test_copy_in_two_predefined_subsets_stays_in_training(write_corpus, manifest_directory, read_splits):
    root = write_corpus([f"{split}/{n}.wav" for split in ("train", "valid", "test") for n in range(2)])
    shutil.copy(root / "train/0.wav", root / "test/7.wav")
    prepare_corpus("noise", root, manifest_directory)
    assert [len(rows) for rows in read_splits("noise_")] == [3, 2, 2]
    assert_disjoint_content(read_splits("noise_"))


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(8, 15)), min_size=1, max_size=12))
def test_joined_labels_are_the_connected_components(edges):
    matrix = np.zeros((16, 16))
    matrix[tuple(np.transpose(edges))] = 1
    components = connected_components(matrix, directed=False)[1][[label for label, _ in edges]]
    groups = join_labels([str(label) for label, _ in edges], [key for _, key in edges])
    assert pd.factorize(np.array(groups))[0].tolist() == pd.factorize(components)[0].tolist()


def test_stock_add_noise_draws_on_training_noise_only(tmp_path):
    (root := tmp_path / "noise").mkdir()
    # Training noise is positive, and held-out noise negative.
    waveform = np.random.default_rng(0).uniform(0.1, 0.3, 240000) * np.repeat([1, -1], [192000, 48000])
    soundfile.write(root / "rain.wav", np.stack([waveform] * 2, axis=1), 8000)
    for _ in range(2):
        prepare_corpus("noise", root, directory := root / "manifests")
    (row,) = read_manifest(directory / "add_noise.csv").itertuples()
    np.testing.assert_allclose(soundfile.read(row.wav)[0], waveform[:192000], atol=1e-4)
    add_noise = AddNoise(
        str(directory / "add_noise.csv"),
        replacements={"data_root": str(root)},
        noise_sample_rate=8000,
        clean_sample_rate=8000,
    )
    assert add_noise(torch.full((1, 240000), 1e-3), torch.ones(1)).min() > 0


@pytest.mark.parametrize(("options", "expected_count"), [([], 3), (["--split-by", "time"], 5)])
def test_voicebank_test_noise_is_kept_for_testing(
    write_corpus, manifest_directory, read_splits, options, expected_count
):
    names = [f"{name}/ch01.wav" for name in ("TBUS", "SCAFE_48k", "TCAR", "NPARK", "PRESTO")]
    root = write_corpus(names, seconds=30, sample_rate=4000)
    assert main(["prepare", "demand", str(root), "-o", str(manifest_directory), *options]) == 0
    assert [len(rows) for rows in read_splits("noise_")] == [expected_count, expected_count, 5]
    assert len(read_manifest(manifest_directory / "add_noise.csv")) == expected_count


@pytest.mark.parametrize(
    ("names", "expected_indices"),
    [
        (["hall/pos1/a", "hall/pos2/a", "hall/pos3/a", "office/pos1/a"], [0, 0, 0, 1]),
        (["small/Room001/a", "small/Room001/b", "small/Room002/a", "large/Room001/a"], [0, 0, 1, 2]),
        (["air_office_1_2", "air_office_1_3", "air_stairway_0_1"], [0, 0, 1]),
        (["office_1", "office_2", "office_3"], [0, 0, 0]),
        (["rir_1", "rir_2", "rir_3"], [0, 1, 2]),
        (["hall/1", "office/1", "church"], [0, 1, 2]),
    ],
)
def test_rooms_are_inferred(names, expected_indices):
    assert pd.factorize(np.array(infer_rooms([f"{name}.wav" for name in names])))[0].tolist() == expected_indices


@pytest.mark.parametrize(
    ("room_count", "expected_counts"), [(1, [1, 0, 0]), (2, [1, 0, 1]), (3, [1, 1, 1]), (20, [16, 2, 2])]
)
def test_responses_are_split_by_room(write_corpus, room_count, expected_counts, caplog):
    root = write_corpus([f"hall{room}/pos_{n}.wav" for room in range(room_count) for n in range(2)], seconds=0.02)
    (root / "hall0/pos_9.wav").touch()
    splits = split_responses(root)
    assert [rows["room"].nunique() for rows in splits.values()] == expected_counts
    assert [len(rows) for rows in splits.values()] == [2 * count for count in expected_counts]
    assert soundfile.info(splits["train"]["wav"][0]).frames == splits["train"]["stop"][0]
    assert "pos_9.wav: empty" in caplog.text
