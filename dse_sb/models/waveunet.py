"""A Wave-U-Net (Stoller et al., 2018) whose outermost level is a learned filter bank with a gated skip connection."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.checks import check_positive_integers
from dse_sb.data.framing import overlap_add, split_frames
from dse_sb.errors import SettingError

ENVELOPE_FLOOR = 1e-5


def create_quadrature_filters(stride: int) -> Tensor:
    """Return windowed cosines and then sines, `[2 * stride, 2 * stride]`, whose transpose reconstructs the input."""
    times = torch.arange(2 * stride) + 0.5
    phases = torch.pi * (torch.arange(stride)[:, None] + 0.5) * times / stride
    return torch.cat([phases.cos(), phases.sin()]) * torch.sin(torch.pi * times / (2 * stride)) / stride**0.5


class Level(nn.Module):
    """A convolution that halves the time resolution, and one that joins the upsampled result with its input."""

    def __init__(self, outer_channels: int, inner_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.down = nn.Conv1d(outer_channels, inner_channels, kernel_size, 2, kernel_size // 2)
        self.up = nn.Conv1d(inner_channels, outer_channels, kernel_size, 1, kernel_size // 2)
        self.join = nn.Conv1d(2 * outer_channels, outer_channels, 1)

    def upsample(self, inner: Tensor, skip: Tensor) -> Tensor:
        """Map the level below, `[windows, inner_channels, time / 2]`, and `skip` to the shape of `skip`."""
        upsampled = F.interpolate(self.up(inner), size=skip.shape[2], mode="linear")
        return skip + self.join(F.leaky_relu(torch.cat([skip, upsampled], 1), 0.2))


class WaveUNet(nn.Module):
    """Enhances each waveform window on its own, with one-dimensional convolutions at several time resolutions.

    The outermost convolution has pairs of filters, and the inner levels see the logarithm of each pair's envelope.
    They return a gate on that convolution's output, from which a transposed convolution forms the waveform. The
    result is proportional to the input's level, so silence stays silent.

    Args:
        stride: Samples per step of the outermost level, which has `2 * stride` filters of `2 * stride` samples.
        channel_counts: Channels of each inner level. Each level after the first halves the time resolution.
        kernel_size: Odd kernel size of the inner levels.
    """

    def __init__(
        self, stride: int = 64, channel_counts: Sequence[int] = (64, 64, 64, 64, 64, 64), kernel_size: int = 3
    ) -> None:
        super().__init__()
        check_positive_integers(stride=stride, kernel_size=kernel_size)
        check_positive_integers(**{f"channel_counts[{index}]": count for index, count in enumerate(channel_counts)})
        if not channel_counts or kernel_size % 2 == 0:
            raise SettingError(f"channel_counts={channel_counts} must not be empty, and kernel_size={kernel_size} odd")
        self.stride = stride
        self.analysis_filters, self.synthesis_filters = (nn.Parameter(create_quadrature_filters(stride)) for _ in "as")
        self.input_layer = nn.Conv1d(2 * stride, channel_counts[0], 1)
        self.levels = nn.ModuleList(Level(*pair, kernel_size) for pair in pairwise(channel_counts))
        self.gate_layer = nn.Conv1d(channel_counts[0], stride, 1)
        self.envelope_weights = nn.Parameter(torch.ones(stride, 1))

    def forward(self, windows: Tensor) -> Tensor:
        """Enhance `windows`, `[batch, n, window_length]`."""
        window_length = windows.shape[2]
        waveform = F.pad(windows.flatten(0, 1), (self.stride, self.stride + -window_length % self.stride))
        level = waveform.square().mean(1, keepdim=True).clamp(min=1e-16).sqrt()
        frames = split_frames(waveform / level, 2 * self.stride, self.stride)
        pairs = (frames @ self.analysis_filters.T).unflatten(2, (2, self.stride))
        envelopes = 0.25 * (pairs.detach().square().sum(2) + ENVELOPE_FLOOR).log().mT
        gated = pairs * self.compute_gates(envelopes).mT[:, :, None]
        output = overlap_add(gated.flatten(2) @ self.synthesis_filters, self.stride)
        return (output[:, self.stride : self.stride + window_length] * level).reshape_as(windows)

    def compute_gates(self, envelopes: Tensor) -> Tensor:
        """Run the inner levels on log envelopes, `[windows, stride, time]`, and return gates in (0, 1)."""
        mean = envelopes.mean(2, keepdim=True)
        envelopes = envelopes - mean
        skips = [self.input_layer(torch.cat([envelopes, (mean + 1).expand_as(envelopes)], 1))]
        levels = [level for level in self.levels if isinstance(level, Level)]
        for level in levels:
            skips.append(level.down(F.leaky_relu(skips[-1], 0.2)))
        hidden = skips.pop()
        for level in reversed(levels):
            hidden = level.upsample(F.leaky_relu(hidden, 0.2), skips.pop())
        return (self.gate_layer(F.leaky_relu(hidden, 0.2)) + self.envelope_weights * envelopes).sigmoid()
