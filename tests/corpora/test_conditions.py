import pytest

from dse_sb.corpora.conditions import read_conditions
from dse_sb.errors import CorpusError


@pytest.mark.parametrize(
    "text",
    [
        "take 1 bus 1.750000e+01\nb cafe -2.5\n",
        "\ufefftake 1,bus,17.5\r\n,,\r\nb,cafe,-2.5\r\n",
        'Conditions of the test set\n\nName;Noise type;SNR (dB)\n"take 1";bus;17,5;\nb;cafe;\u22122,5;\n',
        "name\tnoise_type\tsnr_db\ntake 1\tbus\t17.5\nname\tnoise_type\tsnr_db\nb\tcafe\t-2.5",
        "take 1 | bus | 17.5\n  b cafe -2,5\n",
    ],
)
def test_each_spelling_gives_the_same_conditions(text, tmp_path):
    (path := tmp_path / "log.txt").write_text(text, "utf-8")
    assert read_conditions(path) == {"take 1": ("bus", 17.5), "b": ("cafe", -2.5)}


@pytest.mark.parametrize("line", ["b cafe", "b cafe nan", "b,5,cafe", "b;cafe;5;6"])
def test_an_invalid_row_is_named(line, tmp_path):
    (path := tmp_path / "log.txt").write_text(f"name noise snr\n{line}\n")
    with pytest.raises(CorpusError, match=r"log\.txt, line 2: expected"):
        read_conditions(path)


def test_a_name_may_contain_delimiters(tmp_path):
    (path := tmp_path / "log.txt").write_text("one,two,three bus 5\n")
    assert read_conditions(path) == {"one,two,three": ("bus", 5.0)}


def test_named_columns_may_be_in_any_order(tmp_path):
    (path := tmp_path / "log.csv").write_text("speaker,SNR [dB],File name,Noise\nann,5 dB,a,bus\n")
    assert read_conditions(path) == {"a": ("bus", 5.0)}


@pytest.mark.parametrize("name", ["day/a.wav", "day/a", "day\\a.flac", "./day/a.wav", "a", "a.wav"])
def test_row_names_a_file_by_path_or_file_name(tmp_path, name):
    (path := tmp_path / "log.txt").write_text(f"{name} bus 5\nb.1 cafe 0\nof_another_subset car 9\n")
    assert read_conditions(path, ["day/a.wav", "b.1.wav"]) == {"day/a.wav": ("bus", 5.0), "b.1.wav": ("cafe", 0.0)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x/one bus 5\ny/two bus 5\nx/one cafe 0\n", "line 3: 'x/one.wav' already has a row, line 1"),
        ("x/one bus 5\nx/one.wav bus 5\n", "line 2: 'x/one.wav' already has a row, line 1"),
        ("other bus 5\nx/one bus 5\ny/twoo bus 5\n", "line 3: 'y/twoo' names none of the files, and y/two.wav has no"),
        ("other bus 5\n", "names none of the files, such as x/one.wav: line 1 has 'other'"),
        ("two bus 5\n", "line 1: 'two' may be y/two.wav or z/two.wav"),
    ],
)
def test_repeated_misspelled_or_ambiguous_name_is_an_error(tmp_path, text, message):
    (path := tmp_path / "log.txt").write_text(text)
    with pytest.raises(CorpusError, match=message):
        read_conditions(path, ["x/one.wav", "y/two.wav", "z/two.wav"])
