"""Trains the shipped models in stages, from the corpora of build_corpus.py, and writes their model directories."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dse_sb.data.batches import Batch
from dse_sb.training.construction import create_brain
from dse_sb.training.recipe import load_recipe
from recipes.pretrained.device_corpus import DeviceCorpus
from recipes.pretrained.heads import HeadBrain

type Weights = Mapping[str, Tensor]

HIGH_BAND = (
    *("--brain_class", "!name:recipes.pretrained.heads.HighBandBrain", "--lr", "0.005", "--room_probability", "0.2"),
    *("--sample_rate", "48000", "--extractor.bin_count", "768"),
    *("--dynamic_items", "- !new:recipes.pretrained.heads.HighBandNoise\n  sample_rate: 48000"),
)
SPEECH_PROBABILITY = ("--brain_class", "!name:recipes.pretrained.heads.SpeechProbabilityBrain", "--lr", "0.003")


class StageTrainer:
    """A recipe's Brain, which starts from `weights` and draws its batches from `corpus`."""

    def __init__(self, recipe: str, overrides: Sequence[str], corpus: DeviceCorpus, weights: Weights | None) -> None:
        self.brain, self.corpus = create_brain(load_recipe(recipe, overrides)), corpus
        if weights:
            self.brain.denoiser.load_state_dict(self.brain.denoiser.state_dict() | dict(weights))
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
