"""Each augmentation against the bare SpeechBrain transform, and an augmented epoch against a plain one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from speechbrain.augment import time_domain

from benchmarks.epoch import load_corpus, prepare_recipe_epoch
from benchmarks.features import SAMPLE_RATE, read_seconds
from benchmarks.harness import Case, Context
from dse_sb.audio import find_audio_files, write_audio
from dse_sb.corpora import prepare_corpus
from dse_sb.data.augmentation import Augmentation
from dse_sb.data.reading import AudioReader

SEGMENT_SECONDS, CALL_COUNT, SOURCE_FILE_COUNT = 2, 10, 4
LENGTH_TAKERS = (time_domain.AddNoise, time_domain.DropChunk)
MULTICHANNEL_TRANSFORMS = (time_domain.ChannelDrop, time_domain.ChannelSwap, time_domain.CutCat)


def write_sources(context: Context, kind: str, waveform: np.ndarray) -> dict[str, Any]:
    """Write a small corpus of `kind`, "noise" or "rir", and return the arguments that name its manifest."""
    root = context.work_directory / kind
    for index in range(SOURCE_FILE_COUNT):
        write_audio(root / f"{index}.wav", waveform, SAMPLE_RATE)
    prepare_corpus(kind, root, root)
    manifest_path = root / ("add_noise.csv" if kind == "noise" else "add_reverb.csv")
    return {"csv_file": str(manifest_path), "replacements": {"data_root": str(root)}}


def create_transforms(context: Context) -> list[tuple[Any, str]]:
    """Return each of SpeechBrain's time-domain augmentations, with a stage that accepts it."""
    noise = read_seconds(find_audio_files(context.noise_directory), 25)
    response = np.random.default_rng(0).uniform(-0.5, 0.5, SAMPLE_RATE // 2) * np.geomspace(1, 1e-3, SAMPLE_RATE // 2)
    return [
        (time_domain.AddNoise(**write_sources(context, "noise", noise), pad_noise=True), "mixture"),
        (time_domain.AddReverb(**write_sources(context, "rir", response)), "speech"),
        (time_domain.SpeedPerturb(SAMPLE_RATE, [90, 110]), "speech"),
        (time_domain.Resample(SAMPLE_RATE, 8000), "speech"),
        (time_domain.DropFreq(), "mixture"),
        (time_domain.DropChunk(), "mixture"),
        (time_domain.FastDropChunk(), "mixture"),
        (time_domain.DoClip(), "mixture"),
        (time_domain.RandAmp(), "speech"),
        (time_domain.ChannelDrop(), "speech"),
        (time_domain.ChannelSwap(1, 1), "speech"),
        (time_domain.CutCat(), "pair"),
        (time_domain.DropBitResolution(), "mixture"),
        (time_domain.SignFlip(), "speech"),
        (time_domain.pink_noise_like, "noise"),
    ]


def repeat_call(function: Callable[..., object], *arguments: object) -> None:
    """Call `function` several times, since its time depends on its random draws."""
    for _ in range(CALL_COUNT):
        function(*arguments)


def create_transform_cases(context: Context) -> Iterator[Case]:
    """Yield one case per transform, on one segment of 2 s times `context.scale`."""
    speech = read_seconds(find_audio_files(context.speech_directory), SEGMENT_SECONDS * context.scale)
    for transform, stage in create_transforms(context):
        augmentation, waveforms = Augmentation(transform, stage), speech[None]
        augmentation.adapter.prepare(AudioReader(SAMPLE_RATE), len(speech))
        if isinstance(transform, MULTICHANNEL_TRANSFORMS):
            row_count = 8 if isinstance(transform, time_domain.CutCat) else 1
            waveforms = np.tile(speech[None, :, None], (row_count, 1, 3))
        arguments = [torch.tensor(waveforms), *[torch.ones(1)] * isinstance(transform, LENGTH_TAKERS)]
        run = partial(repeat_call, augmentation.apply, waveforms, np.random.default_rng(0))
        if isinstance(transform, time_domain.Resample):
            transform = torch.nn.Sequential(transform, time_domain.Resample(transform.new_freq, SAMPLE_RATE))
        yield Case(augmentation.name, run, "the bare transform", partial(repeat_call, transform, *arguments))


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the cases. Both epochs have their audio in the cache, where augmentation has its largest share."""
    torch.set_flush_denormal(True)
    yield from create_transform_cases(context)
    corpus = load_corpus(context)
    augmented, plain = (prepare_recipe_epoch(corpus, name, []) for name in ("dae_logmel_augmented", "dae_logmel"))
    augmented()
    plain()
    note = "Augmentation is additional work; the limit is 1.5 times the plain epoch, a ratio of 0.67."
    yield Case("dae_logmel_augmented", augmented, "dae_logmel", plain, note)
