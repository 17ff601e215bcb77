"""Checks an installation: `dse-sb enhance` must raise the SNR of a sample, with each model named in the arguments."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

import dse_sb
from dse_sb.audio import read_audio

SPEECH_PATH = Path(__file__).parents[1] / "dse_sb/corpora/demo/speech/test/norman/norman_00.flac"
SUFFIXES = (".wav", ".flac", ".mp3", ".m4a", ".ogg", ".opus")
MIN_SNR_DB = 5


def run_enhance(*arguments: str | Path) -> None:
    """Run the `dse-sb enhance` of this environment."""
    subprocess.run([Path(sys.executable).with_name("dse-sb"), "enhance", "--overwrite", *arguments], check=True)


def check_output(path: Path, clean: np.ndarray, sample_rate: int) -> None:
    """Exit with an error unless the audio in `path` has an SNR of `MIN_SNR_DB` against `clean`."""
    enhanced, output_rate = read_audio(path)
    residual = enhanced[:: output_rate // sample_rate, 0][: len(clean)] - clean
    if not (snr_db := 10 * np.log10(clean.var() / residual.var())) >= MIN_SNR_DB:
        sys.exit(f"{path} has an SNR of {snr_db:.1f} dB: expected at least {MIN_SNR_DB} dB from an input of 0 dB")


def check_models(models: list[str], directory: Path) -> None:
    """Enhance a file with each of `models`, then write and read each of `SUFFIXES` with the last one."""
    clean, sample_rate = soundfile.read(SPEECH_PATH)
    noisy_path = directory / "noisy.wav"
    soundfile.write(noisy_path, clean + np.random.default_rng(0).normal(0, clean.std(), len(clean)), sample_rate)
    for index, model in enumerate(models):
        run_enhance(noisy_path, "-o", directory / f"{index}.wav", "--model", model)
        check_output(directory / f"{index}.wav", clean, sample_rate)
    enhancer = dse_sb.Enhancer.from_pretrained(models[-1])
    for suffix in SUFFIXES:
        enhancer.enhance_file(noisy_path, directory / f"formats/audio{suffix}")
    run_enhance(directory / "formats", "-o", directory / "enhanced", "--max-attenuation-db", "6")
    for suffix in SUFFIXES:
        check_output(directory / f"enhanced/audio{suffix}", clean, sample_rate)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        check_models(sys.argv[1:], Path(temporary_directory))
