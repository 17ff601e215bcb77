"""Preparation replaces only its own, unedited output."""

import pytest

from dse_sb.cli import main
from dse_sb.corpora import output, prepare_corpus, prepare_pairs, read_manifest
from dse_sb.errors import CorpusError

NAMES = [f"{speaker}/1.wav" for speaker in ("ann", "bob", "eve")]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("is_edit", [False, True])
@pytest.mark.parametrize(
    ("kind", "name"),
    [("speech", "valid.csv"), ("noise", "noise_test.csv"), ("noise", "add_noise.csv"), ("rir", "add_reverb.csv")],
)
def test_file_of_the_user_is_replaced_only_on_request(write_corpus, manifest_directory, capsys, kind, name, is_edit):
    command = ["prepare", kind, str(write_corpus(NAMES)), "-o", str(manifest_directory)]
    manifest_directory.mkdir()
    if is_edit:
        assert main(command) == main(command) == 0
    (manifest_directory / name).write_text("ID,wav\n")
    contents = read_files(manifest_directory)
    assert main(command) == 1
    assert f"holds {name}" in capsys.readouterr().err
    assert read_files(manifest_directory) == contents
    assert main([*command, "--overwrite"]) == 0
    assert len(read_manifest(manifest_directory / name)) > 0


def test_split_that_the_corpus_lacks_is_not_removed(write_corpus, manifest_directory):
    root = write_corpus([f"{side}_testset_wav/p232_001.wav" for side in ("clean", "noisy")])
    manifest_directory.mkdir()
    (manifest_directory / "train.csv").write_text("mine")
    with pytest.raises(CorpusError, match=r"holds train\.csv"):
        prepare_corpus("voicebank", root, manifest_directory)
    with pytest.raises(CorpusError, match=r"holds train\.csv"):
        prepare_pairs(root / "clean_testset_wav", root / "noisy_testset_wav", manifest_directory)
    assert read_files(manifest_directory) == {"train.csv": b"mine"}


def test_interruption_is_told_from_an_edit(write_corpus, manifest_directory, monkeypatch):
    prepare_corpus("speech", write_corpus(NAMES), manifest_directory)
    root, write_text = write_corpus(NAMES, seconds=0.5), output.write_text

    def write_and_interrupt(path, text):
        write_text(path, text)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output, "write_text", write_and_interrupt)
        prepare_corpus("speech", root, manifest_directory)
    assert output.find_user_files(manifest_directory, "speech") == []
    (manifest_directory / "test.csv").write_text("mine")
    assert output.find_user_files(manifest_directory, "speech") == ["test.csv"]
