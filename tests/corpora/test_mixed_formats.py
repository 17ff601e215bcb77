"""Training runs on a corpus that mixes the kinds of file that people have."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dse_sb.audio import read_audio
from dse_sb.corpora import read_manifest
from tests.audio.reading_helpers import encode_file, write_sndfile

ROOT = Path(__file__).parents[2]
SECONDS = 3


def join_halves(path, create_file, first_rate, second_rate, seed):
    """Write a file of two parts, as `cat` makes it."""
    parts = [
        create_file(path, rate, seconds=SECONDS / 2, seed=seed + index).read_bytes()
        for index, rate in enumerate((first_rate, second_rate))
    ]
    path.write_bytes(b"".join(parts))


def write_formats(directory, seed):
    """Write ten intact files of about `SECONDS`, with audio that no other `seed` has."""
    directory.mkdir(parents=True)
    options = {"seconds": SECONDS + seed / 100, "seed": seed}
    write_sndfile(directory / "0.flac", 48000, 2, subtype="PCM_24", **options)
    encode_file(directory / "1.mp3", "libmp3lame", 44100, 2, write_xing="0", **options)
    encode_file(directory / "2.m4a", "aac", 44100, **options)
    encode_file(directory / "3.opus", "libopus", 16000, **options)
    encode_file(directory / "4.wav", "libopus", 48000, format="webm", **options)
    encode_file(directory / "5.wav", "adpcm_ima_wav", 8000, **options)
    encode_file(directory / "6.ts", "aac", 16000, **options)
    join_halves(directory / "7.ogg", write_sndfile, 16000, 44100, seed)
    join_halves(directory / "8.flac", write_sndfile, 16000, 16000, seed)
    content = write_sndfile(directory / "9.wav", **options).read_bytes()
    (directory / "9.wav").write_bytes(content[:40] + bytes(4) + content[44:])


def test_recipe_trains_on_mixed_formats(tmp_path):
    for seed, name in enumerate(("speech/ann", "speech/bob", "speech/eve", "noise")):
        write_formats(tmp_path / name, seed)
    content = write_sndfile(path := tmp_path / "speech/ann/cut.wav").read_bytes()
    path.write_bytes(content[:50000])
    settings = {
        "data_directory": tmp_path / "speech",
        "noise_directory": tmp_path / "noise",
        "output_directory": tmp_path / "run",
        "hidden_sizes": "[16]",
        "number_of_epochs": 2,
        "batch_size": 2,
        "segment_seconds": 1,
        "valid_metric": "si_sdr",
        "device": "cpu",
        "worker_count": 0,
    }
    command = [sys.executable, "train.py", "hparams/dae_logmel.yaml", *(f"--{k}={v}" for k, v in settings.items())]
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert "ann/cut.wav: truncated" in result.stdout
    assert f"Skipped {tmp_path}" not in result.stdout
    rows = pd.concat(map(read_manifest, (tmp_path / "run/manifests").glob("*.csv")))
    assert len(rows) == 40
    assert rows["duration"].tolist() == pytest.approx([SECONDS] * 40, abs=0.2)
    assert rows["stop"].tolist() == [len(read_audio(path)[0]) for path in rows["wav"]]
    scores = pd.read_csv(tmp_path / "run/test/scores.csv")["enhanced_si_sdr"]
    assert len(scores) >= 10
    assert np.isfinite(scores).all()
