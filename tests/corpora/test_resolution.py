from functools import partial

import pytest

from dse_sb.audio import find_audio_files
from dse_sb.corpora import demo, output, prepare_corpus, read_manifest, resolve_corpus
from dse_sb.errors import CorpusError, SettingError

NAMES = [f"group{group}/{index}.wav" for group in range(4) for index in range(2)]


@pytest.fixture
def resolve(tmp_path):
    return partial(resolve_corpus, default_manifest_directory=tmp_path / "automatic")


@pytest.fixture
def directories(write_corpus):
    return {"data_directory": write_corpus(NAMES, "speech"), "noise_directory": write_corpus(NAMES, "noise")}


def count_rows(splits):
    return sum(map(len, splits.values()))


def test_demo_is_the_default(resolve):
    corpus = resolve()
    assert corpus.is_demo
    assert len(corpus.checksums) == 6
    assert [rows["speaker"].nunique() for rows in corpus.speech.values()] == [3, 1, 1]
    paths = find_audio_files(demo.SPEECH_DIRECTORY) + find_audio_files(demo.NOISE_DIRECTORY)
    assert count_rows(corpus.speech) + count_rows(corpus.noise) == len(paths)
    assert sum(path.stat().st_size for path in paths) <= 6e6


@pytest.mark.parametrize("key", ["data_directory", "noise_directory", "manifest_directory"])
def test_mistyped_directory_is_an_error(resolve, tmp_path, key):
    with pytest.raises(SettingError, match=f"{key}: .*typo is not a directory"):
        resolve(**{key: tmp_path / "typo"})


def test_demo_never_supplies_a_missing_half(resolve, directories):
    with pytest.raises(SettingError, match=r"--noise_directory.*--download true"):
        resolve(data_directory=directories["data_directory"])
    with pytest.raises(SettingError, match="--data_directory"):
        resolve(noise_directory=directories["noise_directory"])
    with pytest.raises(SettingError, match="--data_directory"):
        resolve(allow_demo=False)


@pytest.mark.parametrize("is_explicit", [False, True])
def test_manifests_are_prepared_again_only_after_a_change(resolve, directories, write_corpus, tmp_path, is_explicit):
    directory = tmp_path / ("explicit" if is_explicit else "automatic")
    resolve = partial(resolve, **directories, manifest_directory=directory if is_explicit else None)
    first = resolve()
    modification_time = (directory / "train.csv").stat().st_mtime_ns
    assert resolve().checksums == first.checksums
    assert (directory / "train.csv").stat().st_mtime_ns == modification_time
    write_corpus([f"new{index}/0.wav" for index in range(30)], "speech")
    second = resolve()
    assert count_rows(second.speech) == 38
    assert set(first.speech["train"]["wav"]) <= set(second.speech["train"]["wav"])
    write_corpus(NAMES, "noise", seconds=0.5)
    assert set(resolve().noise["test"]["duration"]) == {0.5}


def test_given_manifests_are_used_as_they_are(resolve, directories, write_corpus, manifest_directory, caplog):
    prepare_corpus("speech", directories["data_directory"], manifest_directory)
    write_corpus(["new/0.wav"], "speech")
    corpus = resolve(**directories, manifest_directory=manifest_directory)
    assert (count_rows(corpus.speech), count_rows(corpus.noise)) == (8, 8)
    assert "has changed" in caplog.text
    assert resolve(manifest_directory=manifest_directory).checksums == corpus.checksums
    (manifest_directory / "valid.csv").unlink()
    with pytest.raises(CorpusError, match=r"valid\.csv does not exist"):
        resolve(manifest_directory=manifest_directory)


@pytest.mark.parametrize("is_explicit", [False, True])
def test_edited_manifest_is_never_overwritten(resolve, directories, tmp_path, is_explicit):
    resolve = partial(resolve, **directories, manifest_directory=tmp_path / "automatic" if is_explicit else None)
    resolve()
    path = tmp_path / "automatic/train.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
    assert len(resolve().speech["train"]) == 1


def test_interrupted_preparation_is_repeated(resolve, directories, manifest_directory, monkeypatch):
    write_text = output.write_text

    def write_and_interrupt(path, text):
        write_text(path, text)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output, "write_text", write_and_interrupt)
        resolve(**directories, manifest_directory=manifest_directory)
    with pytest.raises(CorpusError, match="interrupted"):
        read_manifest(manifest_directory / "train.csv")
    assert count_rows(resolve(**directories, manifest_directory=manifest_directory).speech) == 8


def test_noise_inside_the_speech_directory_never_becomes_speech(resolve, write_corpus):
    root = write_corpus([*NAMES, *(f"rain/{index}.wav" for index in range(3))])
    with pytest.raises(SettingError, match="both contain"):
        resolve(data_directory=root, noise_directory=root / "rain")
    write_corpus([f"LibriSpeech/dev-clean/{s}/1/{s}-1-0000.flac" for s in range(3)])
    assert count_rows(resolve(data_directory=root, noise_directory=root / "rain").speech) == 3


def test_pairs_need_no_noise(resolve, directories, write_corpus):
    root = write_corpus([f"{side}/{name}" for side in ("clean", "noisy") for name in NAMES])
    corpus = resolve(data_directory=root)
    assert (corpus.noise, count_rows(corpus.speech), len(corpus.checksums)) == (None, 8, 3)
    with pytest.raises(SettingError, match="noise_directory has no effect"):
        resolve(data_directory=root, noise_directory=directories["noise_directory"])
