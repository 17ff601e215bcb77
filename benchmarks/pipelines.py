"""An epoch of noisy/clean batches, against SpeechBrain's own data path and against a plain soundfile loop."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import soundfile
import torch
from speechbrain.augment.time_domain import AddNoise
from speechbrain.dataio.dataio import read_audio
from speechbrain.dataio.dataloader import make_dataloader
from speechbrain.dataio.dataset import DynamicItemDataset

from benchmarks.epoch import load_corpus
from benchmarks.features import read_seconds
from benchmarks.harness import Case, Context
from benchmarks.librosa_baseline import LibrosaDataset
from dse_sb.corpora import Corpus
from dse_sb.data.features import LogMelPowerSpectrumExtractor
from dse_sb.data.loader import TrainingLoader, create_training_loader
from dse_sb.data.pipelines import FeatureItem, MixingItem, ReadingItem, SeedingItem
from dse_sb.data.reading import AudioReader

SAMPLE_RATE, SEGMENT_SECONDS, BATCH_SIZE, SNRS_DB = 16000, 2, 16, (0, 5, 10)
SEGMENT_SAMPLES = SAMPLE_RATE * SEGMENT_SECONDS


def create_loader(corpus: Corpus) -> TrainingLoader:
    """Return a loader with an empty cache."""
    return create_training_loader(
        corpus, sample_rate=SAMPLE_RATE, segment_seconds=SEGMENT_SECONDS, snrs_db=SNRS_DB, batch_size=BATCH_SIZE, seed=0
    )


def count_items(iterable: Iterable[object]) -> int:
    """Compute all items of `iterable` and discard them."""
    return sum(1 for _ in iterable)


def count_decoded_files(paths: list[str]) -> int:
    """Decode each of `paths` and discard the samples."""
    return count_items(soundfile.read(path, dtype="float32") for path in paths)


def list_segments(speech: pd.DataFrame) -> list[dict[str, object]]:
    """Return as many full segments of each row as the loader takes from it."""
    return [
        {"file": path, "start": first, "stop": first + SEGMENT_SAMPLES}
        for path, start, stop in zip(speech["wav"], speech["start"], speech["stop"], strict=True)
        for index in range(round((stop - start) / SEGMENT_SAMPLES))
        if (first := min(start + index * SEGMENT_SAMPLES, stop - SEGMENT_SAMPLES)) >= start
    ]


def load_with_speechbrain(segments: list[dict[str, object]], noise_manifest: str, noise_directory: str) -> None:
    """Read `segments` with `read_audio`, and mix each batch with `AddNoise`."""
    rows = {str(index): {"wav": segment} for index, segment in enumerate(segments)}
    dataset = DynamicItemDataset(rows, [{"func": read_audio, "takes": "wav", "provides": "sig"}], ["sig"])
    add_noise = AddNoise(noise_manifest, snr_high=10, pad_noise=True, replacements={"data_root": noise_directory})
    for batch in make_dataloader(dataset, batch_size=BATCH_SIZE, shuffle=True):
        add_noise(*batch.sig)


def load_with_soundfile(segments: list[dict[str, object]], noise_paths: list[str]) -> None:
    """Seek to each of `segments`, and mix it with noise that is held in memory, with no checks."""
    generator = np.random.default_rng(0)
    noise = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in noise_paths])
    for indices in np.array_split(generator.permutation(len(segments)), -(-len(segments) // BATCH_SIZE)):
        clean = np.stack([soundfile.read(**segments[index], dtype="float32")[0] for index in indices])
        offsets = generator.integers(len(noise) - SEGMENT_SAMPLES, size=len(clean))
        excerpts = np.stack([noise[offset : offset + SEGMENT_SAMPLES] for offset in offsets])
        gains = np.sqrt((clean**2).mean(1) / (excerpts**2).mean(1)) * 10 ** (-generator.choice(SNRS_DB) / 20)
        torch.from_numpy(clean + gains[:, None].astype(np.float32) * excerpts)


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the loader's cases, and one for the dynamic items in a user's own dataset. The corpus is at 16 kHz."""
    corpus = load_corpus(context)
    assert corpus.noise is not None
    speech, noise = corpus.speech["train"], corpus.noise["train"]
    segments, noise_manifest = list_segments(speech), str(context.work_directory / "add_noise.csv")
    stock = partial(load_with_speechbrain, segments, noise_manifest, str(context.noise_directory))
    plain = partial(load_with_soundfile, segments, list(noise["wav"].unique()))
    loader = create_loader(corpus)
    count_items(loader)
    if context.scale == 1:  # AddNoise reads whole noise files for each batch, which takes minutes on the large input.
        yield Case("first epoch", lambda: count_items(create_loader(corpus)), "read_audio and AddNoise", stock)
    paths = [*speech["wav"].unique(), *noise["wav"].unique()]
    decode = partial(count_decoded_files, paths)
    yield Case("first epoch", lambda: count_items(create_loader(corpus)), "soundfile loop", plain, "decoding", decode)
    yield Case("later epoch", partial(count_items, loader), "soundfile loop", plain)

    reader, extractor = AudioReader(SAMPLE_RATE), LogMelPowerSpectrumExtractor(SAMPLE_RATE, 512, 128, 40, 7)
    items = [SeedingItem(0), ReadingItem(reader), MixingItem(noise, reader), FeatureItem(extractor)]
    dataset = DynamicItemDataset(speech.set_index("ID").to_dict("index"), items, ["noisy_features", "clean_features"])
    count_items(dataset)
    recordings = list(zip(speech["wav"], speech["start"] / SAMPLE_RATE, speech["duration"], strict=True))
    run_baseline = partial(count_items, LibrosaDataset(recordings, extractor, read_seconds(noise["wav"], 300)))
    yield Case("dynamic items, log-mel, later epoch", partial(count_items, dataset), "librosa", run_baseline)
