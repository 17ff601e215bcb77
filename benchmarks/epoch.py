"""A training epoch of each dense recipe and the Wave-U-Net, against librosa features in batches of 256 with Adam."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils.data import DataLoader

from benchmarks.features import read_seconds
from benchmarks.harness import Case, Context
from benchmarks.librosa_baseline import LibrosaDataset
from dse_sb.corpora import Corpus, resolve_corpus
from dse_sb.data.features import LogMelPowerSpectrumExtractor, RawWaveformExtractor, TrainableExtractor
from dse_sb.training.brain import DenoisingBrain
from dse_sb.training.construction import build_hparams, create_brain
from dse_sb.training.data_path import create_loader
from dse_sb.training.devices import retain_freed_memory
from dse_sb.training.recipe import load_recipe

CORPUS_SECONDS, BASELINE_BATCH_SIZE, BASELINE_HIDDEN_SIZES = 300, 256, (500, 500, 500)
WIDE_NETWORK = ["--hidden_sizes", "[500, 500, 500]", "--context_blocks", "0"]


def create_cpu_brain(corpus: Corpus, recipe: str, overrides: list[str]) -> DenoisingBrain:
    """Return the Brain of `recipe` with a loader of `corpus`, as a run prepares it."""
    brain = create_brain(
        load_recipe(recipe, [*overrides, "--device=cpu", "--noprogressbar", "--number_of_epochs=9999"])
    )
    brain.train_set = create_loader(vars(brain.hparams), corpus, brain.segment_samples)
    retain_freed_memory()
    brain.on_fit_start()
    return brain


def prepare_recipe_epoch(corpus: Corpus, recipe: str, overrides: list[str]) -> Callable[[], None]:
    """Return a function that trains `recipe` for the next epoch. Only the first call decodes a corpus this small."""
    brain = create_cpu_brain(corpus, recipe, overrides)

    def train_epoch() -> None:
        brain.progress.start_next_epoch()
        brain.fit_epoch()

    return train_epoch


def prepare_network_epoch(corpus: Corpus, recipe: str, overrides: list[str]) -> Callable[[], None]:
    """Return a function that runs only the model of `recipe`, forward and backward, on as much data as an epoch has."""
    brain = create_cpu_brain(corpus, recipe, overrides)
    denoiser, loader, inputs = brain.denoiser, brain.train_set, next(brain.load_batches(1, 0)).noisy_features

    def run_network() -> None:
        for _ in range(len(loader)):
            denoiser.model(inputs).sum().backward()

    return run_network


def train_baseline_epoch(network: nn.Module, dataset: LibrosaDataset, batch_size: int) -> None:
    """Regress the clean windows of `dataset` from the noisy ones."""
    optimizer = torch.optim.Adam(network.parameters())
    for noisy, clean in DataLoader(dataset, batch_size):
        optimizer.zero_grad()
        F.mse_loss(network(noisy[None])[0], clean).backward()
        optimizer.step()


def create_baseline_network(feature_size: int) -> nn.Module:
    """Return three ReLU layers of 500 units between an input and an output of `feature_size`."""
    sizes = (feature_size, *BASELINE_HIDDEN_SIZES, feature_size)
    return nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())][:-1])


def load_corpus(context: Context) -> Corpus:
    """Return the corpus, with its training speech cut or repeated to five minutes times `context.scale`."""
    corpus = resolve_corpus(
        data_directory=context.speech_directory,
        noise_directory=context.noise_directory,
        manifest_directory=None,
        default_manifest_directory=context.work_directory,
        download=False,
        allow_demo=False,
    )
    rows = corpus.speech["train"]
    row_count = round(CORPUS_SECONDS * context.scale / rows["duration"].mean())
    rows = rows.iloc[np.arange(row_count) % len(rows)].reset_index(drop=True)
    return dataclasses.replace(corpus, speech=corpus.speech | {"train": rows.assign(ID=rows.index.astype(str))})


def create_cases(context: Context) -> Iterator[Case]:
    """Yield one case per recipe, and one for `dae_logmel` with the baseline's own network."""
    torch.set_flush_denormal(True)
    # librosa's BLAS threads would compete with torch's, and double the baseline's time.
    threadpool_limits(1, "blas")
    corpus = load_corpus(context)
    assert corpus.noise is not None
    noise, rows = read_seconds(corpus.noise["train"]["wav"], CORPUS_SECONDS), corpus.speech["train"]
    recordings = list(zip(rows["wav"], rows["start"] / rows["sample_rate"], rows["duration"], strict=True))
    mel = LogMelPowerSpectrumExtractor(16_000, 512, 128, 40, 7)
    cases = {
        "dae_logmel": ("dae_logmel", []),
        "dae_logmel, 280-500-500-500-280": ("dae_logmel", WIDE_NETWORK),
        "dae_power": ("dae_power", []),
        "dae_logmag": ("dae_logmag", []),
        "waveunet": ("waveunet", []),
    }
    for name, (recipe, overrides) in cases.items():
        hparams = build_hparams(load_recipe(recipe))
        extractor: TrainableExtractor = mel if recipe == "dae_logmel" else hparams["extractor"]
        if isinstance(extractor, RawWaveformExtractor):
            network, batch_size = hparams["model"], hparams["batch_size"]
            baseline_name = "the same network, Adam"
        else:
            network, batch_size = create_baseline_network(extractor.sample_shape[0]), BASELINE_BATCH_SIZE
            baseline_name = "librosa, 3 x 500 units, Adam"
        run_baseline = partial(train_baseline_epoch, network, LibrosaDataset(recordings, extractor, noise), batch_size)
        run, run_limit = (
            prepare(corpus, recipe, overrides) for prepare in (prepare_recipe_epoch, prepare_network_epoch)
        )
        yield Case(name, run, baseline_name, run_baseline, "network", run_limit)
