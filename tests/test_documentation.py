import re
import shlex
import shutil
from pathlib import Path

import pytest

from dse_sb import cli
from dse_sb.audio import find_audio_files, read_audio, write_audio
from dse_sb.corpora.demo import NOISE_DIRECTORY, SPEECH_DIRECTORY
from dse_sb.data.noise import mix_pair
from dse_sb.training.recipe import load_recipe

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/**/*.md")]
PRECEDING_COMMANDS = {
    "docs/evaluation.md": [
        "prepare pairs --clean clean --noisy noisy -o manifests",
        "train dae_logmel --number_of_epochs 1 --output_directory results/run",
    ]
}


def read_commands(page):
    blocks = re.findall(r"```(?:sh|bash)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("python train.py", "dse-sb train").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dse-sb ")]


def write_named_inputs(directory):
    noise_path = find_audio_files(NOISE_DIRECTORY / "train")[0]
    noise = read_audio(noise_path)[0][:, 0]
    for index, path in enumerate(find_audio_files(SPEECH_DIRECTORY)[::16]):
        noisy, clean = mix_pair(read_audio(path)[0][:32000, 0], noise, 5)
        outputs = {f"LibriSpeech/dev-clean/{index}/1/{index}-1-0000.flac": clean, "noisy.wav": noisy}
        outputs |= {f"{name}/{index}.wav": clean for name in ("speech", "clean")}
        outputs |= {f"{name}/{index}.wav": noisy for name in ("noisy", "tool")}
        outputs |= {f"{name}/ch01.wav": noise.repeat(4) for name in ("DEMAND/TBUS", "noise")}
        for name, waveform in outputs.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            write_audio(directory / name, waveform, 16000)
    shutil.copytree(ROOT / "hparams", directory / "hparams")
    shutil.copytree(ROOT / "dse_sb/pretrained/live", directory / "OUT/model")


@pytest.mark.parametrize("page", ["README.md", "docs/training.md", "docs/data.md", "docs/evaluation.md"])
def test_commands_succeed(page, tmp_path, monkeypatch):
    write_named_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    commands = read_commands(page)
    assert commands
    for arguments in map(str.split, PRECEDING_COMMANDS.get(page, ())):
        assert cli.main(arguments) == 0
    for arguments in commands:
        if "--download" in arguments:
            assert load_recipe(arguments[1], arguments[2:]).settings["download"]
            continue
        arguments = [str(match) for word in arguments for match in (Path().glob(word) if "*" in word else [word])]
        is_training = arguments[0] == "train" and "--help" not in arguments
        assert cli.main([*arguments, *["--number_of_epochs", "1"] * is_training]) == 0, arguments


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def is_link_valid(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not target.exists() or not anchor:
        return target.exists()
    headings = re.findall(r"^#+ (.+)", read_prose(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", read_prose(page))
    assert [link for link in links if not is_link_valid(page, link)] == []
