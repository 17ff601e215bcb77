"""`dse-sb enhance` on files, directories and pipes."""

import io
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from dse_sb import Enhancer
from dse_sb.cli import main
from dse_sb.errors import ModelError
from tests.audio.helpers import decode_media, encode_media, measure_snr_db, read_video_packets
from tests.inference.helpers import COMMAND, create_function_enhancer, create_noise, read_code_blocks, read_noisy_speech

STREAM_HEADER = b"RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0\1\0\1\0\x80\x3e\0\0\0\x7d\0\0\2\0\x10\0data\xff\xff\xff\xff"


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


def test_documented_commands_and_examples():
    copy_input("recordings/a.wav")
    script = 'dse_sb() { "$0" -m dse_sb "$@"; }\n' + read_code_blocks("enhancement.md", "sh")[0].replace(
        "dse-sb", "dse_sb"
    )
    subprocess.run(["sh", "-ec", script, sys.executable], check=True)
    exec("\n".join(read_code_blocks("enhancement.md", "python")), variables := {})
    assert not variables["errors"]
    np.testing.assert_allclose(np.concatenate(variables["outputs"]), variables["enhanced"], atol=1e-5, rtol=0)
    for name in ("clean.wav", "piped.wav", "enhanced.flac", "enhanced/a.wav"):
        np.testing.assert_allclose(soundfile.read(name)[0], variables["enhanced"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_32", "DOUBLE"])
def test_attenuation_limit_of_zero_reproduces_the_file(subtype):
    soundfile.write("a.wav", np.random.default_rng(0).uniform(-1, 1, (70001, 2)), 44100, subtype)
    assert run_command("a.wav -o b.wav --max-attenuation-db 0") == 0
    np.testing.assert_array_equal(soundfile.read("b.wav")[0], soundfile.read("a.wav")[0])


def test_sound_track_of_a_video_is_enhanced(enhancer):
    noisy = np.outer(read_noisy_speech(48000), np.float32([0.5, 0.25]))
    encode_media("a.mov", noisy, 48000, "pcm_s24le", video_codec="libx264")
    assert run_command("a.mov -o b.mov") == 0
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
        ("outer/inner -o outer --overwrite", "never overwritten"),
    ],
)
def test_invalid_request_changes_nothing(capsys, arguments, message):
    Path("text.wav").write_text("not audio\n" * 50)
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
    assert "bad.mp3: not audio" in capsys.readouterr().err
    assert set(read_tree("in/out")) == {"a.wav", "é/b.WAV", "c.wma.wav"}

    Path("in/bad.mp3").unlink()
    expected = read_tree("in/out")
    Path("in/out/a.wav").write_text("edited")
    assert run_command("in -o in/out") == 1
    Path("in/out/é/b.WAV").unlink()
    assert run_command("in -o in/out --skip-existing") == 0
    assert read_tree("in/out") == expected | {"a.wav": b"edited"}
    assert run_command("in -o in/out --overwrite") == 0
    assert read_tree("in/out") == expected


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


def test_pipe_returns_audio_before_its_input_ends(enhancer):
    noisy = soundfile.read("noisy.wav", dtype="int16")[0][:4096]
    with subprocess.Popen([*COMMAND, "-", "-o", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        os.write(process.stdin.fileno(), STREAM_HEADER + noisy.tobytes())
        head = process.stdout.read(len(STREAM_HEADER) + 2 * (len(noisy) - 512))
        watchdog.cancel()
        process.stdin.close()
        tail = process.stdout.read()
    assert process.returncode == 0
    enhanced = soundfile.read(io.BytesIO(head + tail), dtype="int16")[0]
    np.testing.assert_allclose(enhanced, enhancer.enhance_waveform(noisy, 16000), atol=1)


@pytest.mark.parametrize(("number", "status", "names"), [(signal.SIGINT, 0, {"a.wav"}), (signal.SIGTERM, 130, set())])
def test_ctrl_c_saves_a_recording_and_sigterm_leaves_no_partial_file(number, status, names):
    with subprocess.Popen([*COMMAND, "-", "-o", "out/a.wav"], stdin=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), STREAM_HEADER + bytes(9000))
        while process.poll() is None and not any(read_tree("out").values()):
            time.sleep(0.02)
        process.send_signal(number)
    assert (process.returncode, set(read_tree("out"))) == (status, names)


def test_memory_does_not_grow_with_length(recipe_directory):
    enhancer, peaks = Enhancer.from_pretrained(recipe_directory, thread_count=1, max_attenuation_db=30), []
    for seconds in (20, 60):
        soundfile.write("a.wav", create_noise(seconds * 22050), 22050)
        tracemalloc.start()
        enhancer.enhance_file("a.wav", "b.wav", overwrite=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
