"""Enhancement of files, through each interface, beside RNNoise's C call and SpeechBrain's inference interface.

`python -m benchmarks.enhancement SPEECH_DIRECTORY` prints what does not fit the table: the fraction of the processor's
arithmetic peak, and the memory for an hour beside that for a minute.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from speechbrain.inference import WaveformEnhancement
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import rnnoise
from benchmarks.export import save_recipe_models
from benchmarks.harness import Case, Context, run_python, time_call
from benchmarks.streaming import SAMPLE_RATES, SMALL_SECONDS, read_noisy_speech
from dse_sb import Enhancer
from dse_sb.audio import write_audio
from dse_sb.inference.directory_enhancement import enhance_directory
from dse_sb.inference.export import export_speechbrain, write_model_graph
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.inference.model_settings import SHIPPED_MODELS

MODEL_NAMES = ("live", "studio")
RNNOISE_SCRIPT = """import sys, soundfile
from benchmarks.rnnoise import enhance_waveform
waveform, sample_rate = soundfile.read(sys.argv[1], dtype="float32")
soundfile.write(sys.argv[2], enhance_waveform(waveform, sample_rate), sample_rate)"""
SPEECHBRAIN_SCRIPT = """import sys
from speechbrain.inference.enhancement import WaveformEnhancement
WaveformEnhancement.from_hparams(sys.argv[1], run_opts={"device": "cpu"}).enhance_file(*sys.argv[2:])"""
MEMORY_SCRIPT = """import re, sys, pathlib
from dse_sb.cli import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])"""


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the cases for 10 s of audio times `context.scale`."""
    seconds, directory = SMALL_SECONDS * context.scale, context.work_directory
    single, dual = (Enhancer.from_pretrained(thread_count=count) for count in (1, 2))
    waveforms = {rate: read_noisy_speech(context.speech_directory, seconds, rate) for rate in SAMPLE_RATES}
    frames = rnnoise.split_frames(waveforms[48000], 48000)
    baseline = ("RNNoise, C call", lambda: rnnoise.RnnoiseStream().process_frames(frames))
    for rate, waveform in waveforms.items():
        write_audio(directory / f"{rate}.wav", waveform, rate)
    for name in MODEL_NAMES:
        enhancer = Enhancer.from_pretrained(name, thread_count=1)
        for rate in SAMPLE_RATES:
            run = partial(enhancer.enhance_file, directory / f"{rate}.wav", directory / "out.wav", overwrite=True)
            yield Case(f"{name}, WAV file, {rate // 1000} kHz, one core", run, *baseline)
        paths = (directory / "16000.wav", directory / "out.wav")
        options = ("-o", paths[1], "--overwrite", "--model", name)
        run_command = partial(run_python, "-m", "dse_sb", "enhance", paths[0], *options)
        run_script = partial(run_python, "-c", RNNOISE_SCRIPT, *paths)
        yield Case(f"{name}, command line, launch to exit", run_command, "RNNoise script", run_script)

    stereo = np.stack([waveforms[48000], waveforms[48000][::-1]], 1)
    write_audio(directory / "stereo.wav", np.tile(stereo, (3, 1)), 48000)
    for index in range(8 * context.scale):
        write_audio(directory / "in" / f"{index}.wav", waveforms[16000][: 5 * 16000], 16000)
    for name, function, input_name, output_name in (
        ("stereo file", Enhancer.enhance_file, "stereo.wav", "out.wav"),
        ("directory", enhance_directory, "in", "out"),
    ):
        run_dual, run_single = (
            partial(function, enhancer, directory / input_name, directory / output_name, overwrite=True)
            for enhancer in (dual, single)
        )
        yield Case(f"live, {name}, two cores", run_dual, "one core", run_single, "Two cores give at most 2")
    yield from create_recipe_cases(directory, waveforms[16000])


def save_trained_directories(directory: Path) -> Iterator[Path]:
    """Yield a model directory for each recipe, with the graph that training writes."""
    for model_directory in save_recipe_models(directory):
        write_model_graph(model_directory)
        yield model_directory


def create_recipe_cases(directory: Path, waveform: np.ndarray) -> Iterator[Case]:
    """Yield each recipe's model on one core, beside the same model in SpeechBrain's `WaveformEnhancement`."""
    torch.set_num_threads(1)
    paths = (directory / "16000.wav", directory / "out.wav")
    for model_directory in save_trained_directories(directory):
        name = model_directory.name
        export_speechbrain(model_directory, exported_directory := model_directory / "speechbrain")
        interface = WaveformEnhancement.from_hparams(str(exported_directory), run_opts={"device": "cpu"})
        enhancer = Enhancer.from_pretrained(model_directory, thread_count=1)
        yield Case(
            f"{name}, array",
            partial(enhancer.enhance_waveform, waveform, 16000),
            "SpeechBrain enhance_batch",
            partial(interface.enhance_batch, torch.from_numpy(waveform)[None]),
        )
        options = ("-o", paths[1], "--overwrite", "--model", model_directory)
        yield Case(
            f"{name}, command line",
            partial(run_python, "-m", "dse_sb", "enhance", paths[0], *options),
            "SpeechBrain script",
            partial(run_python, "-c", SPEECHBRAIN_SCRIPT, exported_directory, *paths),
        )


def print_arithmetic_rate(speech_directory: Path) -> None:
    """Print the rate of the network's matrix arithmetic beside that of a large float32 matrix product."""
    torch.set_num_threads(1)
    waveform, enhancer = read_noisy_speech(speech_directory, 60), Enhancer.from_pretrained(thread_count=1)
    # The counter sees an LSTM's matrix products only without oneDNN's fused operator.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), FlopCounterMode(display=False) as counter:
        load_denoiser()(torch.from_numpy(waveform[: 4 * 16000])[None])
    operation_count = counter.get_total_flops() / 4
    rate = 60 * operation_count / min(time_call(partial(enhancer.enhance_waveform, waveform, 16000)) for _ in range(5))
    # Process time counts all BLAS threads, so the result is per core.
    matrix, peak = np.ones((1024, 1024), np.float32), 0.0
    for _ in range(20):
        start_time = time.process_time()
        np.matmul(matrix, matrix)
        peak = max(peak, 2 * 1024**3 / (time.process_time() - start_time))
    print(f"{operation_count / 1e6:.0f} MFLOP/s of audio at {rate / 1e9:.1f} GFLOP/s; SGEMM {peak / 1e9:.0f} GFLOP/s")


def print_memory(speech_directory: Path) -> None:
    """Print the command's peak resident memory for a minute and for an hour, with each model. Linux only."""
    with tempfile.TemporaryDirectory() as name:
        directory, minute = Path(name), read_noisy_speech(speech_directory, 60)
        for minute_count in (1, 60):
            with soundfile.SoundFile(directory / f"{minute_count}.wav", "w", 16000, 1) as file:
                for _ in range(minute_count):
                    file.write(minute)
        for model_directory in [*map(SHIPPED_MODELS.__getitem__, MODEL_NAMES), *save_trained_directories(directory)]:
            arguments = ("-o", directory / "out.wav", "--overwrite", "--model", model_directory)
            sizes = [
                int(run_python("-c", MEMORY_SCRIPT, "enhance", directory / f"{n}.wav", *arguments)) for n in (1, 60)
            ]
            print(
                f"{model_directory.name}: {sizes[0] / 1024:.0f} MiB for a minute, {sizes[1] / 1024:.0f} MiB for an hour"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech_directory", type=Path)
    for print_figures in (print_arithmetic_rate, print_memory):
        print_figures(parser.parse_args().speech_directory)
