"""The test sets of the comparison with other denoisers: VoiceBank-DEMAND pairs, and seeded mixtures."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dse_sb.audio import find_audio_files, read_first_channel
from dse_sb.conditions import read_conditions
from dse_sb.data.noise import mix_pair
from dse_sb.errors import CorpusError
from dse_sb.evaluation.directories import index_directory
from dse_sb.evaluation.run import VOICEBANK_DIRECTORY_NAME, VOICEBANK_LOG_NAME
from dse_sb.evaluation.scoring import NOISY, Recording

SAMPLE_RATE, SNRS_DB, SEED = 16000, (0.0, 5.0, 10.0), 0
# Whisper reads 30 s at a time.
MAX_SECONDS = 30
SILENCE_RMS, MAX_DRAW_COUNT = 1e-4, 100


def read_voicebank(directory: Path) -> list[Recording]:
    """Return the test pairs in `directory`, which has the official layout."""
    log_path = directory / VOICEBANK_LOG_NAME
    conditions = read_conditions(log_path) if log_path.is_file() else {}
    recordings = []
    for name, path in index_directory(directory / VOICEBANK_DIRECTORY_NAME).items():
        clean, noisy = (
            read_first_channel(directory / "clean_testset_wav" / name, SAMPLE_RATE),
            read_first_channel(path, SAMPLE_RATE),
        )
        noise_type, snr_db = conditions.get(path.stem, (None, None))
        recordings.append(Recording(name, SAMPLE_RATE, clean[:, None], {NOISY: noisy[:, None]}, snr_db, noise_type))
    return recordings


def cycle_shuffled(paths: list[Path], generator: np.random.Generator) -> Iterator[Path]:
    """Yield `paths` endlessly, in a new order in each pass."""
    while True:
        yield from (paths[index] for index in generator.permutation(len(paths)))


def draw_noise(paths: Iterator[Path], sample_count: int, generator: np.random.Generator) -> tuple[np.ndarray, Path]:
    """Return `sample_count` samples from a random offset of the next file in `paths` that is not silent there."""
    for _ in range(MAX_DRAW_COUNT):
        waveform = read_first_channel(path := next(paths), SAMPLE_RATE)
        noise = np.resize(np.roll(waveform, -generator.integers(len(waveform))), sample_count)
        if noise.std() > SILENCE_RMS:
            return noise, path
    raise CorpusError(f"{MAX_DRAW_COUNT} noise excerpts in a row are silent, the last from {path}")


def create_mixtures(speech_directory: Path, noise_directory: Path, utterance_count: int) -> list[Recording]:
    """Mix the first `utterance_count` utterances of a seeded order with noise, cycling over `SNRS_DB`."""
    generator = np.random.default_rng(SEED)
    speech_paths = find_audio_files(speech_directory)
    order = generator.permutation(len(speech_paths))
    noise_paths = cycle_shuffled(list(index_directory(noise_directory).values()), generator)
    recordings: list[Recording] = []
    for path in (speech_paths[index] for index in order):
        if len(recordings) == utterance_count:
            break
        if len(speech := read_first_channel(path, SAMPLE_RATE)) <= MAX_SECONDS * SAMPLE_RATE:
            noise, noise_path = draw_noise(noise_paths, len(speech), generator)
            snr_db = SNRS_DB[len(recordings) % len(SNRS_DB)]
            noisy, clean = (waveform[:, None] for waveform in mix_pair(speech, noise, snr_db))
            recordings.append(Recording(path.stem, SAMPLE_RATE, clean, {NOISY: noisy}, snr_db, noise_path.parent.name))
    if not recordings:
        raise CorpusError(f"{speech_directory} has no utterance of at most {MAX_SECONDS} s")
    return recordings
