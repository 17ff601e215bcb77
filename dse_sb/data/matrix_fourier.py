"""The real DFT and its inverse as two small matrix products, for ONNX export.

`torch.fft.irfft` does not export, and ONNX Runtime's DFT operator is slow, most of all for sizes other than powers of
two. This is one Cooley-Tukey step: a frame is a matrix whose columns are transformed first, and then its rows.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def create_bases(frame_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Factor the DFT of a frame of `rows * columns` samples.

    Returns:
        The DFT of a column, `[rows * (real, imaginary), rows]`, and for each of its bins the DFT of a row with the
        twiddle factors, `[rows, (real, imaginary) * columns, group_count, (real, imaginary)]`. Group `g` of row `r`
        is bin `g * rows + r`.
    """
    row_count = max(size for size in range(1, math.isqrt(frame_samples) + 1) if frame_samples % size == 0)
    rows, columns = np.arange(row_count), np.arange(frame_samples // row_count)
    first = np.exp(-2j * np.pi * np.outer(rows, rows) / row_count)
    bins = rows[:, None, None] + row_count * np.arange(len(columns) // 2 + 1)
    second = np.exp(-2j * np.pi * bins * columns[:, None] / frame_samples)
    second = np.concatenate([second, 1j * second], 1)
    return np.stack([first.real, first.imag], 1).reshape(-1, row_count), np.stack([second.real, second.imag], 3)


def compute_rfft(frames: Tensor) -> Tensor:
    """`[batch, n, frame_samples]` -> `[batch, n, bins, (real, imaginary)]`, as `torch.fft.rfft` does."""
    batch_size, _, frame_samples = frames.shape
    first, second = create_bases(frame_samples)
    row_count, row_size, group_count, _ = second.shape
    columns = convert_basis(first, frames) @ frames.reshape(-1, row_count, row_size // 2)
    rows = columns.reshape(-1, row_count, row_size).transpose(0, 1)
    groups = rows @ convert_basis(second.reshape(row_count, row_size, -1), frames)
    spectrum = groups.reshape(row_count, -1, group_count, 2).permute(1, 2, 0, 3)
    return spectrum.reshape(batch_size, -1, group_count * row_count, 2)[:, :, : frame_samples // 2 + 1]


def compute_irfft(spectrum: Tensor, frame_samples: int) -> Tensor:
    """Invert `compute_rfft`, by its transpose with a weight of 2 on each bin that stands for its mirror image too."""
    first, second = create_bases(frame_samples)
    row_count, row_size, group_count, _ = second.shape
    bins = np.arange(group_count * row_count).reshape(group_count, 1, row_count).T[..., None]
    weighted = second * np.where(2 * bins % frame_samples, 2, 1) / frame_samples
    padded = F.pad(spectrum, (0, 0, 0, group_count * row_count - spectrum.shape[2]))
    groups = padded.reshape(-1, group_count, row_count, 2).permute(2, 0, 1, 3).reshape(row_count, -1, 2 * group_count)
    rows = groups @ convert_basis(weighted.reshape(row_count, row_size, -1).mT, spectrum)
    columns = rows.transpose(0, 1).reshape(-1, 2 * row_count, row_size // 2)
    return (convert_basis(first.T, spectrum) @ columns).reshape(spectrum.shape[0], -1, frame_samples)


def convert_basis(basis: np.ndarray, operand: Tensor) -> Tensor:
    """Return `basis` as a tensor with the dtype and device of `operand`."""
    return torch.tensor(basis.copy(), dtype=operand.dtype, device=operand.device)
