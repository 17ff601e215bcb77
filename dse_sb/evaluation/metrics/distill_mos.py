"""Distill-MOS (Stahl and Gamper, 2025), with the network of the `distillmos` package and its choice of windows."""

import math
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from distillmos import sqa

from dse_sb.evaluation.metrics.inputs import WIDE_BAND_RATE, Reference, Scorer, cache_network, check_signal
from dse_sb.evaluation.metrics.polyphase import ResampledWaveform
from dse_sb.evaluation.waveforms import Waveform

# The convolutions yield one column per COLUMN_SAMPLES, and a column depends on less than REACH_COLUMNS on each side.
COLUMN_SAMPLES, REACH_COLUMNS = 320, 5
# Beyond this count, which is that of 8.6 minutes, windows overlap less than the package's, but never leave a gap.
MAX_OVERLAPPING_WINDOW_COUNT = 512
ROLLOFF, ZERO_CROSSING_COUNT = 0.99, 6


def design_resampling_filter(up: int, down: int) -> np.ndarray:
    """Return the default filter of torchaudio, which the package resamples with. Another moves a score by 0.05."""
    cutoff = ROLLOFF / max(up, down)
    half_length = int(ZERO_CROSSING_COUNT / cutoff)
    times = cutoff * np.arange(-half_length, half_length + 1)
    return up * cutoff * np.sinc(times) * np.cos(np.pi * times / (2 * ZERO_CROSSING_COUNT)) ** 2


@cache_network
def load_network() -> Any:
    """Load the package's network. Its own loading prints to standard output."""
    network = sqa.ConvTransformerSQAModel(load_weights=False)
    network.load_state_dict(torch.load(sqa.DEFAULT_WEIGHTS_CHKPT, "cpu", weights_only=True)["model"])
    return network.eval().to(memory_format=torch.channels_last)


@torch.inference_mode()
def score_window(samples: np.ndarray) -> float:
    """Return the score of at most one window of `samples`, which the package would pad with zeros.

    The convolutions are constant over that padding, so they run on a little of it, and one column is repeated.
    """
    network, column_count = load_network(), sqa.SEQ_LEN // COLUMN_SAMPLES
    computed_count = min(column_count, math.ceil(len(samples) / COLUMN_SAMPLES) + 2 * REACH_COLUMNS)
    window = torch.tensor(samples, dtype=torch.float32)
    window = F.pad(window / (window.abs().max() + 1e-8), (0, computed_count * COLUMN_SAMPLES - len(samples)))
    repeat_counts = torch.ones(computed_count, dtype=torch.long)
    repeat_counts[-REACH_COLUMNS] += column_count - computed_count
    features = network.cnn(window[None]).transpose(1, 2).repeat_interleave(repeat_counts, 1)
    return 1 + 4 * network.transformer_pool_attn(features).item()


def compute_distill_mos(waveform: Waveform, sample_rate: int) -> dict[str, float]:
    """Return the mean over evenly spaced windows of `waveform`."""
    check_signal(waveform, allow_silence=True)
    waveform = ResampledWaveform(waveform, sample_rate, WIDE_BAND_RATE, design_resampling_filter)
    last_start = max(0, len(waveform) - sqa.SEQ_LEN)
    max_count = max(MAX_OVERLAPPING_WINDOW_COUNT, math.ceil(len(waveform) / sqa.SEQ_LEN))
    window_count = min(math.ceil(last_start / sqa.MAX_HOP_LEN) + 1, max_count)
    starts = (np.linspace(0, 1, window_count) * last_start).astype(int)
    return {"distill_mos": fmean(score_window(waveform[start : start + sqa.SEQ_LEN]) for start in starts)}


def create_distill_mos_scorer(reference: Reference) -> Scorer:
    """Return the scorer of `distill_mos`."""
    return lambda estimate: compute_distill_mos(estimate, reference.sample_rate)
