"""Random draws, filters and generated sounds for `rows`, a tensor `[batch, samples]` on any device."""

import math

import torch
from torch import Tensor

POWER_FLOOR = 1e-16
EQUALIZER_ORDER = 6
BABBLE_TALKER_COUNT = 8


def draw_uniform(rows: Tensor, low: float, high: float) -> Tensor:
    """Draw one value per row: `[batch, 1]`."""
    return torch.empty(len(rows), 1, device=rows.device).uniform_(low, high)


def draw_mask(rows: Tensor, probability: float) -> Tensor:
    """Select each row with `probability`: boolean `[batch, 1]`."""
    return draw_uniform(rows, 0, 1) < probability


def create_times(rows: Tensor, sample_rate: int) -> Tensor:
    """Return the time of each sample in seconds."""
    return torch.arange(rows.shape[1], device=rows.device) / sample_rate


def create_frequencies(rows: Tensor, sample_rate: int) -> Tensor:
    """Return the frequency in Hz of each bin of a row's real DFT."""
    return torch.fft.rfftfreq(rows.shape[1], 1 / sample_rate, device=rows.device)


def compute_row_power(rows: Tensor) -> Tensor:
    """Return the mean square of each row, which is never 0: `[batch, 1]`."""
    return rows.square().mean(1, keepdim=True) + POWER_FLOOR


def normalize_power(rows: Tensor) -> Tensor:
    """Scale each row to unit mean square. A silent row stays silent."""
    return rows * compute_row_power(rows).rsqrt()


def match_power(rows: Tensor, reference: Tensor) -> Tensor:
    """Scale each row to the mean square of that row of `reference`."""
    return rows * (reference.square().mean(1, keepdim=True) / compute_row_power(rows)).sqrt()


def filter_rows(rows: Tensor, gains: Tensor) -> Tensor:
    """Multiply each row's DFT by `gains`, `[batch, bins]` or `[bins]`."""
    return torch.fft.irfft(torch.fft.rfft(rows) * gains, rows.shape[1])


def draw_equalizer(rows: Tensor, deviation_db: float, frequencies: Tensor) -> Tensor:
    """Draw gains, `[batch, bins]`, that are a short cosine series in dB over a logarithmic frequency axis."""
    orders = torch.arange(1, EQUALIZER_ORDER + 1, device=rows.device)[:, None]
    position = torch.log1p(frequencies / 125)
    basis = torch.cos(math.pi * orders * position / position[-1]) / orders**0.7
    weights = torch.randn(len(rows), EQUALIZER_ORDER, device=rows.device) * draw_uniform(rows, 0, 1.7)
    return (math.log(10) * deviation_db / 20 * weights @ basis).exp()


def draw_babble(speech: Tensor) -> Tensor:
    """Draw for each row a sum of other rows, shifted in time. A batch of one row yields silence."""
    (batch_size, sample_count), speech = speech.shape, normalize_power(speech)
    babble = torch.zeros_like(speech)
    for index in range(BABBLE_TALKER_COUNT if batch_size > 1 else 0):
        shifts = (1 + index % (batch_size - 1), (index + 1) * sample_count // (BABBLE_TALKER_COUNT + 1))
        # Fewer than five talkers would be speech to keep, not noise.
        babble.addcmul_(speech.roll(shifts, (0, 1)), draw_uniform(speech, 0.6 if index < 5 else 0, 1))
    return babble


def draw_synthetic_noise(rows: Tensor, sample_rate: int) -> Tensor:
    """Draw Gaussian noise, a third of it amplitude-modulated, or for a fifth of the rows a harmonic hum."""
    seconds, depth = create_times(rows, sample_rate), draw_uniform(rows, 0, 1) * draw_mask(rows, 1 / 3)
    envelope = 1 + depth * torch.sin(2 * math.pi * draw_uniform(rows, 0.5, 3.5).square() * seconds)
    # A raised cosine to a high power is a band-limited pulse train.
    pulses = torch.cos(math.pi * draw_uniform(rows, 45, 125) * seconds).abs() ** draw_uniform(rows, 1.5, 15).square()
    return (pulses - pulses.mean(1, keepdim=True)).where(draw_mask(rows, 0.2), envelope * torch.randn_like(rows))


def draw_knocks(rows: Tensor, sample_rate: int) -> Tensor:
    """Draw repeated bursts: a damped resonance plus a noise transient."""
    elapsed = (create_times(rows, sample_rate) + draw_uniform(rows, 0, 2)) % draw_uniform(rows, 0.15, 1.5)
    resonance = torch.sin(2 * math.pi * draw_uniform(rows, 8, 35).square() * elapsed)
    transient = torch.randn_like(rows) * draw_uniform(rows, 0, 1.5).square()
    return (resonance + transient) * torch.exp(-elapsed / draw_uniform(rows, 0.04, 0.22).square())
