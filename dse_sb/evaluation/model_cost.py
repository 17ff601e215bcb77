"""A model's parameter count, multiply-accumulates per second of audio, and latency."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dse_sb.errors import ModelError
from dse_sb.inference import Enhancer
from dse_sb.inference.model_directory import load_denoiser

MEASURED_SECONDS = 1


def count_macs(model: nn.Module, *inputs: Tensor) -> int:
    """Return the multiply-accumulates of the matrix products and convolutions in `model(*inputs)`."""
    # The counter knows no fused recurrent or attention kernel. With gradients enabled, attention takes no fast path.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.enable_grad(),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        model(*inputs)
    return counter.get_total_flops() // 2


def measure_model_cost(source: str | Path, enhancer: Enhancer, trust_model_code: bool) -> dict[str, Any]:
    """Return the cost of the model `source` at its own sample rate, without its transforms. `enhancer` runs it."""
    denoiser = load_denoiser(source, trust_model_code)
    block_count = max(1, round(MEASURED_SECONDS * denoiser.sample_rate / denoiser.block_samples))
    sample_count = block_count * denoiser.block_samples
    features = denoiser.extractor.extract_features(torch.zeros(1, denoiser.extractor.delay_samples + sample_count))
    if full_bin_count := getattr(denoiser.model, "full_bin_count", None):
        # Inference always passes the bins up to 24 kHz.
        features = F.pad(features, (0, full_bin_count - features.shape[-1]))
    mac_count = count_macs(denoiser.model, features, *denoiser.create_model_state(1))
    try:
        latency_ms = round(1000 * enhancer.create_stream(enhancer.sample_rate, 1).latency_seconds, 3)
    except ModelError:
        latency_ms = None
    return {
        "parameter_count": sum(parameter.numel() for parameter in denoiser.model.parameters()),
        "macs_per_second": round(mac_count * denoiser.sample_rate / sample_count),
        "latency_ms": latency_ms,
    }
