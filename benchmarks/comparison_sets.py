"""The test sets of the comparison with other denoisers: directories of pairs or of recordings, and seeded mixtures."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dse_sb.audio import find_audio_files, read_first_channel
from dse_sb.data.noise import mix_pair
from dse_sb.errors import CorpusError
from dse_sb.evaluation.file_groups import list_audio_names, match_directories
from dse_sb.evaluation.labels import VOICEBANK_DIRECTORY_NAME, add_conditions
from dse_sb.evaluation.recordings import CLEAN, NOISY, RecordingVersions
from dse_sb.evaluation.transcripts import read_transcripts
from dse_sb.evaluation.waveforms import WaveformStore

SAMPLE_RATE, SNRS_DB, SEED = 16000, (0.0, 5.0, 10.0), 0
MAX_SECONDS = 30
SILENCE_RMS, MAX_DRAW_COUNT = 1e-4, 100
PAIR_LAYOUTS = ((CLEAN, NOISY), ("clean_testset_wav", VOICEBANK_DIRECTORY_NAME))


def read_set(directory: Path, file_count: int | None = None) -> list[RecordingVersions]:
    """Return the first channel of the pairs in `directory`, or else of its recordings, at their own sample rate.

    `file_count` selects that many, evenly spaced.
    """
    directories = {NOISY: directory}
    for clean_name, noisy_name in PAIR_LAYOUTS:
        if (directory / clean_name).is_dir():
            directories = {CLEAN: directory / clean_name, NOISY: directory / noisy_name}
    groups, skipped = match_directories(directories)
    for name, reason in skipped.items():
        raise CorpusError(f"{name}: {reason}")
    add_conditions(groups, (), None, directories[NOISY])
    recordings = []
    for index in np.linspace(0, len(groups) - 1, min(file_count or len(groups), len(groups))).astype(int):
        with WaveformStore() as store:
            recordings.append(recording := groups[index].read_recording(store))
            for role, audio in recording.audio.items():
                recording.audio[role] = audio._replace(channels=[audio.channels[0][:]])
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


def create_mixtures(speech_directory: Path, noise_directory: Path, utterance_count: int) -> list[RecordingVersions]:
    """Mix the first `utterance_count` utterances of a seeded order with noise, cycling over `SNRS_DB`."""
    generator = np.random.default_rng(SEED)
    speech_paths = find_audio_files(speech_directory)
    order = generator.permutation(len(speech_paths))
    noise_paths = cycle_shuffled([noise_directory / name for name in list_audio_names(noise_directory)], generator)
    recordings: list[RecordingVersions] = []
    for path in (speech_paths[index] for index in order):
        if len(recordings) == utterance_count:
            break
        if len(speech := read_first_channel(path, SAMPLE_RATE)) <= MAX_SECONDS * SAMPLE_RATE:
            noise, noise_path = draw_noise(noise_paths, len(speech), generator)
            snr_db = SNRS_DB[len(recordings) % len(SNRS_DB)]
            noisy, clean = mix_pair(speech, noise, snr_db)
            name, arrays = path.relative_to(speech_directory).as_posix(), {CLEAN: clean, NOISY: noisy}
            recordings.append(
                RecordingVersions.from_arrays(
                    name, arrays, SAMPLE_RATE, snr_db=snr_db, noise_type=noise_path.parent.name
                )
            )
    if not recordings:
        raise CorpusError(f"{speech_directory} has no utterance of at most {MAX_SECONDS} s")
    transcripts = read_transcripts(speech_directory, [recording.name for recording in recordings])
    for recording in recordings:
        recording.transcript = transcripts.get(recording.name, "")
    return recordings
