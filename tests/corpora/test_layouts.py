import pytest

from dse_sb.corpora.demand import find_channel_files, find_demand_recordings
from dse_sb.corpora.labels import label_noise
from dse_sb.corpora.librispeech import find_librispeech_files
from dse_sb.errors import EntryPointError


@pytest.mark.parametrize("entry_point", [".", "dev", "dev/LibriSpeech", "dev/LibriSpeech/dev-clean"])
def test_librispeech_is_found_from_any_level(write_corpus, entry_point):
    name = "dev/LibriSpeech/dev-clean/84/121123/84-121123-0000.FLAC"
    root = write_corpus([name, "stray.wav", "dev/LibriSpeech/dev-clean/84/121123/._84-121123-0000.flac"])
    assert find_librispeech_files(root / entry_point) == [root / name]


def test_utterance_in_two_subsets_is_selected_once(write_corpus):
    root = write_corpus([f"LibriSpeech/{subset}/1/2/1-2-0000.flac" for subset in ("dev-clean", "dev-clean-2")])
    assert len(find_librispeech_files(root)) == 1


@pytest.mark.parametrize("find_files", [find_librispeech_files, find_demand_recordings])
@pytest.mark.parametrize("entry_point", [".", "missing", "other/a.wav"])
def test_wrong_entry_point_is_named(write_corpus, find_files, entry_point):
    with pytest.raises(EntryPointError, match="corpus"):
        find_files(write_corpus(["other/a.wav"]) / entry_point)


def test_demand_directory_forms(write_corpus):
    directories = {"DKITCHEN": "DKITCHEN", "SCAFE": "SCAFE_48k", "TBUS": "TBUS_16k/TBUS", "TCAR": "TCAR_16k"}
    root = write_corpus([f"{name}/ch0{i}.wav" for name in (*directories.values(), "TCAR_48k") for i in (1, 2)])
    assert find_demand_recordings(root) == {key: root / name / "ch01.wav" for key, name in directories.items()}
    assert find_channel_files(str(root / "DKITCHEN/ch01.wav")) == [str(root / f"DKITCHEN/ch0{i}.wav") for i in (1, 2)]
    assert find_channel_files("rain/ch01.wav") == ["rain/ch01.wav"]


def test_noise_class_named_train_is_not_a_split():
    rows = label_noise(["rain/1.wav", "train/1.wav", "test_tone/1.wav"])
    assert rows["noise_type"].tolist() == ["rain", "train", "test_tone"]
    assert set(rows["split"]) == {""}
