"""Each extractor, and `LibriSpeechDataset`, against librosa."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import Case, Context
from benchmarks.librosa_baseline import LibrosaDataset, compute_windows, generate_pairs
from dse_sb.audio import find_audio_files, read_audio, read_first_channel, write_audio
from dse_sb.data import features
from dse_sb.data.features.spectral import SLICE_SAMPLES, SpectralExtractor
from dse_sb.data.librispeech import LibriSpeechDataset
from dse_sb.data.noise import DEMANDNoiseDataset, DEMANDNoiseType

SAMPLE_RATE, UTTERANCE_SECONDS, UTTERANCE_COUNT = 16_000, 12, 10


def read_seconds(paths: Iterable[str | Path], seconds: int) -> np.ndarray:
    """Return `seconds` of mono audio from `paths`, repeated if they are shorter."""
    pieces: list[np.ndarray] = []
    for path in paths:
        pieces.append(read_first_channel(path, SAMPLE_RATE))
        if sum(map(len, pieces)) >= seconds * SAMPLE_RATE:
            break
    return np.resize(np.concatenate(pieces), seconds * SAMPLE_RATE)


def consume_pairs(create_pairs: partial) -> None:
    """Iterate over the result of `create_pairs()`."""
    deque(create_pairs(), maxlen=0)


def prepare_limit(extractor: features.TrainableExtractor, waveform: Tensor) -> Callable[[], object]:
    """Return the calls that no implementation of `extractor` avoids: a copy, or the FFT, filter bank and logarithm."""
    if not isinstance(extractor, SpectralExtractor):
        return waveform.clone
    is_logarithmic, window_length = extractor.feature_scale != "power", extractor.window_length
    slice_frames = SLICE_SAMPLES // window_length
    frames = torch.rand(slice_frames, window_length, dtype=torch.float64 if is_logarithmic else torch.float32)
    power, filter_bank = torch.rand(slice_frames, window_length // 2 + 1), getattr(extractor, "filter_bank", None)

    def transform_frames() -> None:
        for remaining_frames in range(len(waveform) // extractor.hop_length, 0, -slice_frames):
            torch.fft.rfft(frames[:remaining_frames])
            if is_logarithmic:
                (power[:remaining_frames] if filter_bank is None else power[:remaining_frames] @ filter_bank).log()

    return transform_frames


def run_pair_limit(run_limit: Callable[[], object], windows: Tensor) -> None:
    """For each side of the pairs, call `run_limit` and create one tensor object per window."""
    for _ in range(2):
        run_limit()
        windows.unbind()


def create_cases(context: Context) -> Iterator[Case]:
    """Yield cases on 12 s of speech, and on a corpus of ten such utterances, times `context.scale`."""
    speech = read_seconds(find_audio_files(context.speech_directory), UTTERANCE_SECONDS * context.scale)
    noise_path = context.work_directory / "DEMAND" / "TBUS" / "ch01.wav"
    noise_path.parent.mkdir(parents=True)
    write_audio(noise_path, read_seconds(find_audio_files(context.noise_directory), 300), SAMPLE_RATE)
    noise = DEMANDNoiseDataset(noise_path.parents[1], DEMANDNoiseType.BUS)
    mel = features.LogMelPowerSpectrumExtractor(SAMPLE_RATE, 512, 128, 40, 7, noise)
    extractors = (
        mel,
        features.PowerSpectrumExtractor(SAMPLE_RATE, 512, 256, noise),
        features.LogMagnitudeSpectrumExtractor(SAMPLE_RATE, 512, 256, noise),
        features.RawWaveformExtractor(SAMPLE_RATE, 16_384, noise),
    )
    waveform = torch.from_numpy(speech)
    for extractor in extractors:
        name, run_limit = type(extractor).__name__, prepare_limit(extractor, waveform)
        calls = "FFT, filter bank and logarithm" if isinstance(extractor, SpectralExtractor) else "copy"
        yield Case(
            f"{name}, pairs",
            partial(consume_pairs, partial(extractor, speech)),
            "librosa",
            partial(consume_pairs, partial(generate_pairs, extractor, speech, noise.noise)),
            f"{calls}, and tensor objects",
            partial(run_pair_limit, run_limit, extractor.extract_windows(waveform)),
        )
        run, run_baseline = partial(extractor.extract_windows, waveform), partial(compute_windows, extractor, speech)
        yield Case(f"{name}, one tensor", run, "librosa", run_baseline, calls, run_limit)

    corpus_directory = context.work_directory / "LibriSpeech"
    corpus_directory.mkdir()
    paths = [corpus_directory / f"1-1-{index:04d}.flac" for index in range(UTTERANCE_COUNT * context.scale)]
    for path, utterance in zip(paths, cycle(np.split(speech, context.scale))):
        write_audio(path, utterance, SAMPLE_RATE)
    first_utterance = waveform[: UTTERANCE_SECONDS * SAMPLE_RATE]
    run_utterance_limit = partial(
        run_pair_limit, prepare_limit(mel, first_utterance), mel.extract_windows(first_utterance)
    )
    baseline = LibrosaDataset([(str(path), 0, None) for path in paths], mel, noise.noise)
    yield Case(
        "LibriSpeechDataset, log-mel",
        partial(consume_pairs, partial(iter, LibriSpeechDataset(corpus_directory, mel))),
        "librosa",
        partial(consume_pairs, partial(iter, baseline)),
        "FLAC decoding and the log-mel limit",
        lambda: [(read_audio(path), run_utterance_limit()) for path in paths],
    )
