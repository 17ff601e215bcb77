"""The embedded demo corpus: synthetic speech and noise at 16 kHz, written by `data_prep/generate_demo.py`."""

from pathlib import Path

SPEECH_DIRECTORY = Path(__file__).parent / "speech"
NOISE_DIRECTORY = Path(__file__).parent / "noise"
