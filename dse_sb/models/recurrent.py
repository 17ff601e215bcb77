"""The causal recurrent autoencoder that the package ships."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.models.recurrent_bands import BandDecoder, BandEncoder, stack_neighbors


class Block(nn.Module):
    """An LSTM over time that all bands share, then an MLP per band that also sees a summary of the whole frame.

    The summary passes through a full-band LSTM if `is_context_recurrent`, and otherwise through a dense layer.
    """

    def __init__(
        self, band_count: int, width: int, summary_width: int, context_width: int, is_context_recurrent: bool
    ) -> None:
        super().__init__()
        self.band_count, frame_width = band_count, band_count * summary_width
        self.band_lstm, self.projection = nn.LSTM(width, width), nn.Linear(width, width, bias=False)
        self.norm, self.summary = nn.LayerNorm(width), nn.Linear(width, summary_width, bias=False)
        self.context = (nn.LSTM if is_context_recurrent else nn.Linear)(frame_width, context_width)
        self.context_output = nn.Linear(context_width, frame_width)
        self.hidden, self.output = nn.Linear(width + summary_width, 2 * width), nn.Linear(2 * width, width, bias=False)

    def create_state(self, batch_size: int) -> list[Tensor]:
        """Return the hidden and cell state of each LSTM, `[1, rows, width]`."""
        shapes = [(1, batch_size * self.band_count, self.band_lstm.hidden_size)]
        if isinstance(self.context, nn.LSTM):
            shapes.append((1, batch_size, self.context.hidden_size))
        return [self.norm.weight.new_zeros(shape) for shape in shapes for _ in range(2)]

    def forward(self, bands: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Update `bands`, `[frames * batch * band_count, width]`. Removes its own tensors from the front of `state`."""
        memory, new_state = run_lstm(self.band_lstm, bands, state)
        bands = bands + self.projection(memory)
        normalized = self.norm(bands)
        summary = self.summary(normalized).reshape(-1, self.context_output.out_features)
        if isinstance(self.context, nn.LSTM):
            context, context_state = run_lstm(self.context, summary, state)
            new_state += context_state
        else:
            context = F.relu(self.context(summary))
        context = self.context_output(context).reshape(-1, self.summary.out_features)
        return bands + self.output(F.relu(self.hidden(torch.cat([normalized, context], 1)))), new_state


def run_lstm(lstm: nn.LSTM, rows: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Run `lstm` over time-major `rows`, `[frames * batch, width]`, from the two tensors it removes from `state`."""
    hidden, cell = state.pop(0), state.pop(0)
    output, new_state = lstm(rows.reshape(-1, hidden.shape[1], lstm.input_size), (hidden, cell))
    return output.reshape(-1, lstm.hidden_size), list(new_state)


class RecurrentAutoencoder(nn.Module):
    """Maps a noisy complex spectrum to an enhanced one, frame by frame, with no look-ahead.

    Activations are matrices with one row per frame and band, so that ONNX Runtime runs each layer as one operator.

    Args:
        width: Channels per band.
        block_count: Number of blocks. The middle one has a full-band LSTM.
        summary_width: Channels per band that enter and leave the full-band path.
        context_width: Width of the full-band path.
        band_counts: Number of bands in each group, from low to high frequencies.
        band_widths: Bins per band in each group. The first group also has its phase corrected.
    """

    def __init__(
        self,
        width: int = 48,
        block_count: int = 3,
        summary_width: int = 8,
        context_width: int = 160,
        band_counts: Sequence[int] = (16, 4, 4),
        band_widths: Sequence[int] = (4, 16, 32),
    ) -> None:
        super().__init__()
        self.encoder = BandEncoder(width, band_counts, band_widths)
        self.blocks = nn.ModuleList(
            Block(sum(band_counts), width, summary_width, context_width, index == block_count // 2)
            for index in range(block_count)
        )
        self.decoder = BandDecoder(width, band_counts, band_widths)
        self.low_bin_count = band_counts[0] * band_widths[0]

    def create_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """Return the previous frame's low bins and every LSTM's state, all zero."""
        previous = self.encoder.embedding.new_zeros(1, batch_size, 2, self.low_bin_count)
        blocks = (block for block in self.blocks if isinstance(block, Block))
        return previous, *(tensor for block in blocks for tensor in block.create_state(batch_size))

    def forward(self, spectrum: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Enhance `spectrum`, `[batch, frames, (real, imaginary), bins]`, and return `(spectrum, *state)`."""
        spectrum = spectrum.transpose(0, 1)
        previous, *lstm_state = state
        neighbors, previous = stack_neighbors(spectrum, previous)
        bands, new_state = self.encoder(spectrum, neighbors), [previous]
        for block in self.blocks:
            bands, block_state = block(bands, lstm_state)
            new_state += block_state
        return self.decoder(bands, spectrum, neighbors).transpose(0, 1), *new_state
