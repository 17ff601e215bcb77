import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from scipy.signal import correlate

from tests.integrations.helpers import create_pair, measure_snr_db, read_example

SAMPLE_RATE = 48000
STREAM_OPTIONS = ["--format=s16le", f"--rate={SAMPLE_RATE}", "--channels=1", "--latency-msec=100"]


def wait_until(is_done, description):
    deadline = time.monotonic() + 120
    while not is_done():
        assert time.monotonic() < deadline, f"timeout while waiting for {description}"
        time.sleep(0.1)


def run_pactl(*arguments):
    return subprocess.check_output(["pactl", *arguments], text=True).strip()


def stop_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture
def start_process(monkeypatch):
    """Start a private PulseAudio server whose microphone is the monitor of the sink `room`."""
    # The path of a socket must be short, which that of `tmp_path` is not.
    with TemporaryDirectory() as directory, ExitStack() as stack:

        def start(*arguments, **options):
            process = subprocess.Popen(arguments, start_new_session=True, **options)
            stack.callback(stop_process_group, process)
            return process

        for name in ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "PULSE_RUNTIME_PATH", "PULSE_STATE_PATH"):
            monkeypatch.setenv(name, directory)
        for name in ("PULSE_SERVER", "DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"):
            monkeypatch.setenv(name, f"unix:{directory}/native" if name == "PULSE_SERVER" else "disabled:")
        modules = [
            f"module-null-sink sink_name=room rate={SAMPLE_RATE} channels=1 norewinds=1",
            f"module-native-protocol-unix socket={directory}/native",
        ]
        options = ["-n", "--exit-idle-time=-1", "--disable-shm", "--realtime=no", "--high-priority=no"]
        start("pulseaudio", *options, *(f"--load={module}" for module in modules))
        wait_until(Path(directory, "native").exists, "the server")
        yield start


def measure_best_snr_db(recording, clean):
    """Return the SNR of the part of `recording` that matches `clean` best."""
    offset = correlate(recording.astype(float), clean.astype(float), "valid").argmax()
    return measure_snr_db(recording[offset : offset + len(clean)], clean)


@pytest.mark.skipif(not (shutil.which("pulseaudio") and shutil.which("pactl")), reason="needs PulseAudio")
def test_documented_commands_filter_a_microphone(start_process, tmp_path, monkeypatch):
    noisy, clean = (samples[:, 0] for samples in create_pair(SAMPLE_RATE))
    input_path, output_path = tmp_path / "noisy.raw", tmp_path / "recording.raw"
    np.tile(noisy, 120).tofile(input_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    start_process("pacat", "--device=room", *STREAM_OPTIONS, input_path)
    # A shell that starts pytest in the background makes it, and so its children, ignore SIGINT.
    script = start_process("env", "--default-signal=INT", "bash", "-c", read_example("A microphone on Linux"))
    wait_until(lambda: run_pactl("get-default-source") == "denoised_microphone", "the new default source")
    with output_path.open("wb") as output:
        start_process("parec", *STREAM_OPTIONS, stdout=output)

    def has_enhanced_speech():
        # A busy machine drops audio now and then, so any intact 0.4 s of speech counts.
        recording = np.fromfile(output_path, np.int16)[-2 * SAMPLE_RATE :]
        part = slice(SAMPLE_RATE // 2, SAMPLE_RATE * 9 // 10)
        min_snr_db = max(measure_snr_db(noisy[part], clean[part]), 0) + 3
        return len(recording) > SAMPLE_RATE and measure_best_snr_db(recording, clean[part]) > min_snr_db

    wait_until(has_enhanced_speech, "enhanced speech from the default source")
    os.killpg(script.pid, signal.SIGINT)
    script.wait(60)
    assert run_pactl("get-default-source") == "room.monitor"
    assert "denoised" not in run_pactl("list", "short", "sources")
