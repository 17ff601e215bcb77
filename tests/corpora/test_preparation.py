import itertools
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import soundfile
import torch
from speechbrain.augment.time_domain import AddNoise, AddReverb
from speechbrain.dataio.dataio import read_audio
from speechbrain.dataio.dataset import DynamicItemDataset

from dse_sb.cli import main
from dse_sb.corpora import prepare_corpus, prepare_pairs, read_manifest
from dse_sb.errors import CorpusError

SPEECH_NAMES = [f"speaker{speaker}/{index}.flac" for speaker in range(10) for index in range(2)]


def create_librispeech_names(subset, speakers):
    return [f"LibriSpeech/{subset}/{s}/7/{s}-7-000{index}.flac" for s in speakers for index in range(2)]


def assert_disjoint(splits, column):
    for first, second in itertools.combinations(splits, 2):
        assert set(first[column]).isdisjoint(second[column])


def assert_partition(splits):
    """Every frame of every file is in exactly one row."""
    for wav, rows in pd.concat(splits).sort_values("start").groupby("wav"):
        assert [*rows["start"], soundfile.info(wav).frames] == [0, *rows["stop"]]


@pytest.mark.parametrize(
    ("subsets", "expected_counts"),
    [
        ({"train-clean-100": range(4), "dev-clean": [4, 5], "test-clean": [6]}, [4, 2, 1]),
        ({"train-clean-5": range(4), "dev-clean-2": range(4, 8)}, [4, 2, 2]),
        ({"train-clean-100": range(4), "test-clean": [4, 5]}, [3, 1, 2]),
        ({"dev-clean": range(20)}, [16, 2, 2]),
        ({"train-clean-100": range(3)}, [1, 1, 1]),
    ],
)
def test_speakers_never_cross_splits(write_corpus, manifest_directory, read_splits, subsets, expected_counts):
    root = write_corpus([name for item in subsets.items() for name in create_librispeech_names(*item)])
    prepare_corpus("librispeech", root, manifest_directory)
    assert [rows["speaker"].nunique() for rows in read_splits()] == expected_counts
    assert_disjoint(read_splits(), "speaker")
    assert_partition(read_splits())


def test_subsets_that_share_speakers_are_not_followed(write_corpus, manifest_directory, read_splits):
    root = write_corpus([f"{split}/{name}" for split in ("train", "dev", "test") for name in SPEECH_NAMES[:8]])
    assert "share speakers" in str(prepare_corpus("speech", root, manifest_directory))
    assert_disjoint(read_splits(), "speaker")


def test_one_speaker_in_a_long_file_is_split_by_time(write_corpus, manifest_directory, read_splits):
    summary = prepare_corpus("speech", write_corpus(["book.wav"], seconds=120, sample_rate=8000), manifest_directory)
    assert "by time" in str(summary)
    assert [rows["duration"].sum() for rows in read_splits()] == pytest.approx([96, 12, 12])
    assert read_splits()[0]["duration"].max() < 20
    assert_partition(read_splits())


def test_noise_is_split_by_time_and_by_file(write_corpus, manifest_directory, read_splits):
    write_corpus([f"knock/{index}.wav" for index in range(10)], sample_rate=44100, channel_count=2)
    prepare_corpus("noise", write_corpus(["rain/long.flac"], seconds=30), manifest_directory)
    splits = read_splits("noise_")
    assert [rows["noise_type"].value_counts().to_dict() for rows in splits] == [
        {"knock": count, "rain": 1} for count in (8, 1, 1)
    ]
    assert_partition(splits)


@pytest.mark.parametrize("kind", ["demand", "noise"])
def test_demand_split_by_environment(write_corpus, manifest_directory, read_splits, kind):
    root = write_corpus([f"{name}/ch0{i}.wav" for name in ("TBUS", "TCAR", "NPARK", "PRESTO") for i in (1, 2)])
    assert main(["prepare", kind, str(root), "-o", str(manifest_directory), "--split-by", "environment"]) == 0
    assert [len(rows) for rows in read_splits("noise_")] == [2, 1, 1]
    assert_disjoint(read_splits("noise_"), "noise_type")


def test_too_little_audio_is_refused(write_corpus, manifest_directory):
    with pytest.raises(CorpusError, match=r"a\.wav: too little audio"):
        prepare_corpus("noise", write_corpus(["a.wav"]), manifest_directory)


def test_stock_speechbrain_loads_the_manifests(write_corpus, manifest_directory):
    root = write_corpus([f"é, {index}/a b.wav" for index in range(3)])
    for kind in ("speech", "noise", "rir"):
        prepare_corpus(kind, root, manifest_directory)
    replacements = {"data_root": str(root)}
    dataset = DynamicItemDataset.from_csv(manifest_directory / "train.csv", replacements, output_keys=["wav"])
    waveform = read_audio(dataset[0]["wav"])[None]
    assert waveform.shape == (1, 4000)
    noisy = AddNoise(str(manifest_directory / "add_noise.csv"), replacements=replacements)(waveform, torch.ones(1))
    reverberant = AddReverb(str(manifest_directory / "add_reverb.csv"), replacements=replacements)(waveform)
    assert noisy.shape == reverberant.shape == waveform.shape
    assert not torch.allclose(reverberant, waveform)


