import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from dse_sb.cli import main


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_run(name, pesq, seed=1, width=48, noisy_pesq=1.5, **settings):
    """Write the two files of a run, with the keys that they had in 0.4.0."""
    Path(name, "test").mkdir(parents=True)
    model = {"class": "Model", "arguments": {"width": width, "depth": 3}}
    settings |= {"seed": seed, "model": model, "lr": 0.001, "output_directory": name}
    Path(name, "run.json").write_text(json.dumps({"settings": settings}))
    summary = {"file_count": 9, "noisy": {"pesq": noisy_pesq, "stoi": None}, "enhanced": {"pesq": pesq, "stoi": None}}
    Path(name, "test/summary.json").write_text(json.dumps(summary))
    return name


def read_rows():
    with Path("comparison/comparison.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_seeds_share_a_row_and_only_differing_settings_are_columns(capsys):
    runs = [write_run("a", 2.0), write_run("wide", 3.0, width=64), write_run("b", 2.5, 2), write_run("c", 3.0, 3)]
    assert main(["compare", *runs]) == 0
    assert read_rows() == [
        ["run", "seeds", "model.width", "pesq", "pesq_std"],
        ["noisy", "", "", "1.5", ""],
        ["a, b, c", "1, 2, 3", "48", "2.5", "0.5"],
        ["wide", "1", "64", "3.0", ""],
    ]
    output = capsys.readouterr().out
    assert output == Path("comparison/comparison.md").read_text("utf-8")
    assert "2.500 ± 0.500" in output
    assert r"a, b, c & 1, 2, 3 & 48 & 2.500 $\pm$ 0.500 \\" in Path("comparison/comparison.tex").read_text("utf-8")


def test_runs_on_other_test_sets_get_their_own_noisy_rows(capsys):
    assert main(["compare", write_run("a", 2.0), write_run("b", 3.0, noisy_pesq=2.5, snrs_db=[20])]) == 0
    assert [row[0] for row in read_rows()[1:]] == ["noisy of a", "noisy of b", "a", "b"]
    assert "different test sets" in capsys.readouterr().out


def test_names_and_values_stay_text():
    value = r"=a|*b*_<i>_ & \input{c} 5%"
    assert main(["compare", write_run("a_b", 2.0, note=value), write_run("c", 2.0)]) == 0
    assert read_rows()[2][2] == f"'{value}"
    page = MarkdownIt().enable("table").render(Path("comparison/comparison.md").read_text("utf-8"))
    assert r"<td>=a|*b*_&lt;i&gt;_ &amp; \input{c} 5%</td>" in page
    assert r"\& \textbackslash{}input\{c\} 5\%" in Path("comparison/comparison.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing is not a run directory"),
        (["./a"], "given twice"),
        (["unfinished"], "unfinished has no test/summary.json"),
        (["corrupt"], "summary.json is corrupt"),
        (["--metrics", "wer"], "no run has the metric wer"),
    ],
)
def test_invalid_runs_are_refused(arguments, message, capsys):
    Path(write_run("unfinished", 2.0), "test/summary.json").unlink()
    Path(write_run("corrupt", 2.0), "test/summary.json").write_text("[]")
    assert main(["compare", write_run("a", 2.0), *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("comparison").exists()


def test_the_parser_imports_no_package_that_the_runtime_lacks():
    code = "import sys, dse_sb.cli; dse_sb.cli.build_parser();"
    code += "print(*{'torch', 'pandas', 'speechbrain'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
