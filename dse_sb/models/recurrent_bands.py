"""The recurrent autoencoder's conversions between a complex spectrum and one vector per frequency band.

Complex numbers are pairs of real ones, because complex tensors do not export to ONNX. A spectrum is
`[frames, batch, (real, imaginary), bins]`.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

POWER_FLOOR = 1e-12
MAX_GAIN, LOGIT_SCALE = 1.1, 3


def stack_neighbors(spectrum: Tensor, *adjacent_frames: Tensor) -> Tensor:
    """Return the neighbors of each low bin, `[frames * batch, neighbors, 2, low bins]`.

    They are the bin in each of `adjacent_frames`, `[frames, batch, 2, low bins]`, and the bins below and above it.
    """
    count = adjacent_frames[0].shape[-1]
    below, above = F.pad(spectrum[..., : count - 1], (1, 0)), spectrum[..., 1 : count + 1]
    return torch.cat([*adjacent_frames, below, above], 2).reshape(-1, len(adjacent_frames) + 2, 2, count)


class BandEncoder(nn.Module):
    """Encodes each band's magnitudes and, in the first group, each bin's phase relative to its neighbors."""

    def __init__(self, width: int, band_counts: Sequence[int], band_widths: Sequence[int], neighbor_count: int) -> None:
        super().__init__()
        self.group_shapes = list(zip(band_counts, band_widths, strict=True))
        depths = [2 + 2 * neighbor_count] + [2] * (len(band_widths) - 1)
        self.groups = nn.ModuleList(
            nn.Linear(size * depth, width, bias=False) for size, depth in zip(band_widths, depths, strict=True)
        )
        self.embedding = nn.Parameter(0.1 * torch.randn(sum(band_counts), width))

    def forward(self, spectrum: Tensor, neighbors: Tensor) -> Tensor:
        """Return `[frames * batch * bands, width]`."""
        real, imaginary = spectrum.reshape(-1, 2, spectrum.shape[-1]).split(1, 1)
        log_power = (real * real + imaginary * imaginary + POWER_FLOOR).log()
        compressed = (0.15 * log_power).exp()
        # The second feature is the spectral shape, which does not depend on the level.
        magnitudes = torch.cat([0.25 * log_power + 1.25, compressed / compressed.mean(2, keepdim=True) * 2 - 2], 1)
        features = list(magnitudes.split([count * size for count, size in self.group_shapes], 2))

        real, imaginary = (part[..., : neighbors.shape[-1]] for part in (real, imaginary))
        neighbor_real, neighbor_imaginary = neighbors.flatten(2).chunk(2, 2)
        cosine = real * neighbor_real + imaginary * neighbor_imaginary
        sine = imaginary * neighbor_real - real * neighbor_imaginary
        norm = (cosine * cosine + sine * sine + POWER_FLOOR**2).sqrt()
        features[0] = torch.cat([features[0], cosine / norm, sine / norm], 1)

        bands = [
            layer(group.reshape(-1, group.shape[1], *shape).transpose(1, 2).flatten(2))
            for layer, group, shape in zip(self.groups, features, self.group_shapes, strict=True)
        ]
        return (torch.cat(bands, 1) + self.embedding).flatten(0, 1)


class BandDecoder(nn.Module):
    """Adds to each low bin a complex combination of itself and its neighbors, then applies a gain to every bin."""

    def __init__(self, width: int, band_counts: Sequence[int], band_widths: Sequence[int], neighbor_count: int) -> None:
        super().__init__()
        self.band_counts, self.neighbor_count = list(band_counts), neighbor_count
        self.norm, self.hidden = nn.LayerNorm(width), nn.Linear(width, width)
        self.gain_heads = nn.ModuleList(nn.Linear(width, size) for size in band_widths)
        self.filter_head = nn.Linear(width, (2 * neighbor_count + 1) * band_widths[0], bias=False)
        nn.init.zeros_(self.filter_head.weight)

    def forward(self, bands: Tensor, spectrum: Tensor, neighbors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the enhanced spectrum, and the last hidden layer in the shape of `bands`."""
        hidden = F.relu(self.hidden(self.norm(bands)))
        groups = hidden.reshape(-1, sum(self.band_counts), hidden.shape[1]).split(self.band_counts, 1)
        heads = [head for head in self.gain_heads if isinstance(head, nn.Linear)]
        products = [F.linear(group, head.weight).flatten(1) for head, group in zip(heads, groups, strict=True)]
        # One sum for all biases, which are constant in an exported graph.
        biases = torch.cat([head.bias.repeat(count) for head, count in zip(heads, self.band_counts, strict=True)])
        logits = torch.cat(products, 1) + biases
        gains = MAX_GAIN * (LOGIT_SCALE * logits.float()).sigmoid()

        # The bin's own tap is imaginary only, since the gain already scales it.
        count, rows = neighbors.shape[-1], spectrum.reshape(-1, 2, spectrum.shape[-1])
        taps = self.filter_head(groups[0]).float().unflatten(2, (2 * self.neighbor_count + 1, -1)).transpose(1, 2)
        real_taps, imaginary_taps = taps.reshape(-1, 2 * self.neighbor_count + 1, 1, count).split(
            [self.neighbor_count, self.neighbor_count + 1], 1
        )
        low, high = rows.split([count, rows.shape[2] - count], 2)
        real, imaginary = (imaginary_taps * torch.cat([neighbors, low[:, None]], 1)).sum(1).split(1, 1)
        low = low + (real_taps * neighbors).sum(1) + torch.cat([-imaginary, real], 1)
        return (torch.cat([low, high], 2) * gains[:, None]).reshape(spectrum.shape), hidden
