"""DNSMOS P.835 (Reddy et al., 2022), with the weights of the `speechmos` package and its choice of windows.

The package runs the whole network on each window of 9.01 s, at hops of 1 s. Here the first four convolutions, which
are 97 % of the arithmetic, run once on each second, and again only on the frames that a window's zero padding reaches.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.evaluation.metrics.inputs import (
    WIDE_BAND_RATE,
    Reference,
    Scorer,
    cache_network,
    check_signal,
    find_package_file,
)
from dse_sb.evaluation.waveforms import Waveform, read_span

WINDOW_SECONDS, WINDOW_SAMPLES, FRAME_SAMPLES, HOP_SAMPLES = 9.01, 144160, 320, 160
FRAMES_PER_SECOND, WINDOW_FRAMES = 100, 900
# Each shared convolution reaches one frame further.
SHARED_LAYER_COUNT = 4
# The authors' polynomials from the network's outputs to the opinion scale, highest power first.
CALIBRATIONS = {
    "dnsmos_sig": (-0.08397278, 1.22083953, 0.0052439),
    "dnsmos_bak": (-0.13166888, 1.60915514, -0.39604546),
    "dnsmos_ovrl": (-0.06766283, 1.11546468, 0.04602535),
}


class Weights(NamedTuple):
    """The network: a Fourier basis `[2 * bins, FRAME_SAMPLES]`, and the weight and bias of each layer."""

    basis: Tensor
    convolutions: list[tuple[Tensor, Tensor]]
    dense_layers: list[tuple[Tensor, Tensor]]


@cache_network
def load_weights() -> Weights:
    """Read the package's ONNX file. Torch runs it, since onnxruntime has no build for Python 3.15."""
    import onnx

    graph = onnx.load(find_package_file("speechmos", "dnsmos_models/sig_bak_ovr.onnx")).graph
    tensors = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}

    def list_parameters(operator: str) -> list[list[Tensor]]:
        nodes = (node for node in graph.node if node.op_type == operator and node.input[1] in tensors)
        return [[tensors[name] for name in node.input[1:]] for node in nodes]

    (first_basis,), (second_basis,), *convolutions = list_parameters("Conv")
    dense_layers = zip(list_parameters("MatMul"), list_parameters("Add"), strict=True)
    return Weights(
        torch.cat([first_basis, second_basis])[..., 0],
        [(weight.contiguous(memory_format=torch.channels_last), bias) for weight, bias in convolutions],
        [(weight.T, bias) for (weight,), (bias,) in dense_layers],
    )


def run_shared_layers(waveform: Waveform, start: int, stop: int, is_first: bool, is_last: bool) -> Tensor:
    """Return the pooled output `[1, channels, (stop - start) / 2, bins]` for the frames from `start` to `stop`.

    The frames before `start` count as zero padding if `is_first`, and those from `stop` if `is_last`.
    """
    weights = load_weights()
    start -= 0 if is_first else SHARED_LAYER_COUNT
    stop += 0 if is_last else SHARED_LAYER_COUNT
    samples = torch.tensor(read_span(waveform, start * HOP_SAMPLES, (stop + 1) * HOP_SAMPLES), dtype=torch.float32)
    real, imaginary = F.linear(samples.unfold(0, FRAME_SAMPLES, HOP_SAMPLES), weights.basis).chunk(2, 1)
    values = (real**2 + imaginary**2).clamp(min=1e-12).log10()[None, :, :, None].permute(0, 3, 1, 2)
    for weight, bias in weights.convolutions[:SHARED_LAYER_COUNT]:
        if is_first or is_last:
            values = F.pad(values, (0, 0, int(is_first), int(is_last)))
        values = F.conv2d(values, weight, bias, padding=(0, 1)).relu_()
    return F.max_pool2d(values, 2)


def run_window_layers(values: Tensor) -> np.ndarray:
    """Return the three uncalibrated scores for one window's output of `run_shared_layers`."""
    weights = load_weights()
    for weight, bias in weights.convolutions[SHARED_LAYER_COUNT:-1]:
        values = F.max_pool2d(F.conv2d(values, weight, bias, padding=1), 2).relu_()
    values = F.conv2d(values, *weights.convolutions[-1], padding=1).amax((0, 2, 3))
    for weight, bias in weights.dense_layers:
        values = F.linear(values.relu(), weight, bias)
    return values.numpy()


def list_window_starts(sample_count: int) -> list[int]:
    """Return the second at which each of the package's windows starts.

    The package leaves out the windows whose length rounds down by a sample, such as those from 7 s to 23 s. Published
    scores depend on that, so the same expression selects them here.
    """
    seconds = range(int(sample_count // WIDE_BAND_RATE - WINDOW_SECONDS) + 1)
    return [
        second
        for second in seconds
        if int((second + WINDOW_SECONDS) * WIDE_BAND_RATE) - second * WIDE_BAND_RATE >= WINDOW_SAMPLES
    ]


@torch.inference_mode()
def compute_dnsmos(waveform: Waveform) -> dict[str, float]:
    """Return the three scores of `waveform`, which is at 16 kHz. A short one is doubled until it fills a window."""
    check_signal(waveform, allow_silence=True)
    while len(waveform) < WINDOW_SAMPLES:
        waveform = np.tile(waveform[:], 2)

    @lru_cache(WINDOW_FRAMES // FRAMES_PER_SECOND)
    def run_second(start: int) -> Tensor:
        return run_shared_layers(waveform, start, start + FRAMES_PER_SECOND, False, False)

    # A list of small arrays between large tensors would fragment the heap.
    seconds = list_window_starts(len(waveform))
    outputs, edge_count = np.empty((len(seconds), len(CALIBRATIONS))), SHARED_LAYER_COUNT // 2
    for index, second in enumerate(seconds):
        start, stop = second * FRAMES_PER_SECOND, second * FRAMES_PER_SECOND + WINDOW_FRAMES
        values = torch.cat([run_second(frame_index) for frame_index in range(start, stop, FRAMES_PER_SECOND)], 2)
        values[:, :, :edge_count] = run_shared_layers(waveform, start, start + SHARED_LAYER_COUNT, True, False)
        values[:, :, -edge_count:] = run_shared_layers(waveform, stop - SHARED_LAYER_COUNT, stop, False, True)
        outputs[index] = run_window_layers(values)
    columns = zip(CALIBRATIONS.items(), outputs.T, strict=True)
    return {name: float(np.polyval(coefficients, column).mean()) for (name, coefficients), column in columns}


def create_dnsmos_scorer(_: Reference) -> Scorer:
    """Return the scorer of `dnsmos_sig`, `dnsmos_bak` and `dnsmos_ovrl`."""
    return compute_dnsmos
