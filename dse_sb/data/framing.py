"""Framing, overlap-add and the short-time Fourier transform, in a form that exports to ONNX."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.matrix_fourier import compute_irfft, compute_rfft


def split_frames(waveform: Tensor, frame_samples: int, hop_samples: int) -> Tensor:
    """`[batch, (n - 1) * hop_samples + frame_samples]` -> `[batch, n, frame_samples]`, without padding."""
    if not torch.compiler.is_exporting():
        return waveform.unfold(-1, frame_samples, hop_samples)
    # `unfold` exports as a gather of single samples, which is many times slower than joining whole hops.
    part_count = math.ceil(frame_samples / hop_samples)
    excess_samples = part_count * hop_samples - frame_samples
    hops = (F.pad(waveform, (0, excess_samples)) if excess_samples else waveform).unflatten(1, (-1, hop_samples))
    frames = torch.cat([hops[:, index : index + 1 - part_count or None] for index in range(part_count)], 2)
    return frames[..., :frame_samples] if excess_samples else frames


def overlap_add(frames: Tensor, hop_samples: int) -> Tensor:
    """`[batch, n, frame_samples]` -> `[batch, (n - 1) * hop_samples + frame_samples]`."""
    frame_samples = frames.shape[-1]
    part_count = math.ceil(frame_samples / hop_samples)
    excess_samples = part_count * hop_samples - frame_samples
    parts = (F.pad(frames, (0, excess_samples)) if excess_samples else frames).split(hop_samples, -1)
    shifted = [F.pad(part, (0, 0, index, part_count - 1 - index)) for index, part in enumerate(parts)]
    waveform = sum(shifted[1:], shifted[0]).flatten(1)
    return waveform[:, :-excess_samples] if excess_samples else waveform


def sum_overlaps(weights: Tensor, hop_samples: int) -> Tensor:
    """Return, for each index of a frame, the sum of the `weights` that an endless overlap-add puts there."""
    phase = torch.arange(len(weights)) % hop_samples
    return weights.new_zeros(hop_samples).index_add(0, phase, weights)[phase]


def compute_bin_power(spectrum: Tensor) -> Tensor:
    """`[..., (real, imaginary)]` -> `[...]`."""
    real, imaginary = (spectrum * spectrum).unbind(-1)
    return real + imaginary


class ShortTimeFourierTransform(nn.Module):
    """An unpadded STFT and its inverse, on real tensors whose last axis is (real, imaginary).

    The inverse is exact wherever a sample is covered by every frame that could overlap it, that is, everywhere but
    the first and last `len(window) - hop_samples` samples.
    """

    window: Tensor
    synthesis_window: Tensor

    def __init__(self, window: Tensor, hop_samples: int) -> None:
        super().__init__()
        self.frame_samples, self.hop_samples = len(window), hop_samples
        overlap_power = sum_overlaps(window.square(), hop_samples)
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("synthesis_window", window / overlap_power.clamp(min=1e-10), persistent=False)

    def compute_spectrum(self, waveform: Tensor) -> Tensor:
        """`[batch, samples]` -> `[batch, frames, bins, 2]`."""
        frames = split_frames(waveform, self.frame_samples, self.hop_samples) * self.window
        return compute_rfft(frames) if torch.compiler.is_exporting() else torch.view_as_real(torch.fft.rfft(frames))

    def invert_spectrum(self, spectrum: Tensor) -> Tensor:
        """`[batch, frames, bins, 2]` -> `[batch, samples]`."""
        if torch.compiler.is_exporting():
            frames = compute_irfft(spectrum, self.frame_samples)
        else:
            frames = torch.fft.irfft(torch.view_as_complex(spectrum.contiguous()), self.frame_samples)
        return overlap_add(frames * self.synthesis_window, self.hop_samples)
