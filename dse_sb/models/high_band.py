"""The small network that cleans 8 to 24 kHz, guided by what the main network did below 8 kHz."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LOW_BIN_COUNT, FULL_BIN_COUNT = 256, 768
BINS_PER_BAND = 16
# A little under the power per bin of 16-bit quantization noise.
POWER_FLOOR = 1e-9


class HighBandNetwork(nn.Module):
    """Computes one gain per 500 Hz from the band levels of the whole noisy spectrum and of the enhanced low band.

    Its parameters start frozen, because a 16 kHz recipe gives them no gradient.
    """

    def __init__(self, width: int, is_bidirectional: bool) -> None:
        super().__init__()
        level_count = (FULL_BIN_COUNT + LOW_BIN_COUNT) // BINS_PER_BAND
        self.input = nn.Linear(level_count, width)
        self.lstm = nn.LSTM(width, width, bidirectional=is_bidirectional)
        self.hidden = nn.Linear(level_count + width * (1 + is_bidirectional), 2 * width)
        self.gain_head = nn.Linear(2 * width, (FULL_BIN_COUNT - LOW_BIN_COUNT) // BINS_PER_BAND)
        self.requires_grad_(False)

    def compute_levels(self, noisy: Tensor, enhanced: Tensor) -> Tensor:
        """Return the scaled log power of each band of both spectra, `[frames * batch, bands]`."""
        bands = torch.cat([noisy, enhanced], 3).reshape(-1, 2, self.input.in_features, BINS_PER_BAND)
        return self.convert_to_levels((bands * bands).sum(3).sum(1))

    def convert_to_levels(self, band_powers: Tensor) -> Tensor:
        """Return the scaled logarithm of `band_powers`, which are sums over a band's bins."""
        return 0.2 * (band_powers + BINS_PER_BAND * POWER_FLOOR).log() + 1.2

    def compute_gains(
        self, levels: Tensor, batch_size: int, state: tuple[Tensor, ...] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return the gains, `[frames * batch, high bands]`, and the LSTM's state."""
        inputs = F.relu(self.input(levels)).reshape(-1, batch_size, self.lstm.input_size)
        memory, new_state = self.lstm(inputs, state)
        hidden = F.relu(self.hidden(torch.cat([levels, memory.reshape(-1, memory.shape[2])], 1)))
        return (3 * self.gain_head(hidden).float()).sigmoid(), new_state

    def forward(
        self, noisy: Tensor, enhanced: Tensor, state: tuple[Tensor, ...] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return `enhanced`, `[frames, batch, 2, 256]`, extended to the 768 bins of `noisy`, and the LSTM's state."""
        gains, new_state = self.compute_gains(self.compute_levels(noisy, enhanced), noisy.shape[1], state)
        gains = gains.reshape(-1, 1, self.gain_head.out_features, 1)
        high = noisy[..., LOW_BIN_COUNT:].reshape(-1, 2, gains.shape[2], BINS_PER_BAND) * gains
        return torch.cat([enhanced, high.reshape(-1, noisy.shape[1], 2, FULL_BIN_COUNT - LOW_BIN_COUNT)], 3), new_state
