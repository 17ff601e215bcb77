"""The scores of one validation, over all ranks, and the order of checkpoints that follows from them."""

import math
from collections.abc import Sequence
from itertools import chain
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.data.batches import Batch
from dse_sb.data.mixtures import Mixture
from dse_sb.evaluation.metrics import METRICS, MetricSpec, resolve_metric
from dse_sb.evaluation.pool import score_waveforms
from dse_sb.models.denoiser import Denoiser
from dse_sb.processes import count_local_cores
from dse_sb.training.distributed import gather_objects

LOSS, SI_SDR = "loss", "si_sdr"


def convert_mixture(mixture: Mixture, denoiser: Denoiser, segment_samples: int) -> Batch:
    """Return `mixture` as a batch of one row, padded as `Denoiser.forward` does, and to at least a training segment."""
    delay_samples, sample_count = denoiser.extractor.delay_samples, len(mixture.noisy)
    padding = denoiser.delay_samples + -(sample_count + denoiser.delay_samples) % denoiser.block_samples
    padding = max(padding, segment_samples - delay_samples - sample_count)
    signals = {"target": mixture.clean, **mixture.signals, "noisy": mixture.noisy, "clean": mixture.clean}
    dereverb = torch.tensor(signals.pop("dereverb", np.zeros(1, np.float32)))[None]
    waveforms = {key: F.pad(torch.tensor(signal), (delay_samples, padding))[None] for key, signal in signals.items()}
    return Batch(waveforms, dereverb=dereverb, lengths=torch.tensor([delay_samples + sample_count]))


def compute_finite_mean(values: Sequence[float]) -> float | None:
    """Return the mean of the finite `values`, or None if there is none."""
    finite_values = [value for value in values if math.isfinite(value)]
    return fmean(finite_values) if finite_values else None


class ValidationScores:
    """Collects the loss, SI-SDR and `valid_metric` of each mixture.

    Attributes:
        is_quick: `valid_metric` costs nothing beyond the two scores of every validation.
        values: The scores by name, NaN where a mixture has none.
    """

    def __init__(self, valid_metric: MetricSpec, sample_rate: int) -> None:
        self.metric = None if valid_metric == LOSS else resolve_metric(valid_metric)
        self.is_quick, self.sample_rate = self.metric is None or self.metric.name == SI_SDR, sample_rate
        self.values: dict[str, list[float]] = {LOSS: []}
        self.mixtures: list[Mixture] = []
        self.enhanced: list[np.ndarray] = []

    def add_mixture(self, mixture: Mixture, loss: float, enhanced: Tensor) -> None:
        """Store `loss`, and `enhanced`, `[time]`, for `compute_metrics`."""
        self.values[LOSS].append(loss)
        self.mixtures.append(mixture)
        self.enhanced.append(enhanced.numpy(force=True))

    def compute_metrics(self, includes_valid_metric: bool) -> None:
        """Score this rank's mixtures."""
        metrics = [
            METRICS[SI_SDR],
            *([self.metric] if self.metric and includes_valid_metric and not self.is_quick else []),
        ]
        clean, noisy = [mixture.clean for mixture in self.mixtures], [mixture.noisy for mixture in self.mixtures]
        self.values |= score_waveforms(
            metrics, clean, noisy, self.enhanced, self.sample_rate, core_count=count_local_cores()
        )

    def gather_means(self) -> dict[str, float | None]:
        """Collect the scores of all ranks, and return their means, those of SI-SDR also by degradation."""
        labels = list(chain(*gather_objects([mixture.conditions.get("degradation") for mixture in self.mixtures])))
        rank_values = gather_objects(self.values)
        self.values = {name: [value for values in rank_values for value in values[name]] for name in self.values}
        by_label = {
            f"{SI_SDR}_{label}": [
                value for value, other in zip(self.values[SI_SDR], labels, strict=True) if other == label
            ]
            for label in sorted(set(filter(None, labels)))
        }
        return {name: compute_finite_mean(values) for name, values in (self.values | by_label).items()}

    def compute_selection_score(self) -> tuple[float, ...] | None:
        """Return the tuple that orders checkpoints, or None for a model without any finite validation loss.

        The number of scored utterances comes first, so that a model gains nothing by making one unscorable. SI-SDR
        decides where `valid_metric` scores no utterance.
        """
        if (loss := compute_finite_mean(self.values[LOSS])) is None:
            return None
        first = (self.metric.name, self.metric.is_higher_better) if self.metric else (LOSS, False)
        score: list[float] = []
        for name, is_higher_better in (first, (SI_SDR, True)):
            mean = compute_finite_mean(self.values[name]) or 0.0
            score += [sum(map(math.isfinite, self.values[name])), mean if is_higher_better else -mean]
        return (*score, -loss)
