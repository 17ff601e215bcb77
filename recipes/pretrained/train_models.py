"""Trains the shipped models in stages, from the corpora of build_corpus.py, and writes their model directories."""

import argparse
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path

import torch
from safetensors.torch import load, load_file, save_file
from torch import Tensor
from tqdm import trange

from dse_sb.data.batches import Batch
from dse_sb.inference.export import save_model_with_graph
from dse_sb.inference.model_settings import read_model_settings
from dse_sb.training.construction import create_brain
from dse_sb.training.devices import retain_freed_memory, select_device
from dse_sb.training.recipe import load_recipe
from recipes.pretrained.conversion import convert_causal_weights, scale_gain_contrast
from recipes.pretrained.device_corpus import DeviceCorpus
from recipes.pretrained.heads import HeadBrain

type Weights = Mapping[str, Tensor]

VOICES = ("--seed", "6", "--remixer.clean_probability", "0.3")
HIGH_BAND = (
    *("--brain_class", "!name:recipes.pretrained.heads.HighBandBrain", "--lr", "0.005", "--room_probability", "0.2"),
    *("--sample_rate", "48000", "--extractor.bin_count", "768", "--batch_size", "20"),
    *("--dynamic_items", "- !new:recipes.pretrained.heads.HighBandNoise\n  sample_rate: 48000"),
)
SPEECH_PROBABILITY = (
    *("--brain_class", "!name:recipes.pretrained.heads.SpeechProbabilityBrain", "--lr", "0.003"),
    *("--remixer.pause_probability", "0.7", "--remixer.babble_probability", "0.05", "--room_probability", "0.1"),
)


@dataclass(frozen=True)
class Stage:
    """A run of `recipe` that starts from the weights of the stage `source`.

    Attributes:
        schedule_range: The part of the linear decay of the learning rate that the stage covers.
        pool_size: The number of batches that are drawn once and reused. 0 draws each batch anew.
        gain_contrast: The factor of `scale_gain_contrast`, which is applied to the source's weights.
        voice_factor: As in `DeviceCorpus`.
    """

    recipe: str
    source: str
    step_count: int
    overrides: Sequence[str] = ()
    schedule_range: tuple[float, float] = (0, 1)
    pool_size: int = 0
    gain_contrast: float = 1
    voice_factor: float = 1


# The last stage of each model has the model's name.
STAGES = {
    "live_start": Stage("live", "source", 950, schedule_range=(0, 0.3)),
    "live_low_band": Stage("live", "live_start", 940, ("--seed", "2", "--warmup_steps", "10"), (0.3, 1)),
    "live_voices": Stage("live", "live_low_band", 220, (*VOICES, "--lr", "0.0003"), voice_factor=3),
    "live_high_band": Stage("live", "live_voices", 17000, HIGH_BAND, pool_size=135, gain_contrast=1.2),
    "live": Stage("live", "live_high_band", 4000, SPEECH_PROBABILITY, pool_size=200),
    "studio_start": Stage("studio", "live_low_band", 270, ("--seed", "3", "--lr", "0.0005")),
    "studio_phase": Stage("studio", "studio_start", 250, ("--seed", "4", "--loss.complex_weight", "0.83"), (0, 0)),
    "studio_low_band": Stage("studio", "studio_phase", 640, ("--seed", "5"), (0.1, 1)),
    "studio_voices": Stage("studio", "studio_low_band", 220, (*VOICES, "--lr", "0.0004"), voice_factor=3),
    "studio": Stage("studio", "studio_voices", 20000, HIGH_BAND, pool_size=135, gain_contrast=1.2),
}


