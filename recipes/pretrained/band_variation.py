"""Variation of band powers, which lets the high-band network train on stored batches without memorizing them.

A batch has `speech`, `noise` and their product `cross` above 8 kHz, and `noisy_low` and `enhanced_low` below. Each is
`[batch, frames, bands]`, with bands of 500 Hz.
"""

import math

import torch
from torch import Tensor

from dse_sb.data.augmentation.synthesis import draw_mask, draw_uniform
from dse_sb.data.batches import Batch
from dse_sb.models.high_band import BINS_PER_BAND

# Audio at 22.05, 24, 32 and 44.1 kHz has this many bands above 8 kHz.
NYQUIST_BAND_COUNTS = (6.05, 8.0, 16.0, 28.1)


def draw_shape(rows: Tensor, step_range_db: tuple[float, float], slope_range_db: tuple[float, float]) -> Tensor:
    """Draw power gains, `[batch, 1, bands]`: a step just above 8 kHz, a slope, and a ripple."""
    indices = torch.arange(rows.shape[2], device=rows.device)
    step = draw_uniform(rows, *step_range_db) * ((indices + 1) / draw_uniform(rows, 1, 6)).clamp(max=1)
    slope = draw_uniform(rows, *slope_range_db) * indices / len(indices)
    ripple = draw_uniform(rows, 0, 5) * torch.sin(indices * draw_uniform(rows, -0.6, 0.6))
    return 10 ** ((step + slope + ripple)[:, None] / 10)


def draw_low_pass(rows: Tensor, probability: float) -> Tensor:
    """Draw power gains, `[batch, 1, bands]`, that end at the Nyquist frequency of a common rate, or anywhere."""
    counts = rows.new_tensor(NYQUIST_BAND_COUNTS)
    cutoff = counts[torch.randint(len(counts), (len(rows), 1), device=rows.device)] - draw_uniform(rows, 0, 0.8)
    cutoff = cutoff.where(draw_mask(rows, 0.7), draw_uniform(rows, -1, rows.shape[2]))
    gains = (cutoff - torch.arange(rows.shape[2], device=rows.device)).clamp(1e-9, 1)
    return gains.where(draw_mask(rows, probability), 1)[:, None]


def draw_steady_noise(rows: Tensor) -> Tensor:
    """Draw the powers of hiss and of a tone, each with a mean of about 1 in some rows and of 0 in the others."""
    # The power of Gaussian noise in a band varies by this much from frame to frame.
    fluctuation = (torch.randn_like(rows) * 1.15 / math.sqrt(BINS_PER_BAND)).exp()
    hiss = fluctuation * draw_shape(rows, (-5, 5), (-15, 5)) * draw_mask(rows, 0.15)[:, None]
    tone_index = draw_uniform(rows, 0, 0.8 * rows.shape[2]).long()
    has_tone = (torch.arange(rows.shape[2], device=rows.device) == tone_index) & draw_mask(rows, 0.15)
    return hiss + rows.shape[2] * has_tone[:, None]


def vary_band_powers(batch: Batch) -> Batch:
    """Filter speech and noise above 8 kHz, add noise there, and change the bandwidth and the level of all."""
    rows = batch.speech
    speech_gains = draw_shape(rows, (-8, 6), (-15, 8)) * draw_low_pass(rows, 0.15)
    noise_gains = draw_shape(rows, (-8, 16), (-12, 10)) * draw_low_pass(rows, 0.1)
    other_noise = batch.noise / (batch.noise.mean((1, 2), keepdim=True) + 1e-12)
    added_noise = other_noise.roll(1, 0) * draw_mask(rows, 0.1)[:, None] + draw_steady_noise(rows)
    added_level = batch.enhanced_low.mean((1, 2), keepdim=True) * 10 ** draw_uniform(rows, -4.5, -1.5)[:, None]
    level = 10 ** draw_uniform(rows, -0.8, 0.8)[:, None]
    common_gains = level * draw_low_pass(rows, 0.5)
    return Batch(
        speech=common_gains * speech_gains * batch.speech,
        noise=common_gains * (noise_gains * batch.noise + added_level * added_noise),
        cross=common_gains * (speech_gains * noise_gains).sqrt() * batch.cross,
        noisy_low=level * batch.noisy_low,
        enhanced_low=level * batch.enhanced_low,
    )
