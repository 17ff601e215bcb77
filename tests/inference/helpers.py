import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from dse_sb import Enhancer
from dse_sb.audio import find_audio_files, read_audio, resample_audio
from dse_sb.corpora.demo import SPEECH_DIRECTORY
from dse_sb.inference.model_settings import ModelKind, read_model_settings

ROOT = Path(__file__).parents[2]
FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "format_1"
RECIPES = ("dae_logmel", "dae_power", "dae_logmag", "waveunet", "dae_recurrent")
COMMAND = (sys.executable, "-m", "dse_sb", "enhance")


def create_noise(shape, level=0.02, seed=0):
    return level * np.random.default_rng(seed).standard_normal(shape, np.float32)


def read_noisy_speech(sample_rate=16000, seconds=1.3):
    speech = resample_audio(read_audio(find_audio_files(SPEECH_DIRECTORY)[0])[0][:, 0], 16000, sample_rate)
    speech = speech[: round(seconds * sample_rate) + 1]
    return speech + create_noise(len(speech))


def run_stream(stream, chunks):
    return np.concatenate([*map(stream.process_chunk, chunks), stream.flush_output()])


def run_python(script, *arguments):
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], check=True, stdout=subprocess.PIPE
    ).stdout


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


class FunctionNetwork:
    """A stateless network whose result is known in closed form."""

    def __init__(self, function):
        self.function = function

    def create_runner(self):
        return lambda values: np.array(self.function(values))

    def run_batch(self, runners, values):
        return runners[0](values)


def create_function_enhancer(function, is_spectral=True, kind=ModelKind.CAUSAL, **options):
    """Return an `Enhancer` that applies `function` to complex frames, `[1, n, bins]`, or to blocks of samples."""
    settings = replace(read_model_settings(FIXTURE_DIRECTORY), kind=kind)
    if not is_spectral:
        settings = replace(settings, bin_count=None, block_samples=1000, delay_samples=0)
    return Enhancer(settings, FunctionNetwork(function), **options)
