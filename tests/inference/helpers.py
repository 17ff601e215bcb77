import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from dse_sb import Enhancer
from dse_sb.audio import find_audio_files, read_audio, resample_audio
from dse_sb.corpora.demo import SPEECH_DIRECTORY
from dse_sb.inference.model_settings import read_model_settings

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

    def __init__(self, function, item_shape):
        self.function, self.item_shape = function, item_shape

    def create_runner(self):
        return self.function


def create_function_enhancer(function, is_spectral=True, **options):
    """Return an `Enhancer` that applies `function` to 16 kHz spectra, `[1, n, 2, 256]`, or to blocks of samples."""
    settings = read_model_settings(FIXTURE_DIRECTORY)
    if not is_spectral:
        settings = replace(settings, config={"extractor": {"class": ""}}, block_samples=1000, delay_samples=0)
    return Enhancer(settings, FunctionNetwork(function, (2, 256) if is_spectral else ()), **options)
