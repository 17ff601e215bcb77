"""The baseline of evaluation: a plain loop over `pesq` and `pystoi`, with SI-SDR in NumPy.

Usage: python scoring_loop.py CLEAN_DIRECTORY DIRECTORY...
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
from pesq import pesq
from pystoi import stoi


def score_directory(clean_directory: Path, directory: Path) -> np.ndarray:
    """Return the mean PESQ, STOI, ESTOI and SI-SDR of the 16 kHz mono WAV files in `directory`."""
    rows = []
    for path in sorted(directory.glob("*.wav")):
        (clean, rate), (estimate, _) = soundfile.read(clean_directory / path.name), soundfile.read(path)
        row = [pesq(rate, clean, estimate, "wb"), stoi(clean, estimate, rate), stoi(clean, estimate, rate, True)]
        clean, estimate = clean - clean.mean(), estimate - estimate.mean()
        target = clean * np.sum(clean * estimate) / np.sum(clean**2)
        rows.append([*row, 10 * np.log10(np.sum(target**2) / np.sum((estimate - target) ** 2))])
    return np.mean(rows, axis=0)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(name, score_directory(Path(sys.argv[1]), Path(name)))
