import pytest

from dse_sb.errors import CorpusError
from dse_sb.evaluation.transcripts import read_transcripts

NAMES = ["a.wav", "sub/b.flac", "c.wav"]
EXPECTED = {"a.wav": "Hello, world", "sub/b.flac": "Étude two"}


@pytest.mark.parametrize(
    "text",
    [
        "a Hello, world\n\nb\tÉtude two\n",
        "\ufeffa|Hello, wrld|Hello, world\r\nb|Étude two\r\n",
        'file,transcript\na.wav,"Hello, world"\nsub/b.flac,Étude two\n',
        "My corpus\n\nText;ID\nHello, world;a\n;\nÉtude two;sub\\b\n",
    ],
)
def test_lists_and_tables_give_the_same_transcripts(tmp_path, text):
    (tmp_path / "list.txt").write_text(text, "utf-8", newline="")
    assert read_transcripts(tmp_path / "list.txt", NAMES) == EXPECTED


def test_a_directory_holds_side_files_and_librispeech_lists(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "a.txt").write_text("Hello, world\n")
    (tmp_path / "sub/1-2.trans.txt").write_text("b Étude two\n", "utf-8")
    assert read_transcripts(tmp_path, NAMES) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"c one\nc two\n", "line 2: c already has"), (b"b one\n", "matches both"), (b"a \xe9\n", "not UTF-8")],
)
def test_ambiguous_lists_are_refused(tmp_path, content, message):
    (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(CorpusError, match=message):
        read_transcripts(tmp_path / "list.txt", [*NAMES, "other/b.wav"])
