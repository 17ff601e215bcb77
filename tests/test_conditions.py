import pytest

from dse_sb.conditions import read_conditions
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
