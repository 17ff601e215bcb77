from functools import cache

import numpy as np
import soundfile

from dse_sb.audio import find_audio_files
from dse_sb.corpora.demo import SPEECH_DIRECTORY
from dse_sb.evaluation.metrics import select_metrics
from dse_sb.evaluation.pool import score_recordings
from dse_sb.evaluation.recordings import RecordingVersions

SAMPLE_RATE = 16000


@cache
def read_speech(index=0):
    paths = find_audio_files(SPEECH_DIRECTORY)
    return soundfile.read(paths[7 * index % len(paths)], frames=40000, dtype="float32")[0]


def add_noise(clean, snr_db, seed=0):
    noise = np.random.default_rng(seed).standard_normal(clean.shape)
    return (clean + noise * clean.std() * 10 ** (-snr_db / 20)).astype(np.float32)


def write_file(path, waveform, sample_rate=SAMPLE_RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, waveform, sample_rate, "FLOAT" if path.suffix == ".wav" else None)


def write_versions(root, name, clean, sample_rate=SAMPLE_RATE, snr_db=5):
    """Write `clean`, a mixture at `snr_db`, and an enhanced version with 10 dB less noise."""
    versions = {"clean": clean, "noisy": add_noise(clean, snr_db), "enhanced": add_noise(clean, snr_db + 10)}
    for directory_name, waveform in versions.items():
        write_file(root / directory_name / name, waveform, sample_rate)
    return versions


def score_arrays(metrics, sample_rate=SAMPLE_RATE, **arrays):
    """Return the `FileScores` of the versions in `arrays`."""
    recording = RecordingVersions.from_arrays("a", arrays, sample_rate)
    return score_recordings(lambda *_: recording, 1, select_metrics(metrics), process_count=1)[0]
