"""Each extractor, and `LibriSpeechDataset`, against librosa."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Case, Context
from benchmarks.librosa_baseline import LibrosaDataset, compute_windows, generate_pairs
from dse_sb.audio import find_audio_files, read_audio, resample_audio, write_audio
from dse_sb.data import features
from dse_sb.data.librispeech import LibriSpeechDataset
from dse_sb.data.noise import DEMANDNoiseDataset, DEMANDNoiseType

SAMPLE_RATE, UTTERANCE_SECONDS, UTTERANCE_COUNT = 16_000, 12, 10
FFT_LIMIT = "Both sides need a float64 FFT to agree within 1e-3 in quiet bins."
COPY_LIMIT = "Both sides only copy the samples; the extractor also rejects NaN."
PAIR_LIMIT = "Both sides create two Python tensor objects per frame of a pair."


def read_seconds(paths: Iterable[str | Path], seconds: int) -> np.ndarray:
    """Return `seconds` of mono audio from `paths`, repeated if they are shorter."""
    pieces: list[np.ndarray] = []
    for path in paths:
        frames, sample_rate = read_audio(path)
        pieces.append(resample_audio(frames.mean(1), sample_rate, SAMPLE_RATE))
        if sum(map(len, pieces)) >= seconds * SAMPLE_RATE:
            break
    return np.resize(np.concatenate(pieces), seconds * SAMPLE_RATE)


def consume_pairs(create_pairs: partial) -> None:
    """Iterate over the result of `create_pairs()`."""
    deque(create_pairs(), maxlen=0)


def create_cases(context: Context) -> Iterator[Case]:
    """Yield cases on 12 s of speech, and on a corpus of ten such utterances, times `context.scale`."""
    speech = read_seconds(find_audio_files(context.speech_directory), UTTERANCE_SECONDS * context.scale)
    noise_path = context.work_directory / "DEMAND" / "TBUS" / "ch01.wav"
    noise_path.parent.mkdir(parents=True)
    write_audio(noise_path, read_seconds(find_audio_files(context.noise_directory), 300), SAMPLE_RATE)
    noise = DEMANDNoiseDataset(noise_path.parents[1], DEMANDNoiseType.BUS)
    mel = features.LogMelPowerSpectrumExtractor(SAMPLE_RATE, 512, 128, 40, 7, noise)
    extractors = (
        (mel, FFT_LIMIT),
        (features.PowerSpectrumExtractor(SAMPLE_RATE, 512, 256, noise), PAIR_LIMIT),
        (features.LogMagnitudeSpectrumExtractor(SAMPLE_RATE, 512, 256, noise), FFT_LIMIT),
        (features.RawWaveformExtractor(SAMPLE_RATE, 16_384, noise), COPY_LIMIT),
    )
    for extractor, limit_note in extractors:
        name = type(extractor).__name__
        run, run_baseline = partial(extractor, speech), partial(generate_pairs, extractor, speech, noise.noise)
        yield Case(
            f"{name}, pairs", partial(consume_pairs, run), "librosa", partial(consume_pairs, run_baseline), limit_note
        )
        yield Case(
            f"{name}, one tensor",
            partial(extractor.extract_windows, torch.from_numpy(speech)),
            "librosa",
            partial(compute_windows, extractor, speech),
            limit_note,
        )

    corpus_directory = context.work_directory / "LibriSpeech"
    corpus_directory.mkdir()
    paths = [corpus_directory / f"1-1-{index:04d}.flac" for index in range(UTTERANCE_COUNT * context.scale)]
    for path, utterance in zip(paths, cycle(np.split(speech, context.scale))):
        write_audio(path, utterance, SAMPLE_RATE)
    baseline = LibrosaDataset([(str(path), 0, None) for path in paths], mel, noise.noise)
    yield Case(
        "LibriSpeechDataset, log-mel",
        partial(consume_pairs, partial(iter, LibriSpeechDataset(corpus_directory, mel))),
        "librosa",
        partial(consume_pairs, partial(iter, baseline)),
        "Both sides decode FLAC with libsndfile.",
    )
