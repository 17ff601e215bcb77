"""Rooms: reverberant speech and its training target, from measured or simulated responses.

Every operation has a fixed shape and no data-dependent branch, so that a CUDA graph can capture it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from dse_sb.data.augmentation.synthesis import draw_uniform
from dse_sb.errors import SettingError

TARGETS = ("reverberant", "dry", "shortened", "conditioned")
# The direct sound of a measured response is spread over this time on either side of its onset.
DIRECT_SECONDS = 0.0025
BAND_CENTERS_HZ = (200.0, 800.0, 2500.0, 7000.0)
# Per band, the range of the decay time relative to the room's.
BAND_DECAY_RANGES = ((0.8, 1.4), (0.9, 1.1), (0.7, 1.0), (0.35, 0.85))


@dataclass
class Room:
    """Convolves speech with a room response, and derives the target from a part of the same response.

    The direct sound stays at lag 0. The reverberant speech has the power of the input, and the target is the part of
    it that the target's share of the response produces, so that a gain of 1 is right for the direct sound.

    Args:
        sample_rate: Sample rate in Hz.
        probability: Share of the rows that get a room.
        target: "reverberant" keeps the room, "dry" only the direct sound, and "shortened" also the start of the decay.
            "conditioned" draws an amount per row, from 0 ("reverberant") to 1 ("shortened").
        decay_range_seconds: Time in which a simulated response falls by 60 dB. Its logarithm has a triangular density.
        direct_ratio_range_db: Energy of a simulated response's direct sound over that of the rest.
        target_decay_seconds: Time in which the window of a shortened response falls by 60 dB.
    """

    sample_rate: int
    probability: float = 0.5
    target: str = "reverberant"
    decay_range_seconds: Sequence[float] = (0.15, 1.5)
    direct_ratio_range_db: Sequence[float] = (-10.0, 14.0)
    target_decay_seconds: float = 0.15

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise SettingError(f"a room's target must be one of {', '.join(TARGETS)}, not {self.target!r}")

    def __call__(self, speech: Tensor, measured_responses: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the reverberant speech and the target, `[batch, samples]`, and the amount removed, `[batch, 1]`.

        `measured_responses` is `[batch, response_samples]`, in which a row of zeros selects a simulated response.
        """
        sample_count, lead_samples = speech.shape[1], round(DIRECT_SECONDS * self.sample_rate)
        seconds = (torch.arange(sample_count + lead_samples, device=speech.device) - lead_samples) / self.sample_rate
        responses = self.simulate_responses(speech, seconds)
        if measured_responses is not None:
            aligned = align_responses(measured_responses, lead_samples, len(seconds))
            responses = aligned.where(measured_responses.any(1, keepdim=True), responses)

        amount = self.draw_amount(speech)
        late_seconds = (seconds - DIRECT_SECONDS).clamp(min=0)
        window = late_seconds == 0 if self.target == "dry" else 10 ** (-3 * late_seconds / self.target_decay_seconds)
        window = window + (1 - amount).square() * (1 - window.float())
        size = next_fast_len(2 * len(seconds), real=True)
        spectra = torch.fft.rfft(speech, size) * torch.fft.rfft(torch.stack([responses, responses * window]), size)
        pair = torch.fft.irfft(spectra, size)[..., lead_samples : len(seconds)]
        pair = pair * speech.norm(dim=1, keepdim=True) / (pair[0].norm(dim=1, keepdim=True) + 1e-12)
        reverberant, target = pair.where(draw_uniform(speech, 0, 1) < self.probability, speech)
        return reverberant, target, amount

    def draw_amount(self, rows: Tensor) -> Tensor:
        """Draw the amount of reverberation to remove. If conditioned, it is 0 in 50 % of the rows and 1 in 40 %."""
        if self.target == "conditioned":
            return draw_uniform(rows, -5, 5).clamp(0, 1)
        return rows.new_full((len(rows), 1), float(self.target != "reverberant"))

    def simulate_responses(self, rows: Tensor, seconds: Tensor) -> Tensor:
        """Draw a direct sound at time 0, then reflections that grow denser and decay at a rate per frequency band."""
        count, low, high = len(seconds), *map(math.log, self.decay_range_seconds)
        decay_seconds = (draw_uniform(rows, low / 2, high / 2) + draw_uniform(rows, low / 2, high / 2)).exp()
        # The density of reflections grows with the square of time, until the field is diffuse.
        density = (seconds / (decay_seconds.sqrt() * draw_uniform(rows, 0.03, 0.2))).square().clamp(0.004, 1)
        is_reflection = (torch.rand_like(density) < density) & (seconds > draw_uniform(rows, 0.001, 0.012))
        size = next_fast_len(count, real=True)
        spectrum = torch.fft.rfft(torch.randn_like(density) * is_reflection * density.rsqrt(), size)

        frequencies = torch.fft.rfftfreq(size, 1 / self.sample_rate, device=rows.device)
        weights = torch.stack([-2 * ((frequencies + 1) / center).log().square() for center in BAND_CENTERS_HZ])
        bands = torch.fft.irfft(spectrum * weights.softmax(0)[:, None], size)[..., :count]
        band_decays = torch.stack([decay_seconds * draw_uniform(rows, *bounds) for bounds in BAND_DECAY_RANGES])
        band_gains = torch.stack([draw_uniform(rows, 0.6, 1.4) for _ in BAND_CENTERS_HZ])
        tail = (bands * band_gains * (-math.log(1000) * seconds / band_decays).exp()).sum(0) * (seconds > 0)
        tail_gain = 10 ** (-draw_uniform(rows, *self.direct_ratio_range_db) / 20)
        return (seconds == 0) + F.normalize(tail) * tail_gain


def align_responses(responses: Tensor, lead_samples: int, sample_count: int) -> Tensor:
    """Return `[batch, sample_count]`, in which each response's direct sound is +1 at index `lead_samples`.

    The direct sound is the largest sample within `lead_samples` of the first one that reaches half of the maximum.
    """
    magnitudes, indices = responses.abs(), torch.arange(responses.shape[1], device=responses.device)
    onsets = (2 * magnitudes >= magnitudes.amax(1, keepdim=True)).float().argmax(1, keepdim=True)
    peaks = (magnitudes * (indices <= onsets + lead_samples)).argmax(1, keepdim=True)
    padded = F.pad(responses / (responses.gather(1, peaks) + 1e-20), (lead_samples, sample_count))
    return padded.gather(1, peaks + torch.arange(sample_count, device=responses.device))
