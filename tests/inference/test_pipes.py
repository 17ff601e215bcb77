"""`dse-sb enhance` on pipes, on live recordings, and on a disk that fills."""

import io
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

from dse_sb.audio import DamagedAudioError, read_audio
from dse_sb.audio.formats import WRITABLE_SUFFIXES
from dse_sb.errors import AudioError, ModelError
from dse_sb.inference.file_enhancement import FileOptions, enhance_file
from tests.audio.writing_helpers import copy_audio
from tests.inference.helpers import COMMAND, create_noise, read_noisy_speech

STREAM_HEADER = b"RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0\1\0\1\0\x80\x3e\0\0\0\x7d\0\0\2\0\x10\0data\xff\xff\xff\xff"
TIMEOUT_SECONDS = 120
SAMPLES = (32768 * read_noisy_speech()).astype(np.int16)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def set_standard_input(monkeypatch):
    def replace_stream(data):
        Path("stdin").write_bytes(data)
        monkeypatch.setattr(sys, "stdin", Path("stdin").open())  # noqa: SIM115

    return replace_stream


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("header", "options"), [(STREAM_HEADER, ""), (b"", "--raw-format s16le --raw-sample-rate 16000")]
)
def test_pipe_returns_audio_of_the_live_model_before_its_input_ends(enhancer, header, options):
    noisy, command = SAMPLES[:4096], [*COMMAND, "-", "-o", "-", *options.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        os.write(process.stdin.fileno(), header + noisy.tobytes())
        head = process.stdout.read(len(header) + 2 * (len(noisy) - 512))
        watchdog.cancel()
        process.stdin.close()
        data = head + process.stdout.read()
    assert process.returncode == 0
    enhanced = soundfile.read(io.BytesIO(data), dtype="int16")[0] if header else np.frombuffer(data, "<i2")
    np.testing.assert_allclose(enhanced, enhancer.enhance_waveform(noisy, 16000), atol=1)


@pytest.mark.parametrize(
    ("numbers", "name", "status"),
    [
        ([signal.SIGINT], "a.wav", 0),
        ([signal.SIGINT, signal.SIGINT], "a.flac", 130),
        ([signal.SIGTERM], "a.wav", 143),
        ([signal.SIGHUP], "a.m4a", 129),
        ([signal.SIGKILL], "a.wav", -9),
    ],
)
def test_recording_survives_a_signal(numbers, name, status):
    command, path = [*COMMAND, "-", "-o", name, "--max-attenuation-db", "0"], Path(name)
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), STREAM_HEADER + SAMPLES.tobytes())
        wait_until(lambda: path.exists() and (status != -9 or path.stat().st_size > 2 * (len(SAMPLES) - 512)))
        for number in numbers:
            time.sleep(0.3)
            process.send_signal(number)
        if status:
            process.wait(TIMEOUT_SECONDS)
    assert (process.returncode, list(Path().iterdir())) == (status, [path])
    recorded = read_audio(path)[0][:, 0]
    assert len(SAMPLES) - 512 * (status == -9) <= len(recorded) <= len(SAMPLES)
    assert np.corrcoef(recorded, SAMPLES[: len(recorded)])[0, 1] > 0.95


@pytest.mark.parametrize("suffix", sorted(WRITABLE_SUFFIXES - {".aac"}))
@pytest.mark.parametrize("error_type", [ModelError, KeyboardInterrupt])
def test_recording_survives_an_error(set_standard_input, suffix, error_type):
    def fail_at_the_end(blocks, *_):
        yield from blocks
        raise error_type

    set_standard_input(STREAM_HEADER + SAMPLES.tobytes())
    with pytest.raises(error_type):
        enhance_file(fail_at_the_end, Path("-"), Path(f"a{suffix}"), FileOptions())
    samples, sample_rate = read_audio(f"a{suffix}")
    assert len(samples) * 16000 == len(SAMPLES) * sample_rate


def test_recording_goes_on_after_an_invalid_sample(set_standard_input):
    samples = create_noise(8000)
    samples[5000] = np.nan
    soundfile.write(file := io.BytesIO(), samples, 16000, "FLOAT", format="WAV")
    set_standard_input(file.getvalue())
    with pytest.raises(DamagedAudioError, match="sample 5000 is nan"):
        copy_audio("-", "a.wav")
    np.testing.assert_array_equal(soundfile.read("a.wav")[0], np.nan_to_num(samples))


@pytest.mark.parametrize(("data", "name"), [(STREAM_HEADER, "a.wav"), (STREAM_HEADER + bytes(999), "a.opus")])
def test_recording_that_cannot_start_keeps_the_previous_file(set_standard_input, data, name):
    Path(name).write_text("previous")
    set_standard_input(data)
    with pytest.raises(AudioError, match=r"empty|no sample rate"):
        copy_audio("-", name, overwrite=True, sample_rate=44100)
    assert Path(name).read_text() == "previous"


def test_recording_is_normalized_once_it_has_ended(set_standard_input):
    import pyloudnorm

    set_standard_input(STREAM_HEADER + SAMPLES.tobytes())
    samples = soundfile.read(copy_audio("-", "a.wav", loudness_lufs=-30))[0]
    assert (len(samples), pyloudnorm.Meter(16000).integrated_loudness(samples)) == (
        len(SAMPLES),
        pytest.approx(-30, abs=0.3),
    )


def copy_with_size_limit(source, output, max_bytes):
    """Run `copy_audio` as on a disk that has room for `max_bytes`, and return its error."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises((AudioError, OSError)) as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
        try:
            copy_audio(source, output)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    return str(error.value)


@pytest.mark.parametrize("suffix", sorted(WRITABLE_SUFFIXES))
@pytest.mark.parametrize("missing_bytes", [1, 3000])
def test_full_disk_is_an_error_and_leaves_no_file(suffix, missing_bytes):
    soundfile.write("in.wav", SAMPLES, 16000)
    size = copy_audio("in.wav", f"whole{suffix}").stat().st_size
    assert f"out{suffix}" in copy_with_size_limit("in.wav", f"out{suffix}", size - missing_bytes)
    assert {path.name for path in Path().iterdir()} == {"in.wav", f"whole{suffix}"}


def test_recording_keeps_what_fits_on_a_full_disk(set_standard_input):
    samples = np.tile(SAMPLES, 10)
    set_standard_input(STREAM_HEADER + samples.tobytes())
    assert "a.wav" in copy_with_size_limit("-", "a.wav", 20081)
    np.testing.assert_array_equal(soundfile.read("a.wav", dtype="int16")[0], samples[:10000])
