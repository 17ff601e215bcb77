"""Causal averages of recent spectra, which tell a dense network what the background noise is."""

import torch
from torch import Tensor, nn

# Just above log(1e-8), the log-mel feature of digital silence.
SILENCE_LOG_POWER = -18.0


class RunningSpectra(nn.Module):
    """Summarizes each band over the last `2 ** stage_count` blocks by two log powers: a soft minimum and a mean.

    The soft minimum, a power mean with a negative exponent, follows the noise floor between words. Digital silence
    is left out of both. Each stage doubles the length of a moving sum, so the result is the same for any chunking.
    """

    def __init__(self, band_count: int, stage_count: int) -> None:
        super().__init__()
        self.band_count, self.stage_count = band_count, stage_count

    def create_state(self, batch_size: int, device: torch.device) -> tuple[Tensor, ...]:
        """Return each stage's delay line, `[batch, 2 ** stage, 2 * band_count + 1]`."""
        size = 2 * self.band_count + 1
        return tuple(torch.zeros(batch_size, 2**stage, size, device=device) for stage in range(self.stage_count))

    def forward(self, log_power: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Map `[batch, n, band_count]` to `(minimum, mean, *state)`, the first two of that shape."""
        weight = (log_power.amax(2, keepdim=True) - SILENCE_LOG_POWER).clamp(1e-9, 1.0)
        root = (0.25 * log_power).exp()
        sums = torch.cat([weight / root.square(), weight * root, weight], 2)
        new_state = []
        for delay_line in state:
            extended = torch.cat([delay_line, sums], 1)
            delay_blocks = delay_line.shape[1]
            sums = sums + extended[:, :-delay_blocks]
            new_state.append(extended[:, -delay_blocks:])
        minimum, mean = (sums[..., :-1] / sums[..., -1:]).log().chunk(2, 2)
        return -2 * minimum, 4 * mean, *new_state
