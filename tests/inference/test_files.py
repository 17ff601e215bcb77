"""`dse-sb enhance` on files and directories."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyloudnorm
import pytest
import soundfile

from dse_sb import Enhancer
from dse_sb.cli import enhance, main
from dse_sb.errors import ModelError
from dse_sb.inference.directory_enhancement import enhance_directory
from tests.audio.helpers import decode_media, encode_media, measure_snr_db, read_video_packets
from tests.inference.helpers import (
    COMMAND,
    create_function_enhancer,
    create_noise,
    read_code_blocks,
    read_noisy_speech,
    run_python,
)


@pytest.fixture(autouse=True)
def create_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("noisy.wav", read_noisy_speech(), 16000)


def run_command(arguments):
    return main(["enhance", *arguments.split()])


def copy_input(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("noisy.wav", name)


def read_tree(directory="."):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
    }


def test_documented_commands_and_examples(enhancer):
    copy_input("recordings/a.wav")
    script = 'dse_sb() { "$0" -m dse_sb "$@"; }\n' + read_code_blocks("enhancement.md", "sh")[0].replace(
        "dse-sb", "dse_sb"
    )
    subprocess.run(["sh", "-ec", script, sys.executable], check=True)
    exec("\n".join(read_code_blocks("enhancement.md", "python")), variables := {})
    assert not variables["errors"]
    for name in ("clean.wav", "enhanced.flac", "enhanced/a.wav"):
        np.testing.assert_allclose(soundfile.read(name)[0], variables["enhanced"], atol=1e-4, rtol=0)
    expected = enhancer.enhance_waveform(variables["noisy"], 16000)
    np.testing.assert_allclose(soundfile.read("piped.wav")[0], expected, atol=1e-4, rtol=0)
    for name, loudness_lufs in (("episode.mp3", -16), ("broadcast.wav", -23)):
        samples, sample_rate = soundfile.read(name)
        assert pyloudnorm.Meter(sample_rate).integrated_loudness(samples) == pytest.approx(loudness_lufs, abs=0.3)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_32", "DOUBLE"])
def test_attenuation_limit_of_zero_reproduces_the_file(subtype):
    soundfile.write("a.wav", np.random.default_rng(0).uniform(-1, 1, (70001, 2)), 44100, subtype)
    assert run_command("a.wav -o b.wav --max-attenuation-db 0") == 0
    np.testing.assert_array_equal(soundfile.read("b.wav")[0], soundfile.read("a.wav")[0])


def test_sound_track_of_a_video_is_enhanced(enhancer):
    noisy = np.outer(read_noisy_speech(48000), np.float32([0.5, 0.25]))
    encode_media("a.mov", noisy, 48000, "pcm_s24le", video_codec="libx264")
    assert run_command("a.mov -o b.mov --model live") == 0
    assert read_video_packets("b.mov") == read_video_packets("a.mov")
    assert measure_snr_db(enhancer.enhance_waveform(noisy, 48000), decode_media("b.mov")[0]) > 60


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.wav -o out.wav", "missing.wav: no such file"),
        ("text.wav -o out.wav", "text.wav: not audio"),
        ("empty.wav -o out.wav", "empty.wav: the audio is empty"),
        ("empty.wav -o out.m4a", "empty.wav: the audio is empty"),
        ("nan.wav -o out.flac", "nan.wav: sample 70000 is nan"),
        ("slow.wav -o out.wav", "slow.wav: the sample rate must be"),
        ("wide.wav -o out.wav", "wide.wav: the channel count must be"),
        ("noisy.wav -o out.wav --sample-rate 44", "the sample rate must be"),
        ("noisy.wav -o text.wav", "text.wav exists"),
        ("noisy.wav -o noisy.wav --overwrite", "never overwritten"),
        ("link.wav -o noisy.wav --overwrite", "never overwritten"),
        ("noisy.wav -o . --overwrite", "never overwritten"),
        (". -o . --overwrite", "another directory"),
        ("outer/inner -o outer/inner/inner --overwrite", "below the input directory"),
        ("noisy.wav -o fifo.wav --overwrite", "not a regular file"),
        ("noisy.wav -o out.wav --loudness 16", "such as -16, not 16"),
        ("noisy.wav -o out.wav --loudness nan", "such as -16, not nan"),
        ("noisy.wav -o out.wav --dereverb 2", "dereverb"),
        ("noisy.wav -o out.wav --audio-track 1", "noisy.wav: there is no audio track 1"),
        ("noisy.wav -o out.wav --audio-track 0 1", "holds one audio track"),
        ("noisy.wav -o out.wav --audio-track -1", "indices from 0"),
        ("noisy.wav -o out.wav --raw-format s16le", "only to a pipe"),
        ("noisy.wav -o out.wav --raw-sample-rate 8000", "need --raw-format"),
        ("noisy.wav -o out.wav --copy-other-files", "needs a directory"),
        ("outer/inner -o outer --overwrite", "never overwritten"),
    ],
)
def test_invalid_request_changes_nothing(capsys, arguments, message):
    Path("text.wav").write_text("not audio\n" * 50)
    os.mkfifo("fifo.wav")
    Path("link.wav").symlink_to("noisy.wav")
    soundfile.write("empty.wav", np.zeros(0), 16000)
    soundfile.write("nan.wav", np.r_[np.zeros(70000), np.nan], 16000, "FLOAT")
    soundfile.write("slow.wav", np.zeros(9), 100)
    soundfile.write("wide.wav", np.zeros((9, 65)), 16000)
    copy_input("outer/inner/a.wav", "outer/inner/inner/a.wav")
    files = read_tree()
    assert run_command(arguments) == 1
    assert message in capsys.readouterr().err
    assert read_tree() == files


def test_non_finite_model_output_is_not_written():
    with pytest.raises(ModelError, match="NaN"):
        create_function_enhancer(lambda values: values * np.nan).enhance_file("noisy.wav", "out.wav")
    assert list(read_tree()) == ["noisy.wav"]


def test_directory_is_mirrored_despite_a_bad_file(capsys):
    copy_input("in/a.wav", "in/é/b.WAV", "in/notes.txt", "in/._a.wav", "in/c.wma")
    Path("in/bad.mp3").write_text("text")
    assert run_command("in -o in/out") == 1
    output = capsys.readouterr()
    assert "bad.mp3: not audio" in output.err
    assert output.out == "3 enhanced, 0 skipped, 1 failed, 1 left out (.txt)\n"
    assert set(read_tree("in/out")) == {"a.wav", "é/b.WAV", "c.wma.wav"}

    Path("in/bad.mp3").unlink()
    expected = read_tree("in/out")
    Path("in/out/a.wav").write_text("edited")
    assert run_command("in -o in/out") == 1
    Path("in/out/é/b.WAV").unlink()
    assert run_command("in -o in/out --skip-existing") == 0
    assert read_tree("in/out") == expected | {"a.wav": b"edited"}
    assert run_command("in -o in/out --overwrite") == 1
    assert read_tree("in/out")["a.wav"] == b"edited"
    Path("in/out/a.wav").unlink()
    assert run_command("in -o in/out --overwrite") == 0
    assert read_tree("in/out") == expected


def test_other_files_are_copied_on_request(capsys):
    copy_input("in/a.wav", "in/talk.ts", "in/text/a.txt")
    assert run_command("in -o out --copy-other-files --model live") == 0
    assert capsys.readouterr().out == "2 enhanced, 0 skipped, 0 failed, 1 copied\n"
    assert set(tree := read_tree("out")) == {"a.wav", "talk.ts.mkv", "text/a.txt"}
    assert tree["text/a.txt"] == Path("in/text/a.txt").read_bytes()
    Path("out/text/a.txt").write_text("edited")
    assert run_command("in -o out --copy-other-files --model live") == 1
    assert Path("out/text/a.txt").read_text() == "edited"


def test_damaged_file_is_written_and_named(capsys):
    Path("cut.wav").write_bytes(Path("noisy.wav").read_bytes()[:20044])
    assert run_command("cut.wav -o out/ --max-attenuation-db 0") == 1
    assert "cut.wav: truncated" in capsys.readouterr().err
    np.testing.assert_array_equal(soundfile.read("out/cut.wav")[0], soundfile.read("noisy.wav")[0][:10000])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("a.wav", ("a.wav", 0, None)),
        ("--dereverb a.wav", ("a.wav", 1, None)),
        ("--dereverb -", ("-", 1, None)),
        ("a.wav --dereverb", ("a.wav", 1, None)),
        ("--dereverb 0.5 2024", ("2024", 0.5, None)),
        ("--audio-track 0 2 a.mka", ("a.mka", 0, [0, 2])),
        ("--audio-track 1 --dereverb a.mka --audio-track 2", ("a.mka", 1, [1, 2])),
        ("--dereverb 1", None),
        ("--dereverb a.wav b.wav", None),
        ("--audio-track a.wav", None),
        ("--audio-track 0 a.wav b.wav", None),
    ],
)
def test_input_may_follow_an_option_with_optional_values(arguments, expected):
    enhance.add_arguments(parser := argparse.ArgumentParser())
    parsed = parser.parse_args([*arguments.split(), "-o", "out"])
    with pytest.raises(SystemExit, match="2") if expected is None else contextlib.nullcontext():
        enhance.parse_optional_values(parsed)
        assert (parsed.input, parsed.dereverb, parsed.audio_track) == expected


def test_dereverb_reaches_the_model():
    assert run_command("--dereverb 0.5 noisy.wav -o out.wav") == 0
    expected = Enhancer.from_pretrained("studio", dereverb=0.5).enhance_waveform(soundfile.read("noisy.wav")[0], 16000)
    np.testing.assert_allclose(soundfile.read("out.wav")[0], expected, atol=1e-4, rtol=0)


def test_long_file_of_a_directory_gets_all_threads(monkeypatch):
    enhancer, thread_counts = create_function_enhancer(lambda values: values, thread_count=4), {}

    def record_thread_count(blocks, sample_rate, _, thread_count):
        thread_counts[sample_rate] = thread_count
        return blocks

    monkeypatch.setattr(enhancer, "enhance_blocks", record_thread_count)
    copy_input("in/short.wav")
    soundfile.write("in/long.wav", create_noise(400_000), 8000)
    assert enhance_directory(enhancer, "in", "out").enhanced_count == 2
    assert thread_counts == {8000: 4, 16000: 1}


def test_wav_file_needs_no_heavy_module():
    script = "import sys; from dse_sb.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    modules = set(run_python(script, "enhance", "noisy.wav", "-o", "out.wav").decode().split())
    assert not modules & {"av", "torch", "pandas", "scipy", "speechbrain"}


def test_torchrun_ranks_divide_the_files_and_outlast_a_failure():
    copy_input("in/a.wav", "in/b.wav")
    soundfile.write("in/long.wav", create_noise(16000 * 60), 16000)
    Path("in/bad.wav").write_text("text")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc_per_node=2",
    ]
    result = subprocess.run([*launcher, *COMMAND[1:], "in", "-o", "out"], capture_output=True, text=True)
    assert result.returncode != 0
    assert set(read_tree("out")) == {"a.wav", "b.wav", "long.wav"}
    assert "rank 0 of 2: 2 enhanced, 0 skipped, 0 failed" in result.stdout
    assert "rank 1 of 2: 1 enhanced, 0 skipped, 1 failed" in result.stdout


def test_memory_does_not_grow_with_length(recipe_directory):
    enhancer, peaks = Enhancer.from_pretrained(recipe_directory, thread_count=1, max_attenuation_db=30), []
    for seconds in (20, 60):
        soundfile.write("a.wav", create_noise(seconds * 22050), 22050)
        tracemalloc.start()
        enhancer.enhance_file("a.wav", "b.wav", overwrite=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