def test_clutter_and_symbolic_links_change_nothing(write_corpus, tmp_path):
    expected = prepare_corpus("speech", write_corpus(SPEECH_NAMES, "plain"), tmp_path / "expected")
    root = write_corpus(SPEECH_NAMES[2:])
    (root / "speaker0").symlink_to(tmp_path / "plain" / "speaker0")
    (root / "alias").symlink_to(root / "speaker1")
    for name in (".DS_Store", "speaker1/._0.flac", "README.txt"):
        (root / name).write_bytes(b"\0\5\26\7")
    contents = {path: path.read_bytes() for path in root.rglob("*.*")}
    summary = prepare_corpus("speech", root, tmp_path / "actual")
    assert (summary.record.checksums, summary.record.skipped) == (expected.record.checksums, {})
    assert {path: path.read_bytes() for path in root.rglob("*.*")} == contents


def test_bad_files_are_named_and_counted_up_to_a_limit(write_corpus, manifest_directory, read_splits, capsys):
    root = write_corpus(SPEECH_NAMES)
    command = ["prepare", "speech", str(root), "-o", str(manifest_directory)]
    for name in SPEECH_NAMES[:3]:
        (root / name).write_bytes(b"")
    assert main(command) == 0
    assert "Skipped files: 3\n  speaker0/0.flac: empty" in capsys.readouterr().out
    for name in SPEECH_NAMES[:6]:
        (root / name).write_bytes(b"")
    assert main(command) == 1
    assert "6 of 20 files are unusable" in capsys.readouterr().err
    assert sum(map(len, read_splits())) == 17


def test_labels_are_not_formulas(write_corpus, manifest_directory):
    prepare_corpus("speech", write_corpus(["=1+1/=a.wav", "@b/-b.wav", "+c/$c.wav"]), manifest_directory)
    cells = pd.concat(map(pd.read_csv, manifest_directory.glob("*.csv")))
    assert {*cells["ID"], *cells["speaker"]} == {"_=a", "_-b", "_c", "_=1+1", "_@b", "_+c"}


def test_pairs_are_matched_by_name(write_corpus, manifest_directory, read_splits):
    clean = write_corpus([*SPEECH_NAMES, "clean_only.wav", "longer.wav"], "corpus/clean")
    write_corpus([name.replace(".flac", ".wav") for name in SPEECH_NAMES], "corpus/noisy")
    noisy = write_corpus(["longer.wav"], "corpus/noisy", seconds=1)
    skipped = prepare_pairs(clean, noisy, manifest_directory).record.skipped
    assert skipped.keys() == {"clean/clean_only.wav", "clean/longer.wav"}
    assert "has 16000 at 16000 Hz" in skipped["clean/longer.wav"]
    rows = pd.concat(read_splits())
    assert dict(zip(rows["wav"], rows["noisy_wav"], strict=True)) == {
        str(clean / name): str((noisy / name).with_suffix(".wav")) for name in SPEECH_NAMES
    }
    assert_disjoint(read_splits(), "speaker")
    with pytest.raises(CorpusError, match="two different directories"):
        prepare_pairs(clean, clean, manifest_directory)


@pytest.mark.parametrize("kind", ["voicebank", "speech"])
def test_voicebank_layout(write_corpus, manifest_directory, read_splits, kind):
    subsets = {"trainset_28spk": ("p226", "p227", "p228", "p287"), "testset": ("p232", "p257")}
    names = [f"{subset}_wav/{speaker}_001.wav" for subset, speakers in subsets.items() for speaker in speakers]
    root = write_corpus([f"{side}_{name}" for side in ("clean", "noisy") for name in names], sample_rate=48000)
    (root / "logfiles").mkdir()
    (root / "logfiles/log_testset.txt").write_text("p232_001 bus 1.750000e+01\np257_001 cafe -2.5\n")
    prepare_corpus(kind, root, manifest_directory)
    splits = read_splits()
    assert [rows["speaker"].tolist() for rows in splits] == [["p227", "p228"], ["p226", "p287"], ["p232", "p257"]]
    assert splits[2][["noise_type", "snr_db"]].values.tolist() == [["bus", 17.5], ["cafe", -2.5]]
    assert splits[2]["noisy_wav"][0] == str(root / "noisy_testset_wav/p232_001.wav")


def test_voicebank_test_set_alone_yields_no_training_split(write_corpus, manifest_directory):
    root = write_corpus([f"{side}_testset_wav/p232_00{i}.wav" for side in ("clean", "noisy") for i in range(4)])
    assert list(prepare_corpus("voicebank", root, manifest_directory).record.checksums) == ["test.csv"]


@pytest.mark.parametrize(
    ("kind", "names", "manifest_name"),
    [
        ("librispeech", create_librispeech_names("dev-clean", range(3)), "valid.csv"),
        ("demand", ["TBUS/ch01.wav", "TCAR/ch01.wav", "NPARK/ch01.wav"], "noise_valid.csv"),
    ],
)
@pytest.mark.parametrize(("root_option", "output_option"), [([], "-o"), (["--data_folder"], "--save_folder")])
def test_scripts(write_corpus, manifest_directory, kind, names, manifest_name, root_option, output_option):
    script = Path(__file__).parents[2] / "data_prep" / f"prepare_{kind}.py"
    subprocess.run(
        [sys.executable, script, *root_option, write_corpus(names), output_option, manifest_directory], check=True
    )
    assert len(read_manifest(manifest_directory / manifest_name)) == len(names) // 3