class StageTrainer:
    """A recipe's Brain, which starts from `weights` and draws its batches from `corpus`."""

    def __init__(self, recipe: str, overrides: Sequence[str], corpus: DeviceCorpus, weights: Weights | None) -> None:
        self.brain, self.corpus = create_brain(load_recipe(recipe, overrides)), corpus
        initial_weights = self.brain.denoiser.state_dict()
        if weights and self.brain.hparams.model.is_bidirectional and not any("_reverse" in name for name in weights):
            weights = convert_causal_weights(weights, initial_weights)
        self.brain.denoiser.load_state_dict(initial_weights | dict(weights or {}))
        self.brain.on_fit_start()
        self.snrs_db = torch.tensor(self.brain.hparams.snrs_db, device=self.brain.device)

    def draw_batch(self) -> Batch:
        """Return a batch as the Brain takes it."""
        batch = self.corpus.draw_batch(self.brain.hparams.batch_size, self.brain.segment_samples, self.snrs_db)
        return self.brain.reduce_batch(batch) if isinstance(self.brain, HeadBrain) else batch

    def train_step(self, fraction: float, batch: Batch | None = None) -> Tensor:
        """Train on `batch`, or a new one, at `fraction` of the learning rate's schedule, and return its loss."""
        self.brain.schedule.start_update(self.brain.optimizer_step, fraction)
        self.brain.step += 1
        return self.brain.fit_batch(batch or self.draw_batch())


def train_stage(
    stage: Stage,
    weights: Weights | None,
    corpus_directories: Mapping[int, Path],
    scale: float,
    overrides: Sequence[str],
) -> Weights:
    """Run `stage` with `scale` times its steps, on the corpus at its sample rate, and return the last weights."""
    stage_options = dict(batched(stage.overrides, 2, strict=True))
    overrides = [*chain.from_iterable(item for item in stage_options.items() if item[0] not in overrides), *overrides]
    settings = load_recipe(stage.recipe, overrides).settings
    sample_rate, device = settings["sample_rate"], select_device(settings["device"])
    corpus = DeviceCorpus(corpus_directories[sample_rate], sample_rate, device, stage.voice_factor)
    retain_freed_memory()
    weights = weights and scale_gain_contrast(weights, stage.gain_contrast)
    trainer, (start, stop) = StageTrainer(stage.recipe, overrides, corpus, weights), stage.schedule_range
    pool = [trainer.draw_batch() for _ in trange(math.ceil(scale * stage.pool_size), desc="Drawing", leave=False)]
    step_count = math.ceil(scale * stage.step_count)
    for index in trange(step_count, desc="Training", leave=False):
        trainer.train_step(start + (stop - start) * index / step_count, random.choice(pool) if pool else None)
    return {name: tensor.cpu().contiguous().clone() for name, tensor in trainer.brain.denoiser.state_dict().items()}


def write_model(name: str, weights: Weights, directory: Path) -> None:
    """Write the model directory of the recipe `name`."""
    brain = create_brain(load_recipe(name, ["--device", "cpu"]))
    brain.denoiser.load_state_dict(weights)
    save_model_with_graph(directory, brain.denoiser.eval(), brain.hparams.model_config)


def main(tokens: Sequence[str] | None = None) -> None:
    """Run each stage whose weights are not yet in the output directory. Further arguments override recipe keys."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--corpus", type=Path, required=True, help="output of build_corpus.py at 16 kHz")
    parser.add_argument("--full-band-corpus", type=Path, required=True, help="the same at 48 kHz")
    parser.add_argument("--source", help="a causal model directory to start from; by default, random weights")
    parser.add_argument("--step-scale", type=float, default=1, help="multiplies the steps of every stage")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments, overrides = parser.parse_known_args(tokens)
    corpus_directories = {16000: arguments.corpus, 48000: arguments.full_band_corpus}
    weights = {"source": load(read_model_settings(arguments.source).read_weights()) if arguments.source else None}
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name, stage in STAGES.items():
        if not (path := arguments.output / f"{name}.safetensors").exists():
            print(f"Stage {name}")
            result = train_stage(stage, weights[stage.source], corpus_directories, arguments.step_scale, overrides)
            save_file(dict(result), path)
        weights[name] = stage_weights = load_file(path)
        if name == stage.recipe:
            write_model(name, stage_weights, arguments.output / name)


if __name__ == "__main__":
    main()
