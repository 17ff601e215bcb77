"""The recurrent autoencoders that the package ships: a causal one and a bidirectional one."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.models.high_band import FULL_BIN_COUNT, LOW_BIN_COUNT, HighBandNetwork
from dse_sb.models.recurrent_bands import BandDecoder, BandEncoder, stack_neighbors


class Block(nn.Module):
    """An LSTM over time that all bands share, then an MLP per band that also sees a summary of the whole frame.

    The summary passes through a full-band LSTM if `is_context_recurrent`, and otherwise through a dense layer. A
    direction of the band LSTM has `memory_width` units, and the full-band LSTM is scaled in proportion.
    """

    def __init__(
        self,
        band_count: int,
        width: int,
        memory_width: int,
        summary_width: int,
        context_width: int,
        is_context_recurrent: bool,
        is_bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self.band_count, frame_width, direction_count = band_count, band_count * summary_width, 1 + is_bidirectional
        self.band_lstm = nn.LSTM(width, memory_width, bidirectional=is_bidirectional)
        self.projection = nn.Linear(direction_count * memory_width, width, bias=False)
        self.norm, self.summary = nn.LayerNorm(width), nn.Linear(width, summary_width, bias=False)
        self.context: nn.Module = (
            nn.LSTM(frame_width, context_width * memory_width // width, bidirectional=is_bidirectional)
            if is_context_recurrent
            else nn.Linear(frame_width, context_width)
        )
        if isinstance(self.context, nn.LSTM):
            context_width = direction_count * self.context.hidden_size
        self.context_output = nn.Linear(context_width, frame_width)
        self.hidden, self.output = nn.Linear(width + summary_width, 2 * width), nn.Linear(2 * width, width, bias=False)

    def create_state(self, batch_size: int) -> list[Tensor]:
        """Return the hidden and cell state of each causal LSTM, `[1, rows, width]`."""
        shapes = [(1, batch_size * self.band_count, self.band_lstm.hidden_size)]
        if isinstance(self.context, nn.LSTM):
            shapes.append((1, batch_size, self.context.hidden_size))
        return [self.norm.weight.new_zeros(shape) for shape in shapes for _ in range(2)]

    def forward(self, bands: Tensor, batch_size: int, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Update `bands`, `[frames * batch * band_count, width]`. Removes its own tensors from the front of `state`."""
        memory, new_state = run_lstm(self.band_lstm, bands, batch_size * self.band_count, state)
        bands = bands + self.projection(memory)
        normalized = self.norm(bands)
        summary = self.summary(normalized).reshape(-1, self.context_output.out_features)
        if isinstance(self.context, nn.LSTM):
            context, context_state = run_lstm(self.context, summary, batch_size, state)
            new_state += context_state
        else:
            context = F.relu(self.context(summary))
        context = self.context_output(context).reshape(-1, self.summary.out_features)
        return bands + self.output(F.relu(self.hidden(torch.cat([normalized, context], 1)))), new_state


def run_lstm(lstm: nn.LSTM, rows: Tensor, sequence_count: int, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Run `lstm` over time-major `rows`. A causal one starts from the two tensors that it removes from `state`."""
    initial_state = None if lstm.bidirectional else (state.pop(0), state.pop(0))
    output, new_state = lstm(rows.reshape(-1, sequence_count, lstm.input_size), initial_state)
    return output.flatten(0, 1), list(new_state)


class BandAutoencoder(nn.Module):
    """Maps a noisy complex spectrum, `[batch, frames, (real, imaginary), bins]`, to an enhanced one.

    Activations are matrices with one row per frame and band, so that ONNX Runtime runs each layer as one operator.

    Args:
        width: Channels per band.
        block_count: Number of blocks. The middle one has a full-band LSTM, or every second one if bidirectional.
        summary_width: Channels per band that enter and leave the full-band path.
        context_width: Width of the full-band path.
        band_counts: Number of bands in each group, from low to high frequencies.
        band_widths: Bins per band in each group. The first group also has its phase corrected.
        is_conditioned: Whether the first state tensor is `dereverb`, the amount of reverberation to remove. A
            causal model then also sets the second, `speech_probability`, for the last frame of each call.
        high_band_width: Width of a `HighBandNetwork`, with which the model also takes 768 bins. 0 is none.
        memory_width: Units per direction of the band LSTMs; by default `width`.
    """

    is_bidirectional: bool

    def __init__(
        self,
        width: int = 48,
        block_count: int = 3,
        summary_width: int = 8,
        context_width: int = 160,
        band_counts: Sequence[int] = (16, 4, 4),
        band_widths: Sequence[int] = (4, 16, 32),
        is_conditioned: bool = False,
        high_band_width: int = 0,
        memory_width: int | None = None,
    ) -> None:
        super().__init__()
        self.band_count, self.low_bin_count = sum(band_counts), band_counts[0] * band_widths[0]
        neighbor_count = 3 + self.is_bidirectional
        self.encoder = BandEncoder(width, band_counts, band_widths, neighbor_count)
        self.blocks = nn.ModuleList(
            Block(
                self.band_count,
                width,
                memory_width or width,
                summary_width,
                context_width,
                self.has_context_lstm(index, block_count),
                self.is_bidirectional,
            )
            for index in range(block_count)
        )
        self.decoder = BandDecoder(width, band_counts, band_widths, neighbor_count)
        self.state_indices = {"dereverb": 0} if is_conditioned else {}
        self.dereverb_embedding = nn.Parameter(0.3 * torch.randn(self.band_count, width)) if is_conditioned else None
        self.speech_head = None
        if is_conditioned and not self.is_bidirectional:
            self.state_indices["speech_probability"] = 1
            self.speech_head = nn.Linear(self.band_count * width, 1).requires_grad_(False)
        self.high_band = HighBandNetwork(high_band_width, self.is_bidirectional) if high_band_width else None
        self.full_bin_count = FULL_BIN_COUNT if high_band_width else None

    def has_context_lstm(self, block_index: int, block_count: int) -> bool:
        """Return whether a block's full-band path is recurrent."""
        return block_index % 2 == 1 if self.is_bidirectional else block_index == block_count // 2

    def create_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """Return the named state tensors, each `[1, batch, 1]` and zero."""
        return tuple(self.encoder.embedding.new_zeros(1, batch_size, 1) for _ in self.state_indices)

    def split_low_band(self, spectrum: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the bins below 8 kHz, time-major, and all bins if there are higher ones."""
        spectrum = spectrum.transpose(0, 1)
        has_high_band = spectrum.shape[3] == self.full_bin_count
        return (spectrum[..., :LOW_BIN_COUNT], spectrum) if has_high_band else (spectrum, None)

    def enhance_low_band(
        self, spectrum: Tensor, neighbors: Tensor, state: Sequence[Tensor], lstm_state: list[Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the enhanced time-major `spectrum`, the decoder's hidden layer and the blocks' new state."""
        bands, batch_size, new_state = self.encoder(spectrum, neighbors), spectrum.shape[1], []
        if self.dereverb_embedding is not None:
            offsets = state[0][..., None] * self.dereverb_embedding
            bands = (bands.unflatten(0, (-1, batch_size, self.band_count)) + offsets).flatten(0, 2)
        for block in self.blocks:
            bands, block_state = block(bands, batch_size, lstm_state)
            new_state += block_state
        enhanced, hidden = self.decoder(bands, spectrum, neighbors)
        return enhanced, hidden, new_state


class RecurrentAutoencoder(BandAutoencoder):
    """The causal `BandAutoencoder`, with no look-ahead."""

    is_bidirectional = False

    def create_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """Return the named tensors, the previous frame's low bins and every LSTM's state, all zero."""
        previous = self.encoder.embedding.new_zeros(1, batch_size, 2, self.low_bin_count)
        blocks = (block for block in self.blocks if isinstance(block, Block))
        lstm_state = [tensor for block in blocks for tensor in block.create_state(batch_size)]
        if self.high_band:
            lstm_state += (previous.new_zeros(1, batch_size, self.high_band.lstm.hidden_size) for _ in range(2))
        return *super().create_state(batch_size), previous, *lstm_state

    def forward(self, spectrum: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Return `(spectrum, *state)`."""
        named_state, (previous, *lstm_state) = list(state[: len(self.state_indices)]), state[len(self.state_indices) :]
        low_band, full_band = self.split_low_band(spectrum)
        history = torch.cat([previous, low_band[..., : self.low_bin_count]])
        neighbors = stack_neighbors(low_band, history[:-1])
        enhanced, hidden, block_state = self.enhance_low_band(low_band, neighbors, state, lstm_state)
        if self.speech_head:
            last_frame = hidden.reshape(-1, spectrum.shape[0], self.speech_head.in_features)[-1:]
            named_state[1] = self.speech_head(last_frame).float().sigmoid()
        if self.high_band and full_band is not None:
            enhanced, lstm_state = self.high_band(full_band, enhanced, tuple(lstm_state))
        return enhanced.transpose(0, 1), *named_state, history[-1:], *block_state, *lstm_state


class BidirectionalAutoencoder(BandAutoencoder):
    """The offline `BandAutoencoder`: its LSTMs run both ways, and its filter also takes the next frame."""

    is_bidirectional = True

    def forward(self, spectrum: Tensor, *state: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Return `(spectrum, dereverb)`, or the spectrum alone if the model is not conditioned."""
        low_band, full_band = self.split_low_band(spectrum)
        padded = F.pad(low_band[..., : self.low_bin_count], (0, 0, 0, 0, 0, 0, 1, 1))
        enhanced = self.enhance_low_band(low_band, stack_neighbors(low_band, padded[:-2], padded[2:]), state, [])[0]
        if self.high_band and full_band is not None:
            enhanced = self.high_band(full_band, enhanced)[0]
        return (enhanced.transpose(0, 1), *state) if state else enhanced.transpose(0, 1)
