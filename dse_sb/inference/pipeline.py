"""Assembly of the stages for one model, sample rate and channel count."""

import math

from dse_sb.inference.live_filter import LiveSpectralFilter
from dse_sb.inference.model_settings import ModelSettings
from dse_sb.inference.network import Network
from dse_sb.inference.spectral_filter import SpectralFilter
from dse_sb.inference.stages import ResampledModel, SpectralModel, Stage, WaveformModel, combine_channels
from dse_sb.inference.stft import find_fast_size

RESAMPLING_HOP_SECONDS = 0.016


def scale_hop(hop_samples: int, model_rate: int, sample_rate: int) -> int:
    """Return the hop at `sample_rate` that has a fast FFT and lasts about as long as `hop_samples` at `model_rate`."""
    return hop_samples if sample_rate == model_rate else find_fast_size(hop_samples * sample_rate / model_rate)


def build_pipeline(
    settings: ModelSettings,
    network: Network,
    sample_rate: int,
    channel_count: int,
    link_channels: bool,
    thread_count: int,
) -> tuple[Stage, int]:
    """Return the stage that enhances `[channel_count, time]`, and its latency in samples if `thread_count` is 1."""
    runners = [network.create_runner() for _ in range(channel_count)]
    models: list[Stage]
    if settings.is_spectral:
        model_hop, scale_samples, latency_hops = settings.block_samples, network.item_shape[1], 2
        # At a low model rate, the highest input bins were zero throughout training.
        bin_count = min(scale_samples, model_hop + 1)
        hop_samples = scale_hop(model_hop, settings.sample_rate, sample_rate)
        if channel_count == 1 and thread_count == 1 and hop_samples >= bin_count == scale_samples:
            return LiveSpectralFilter(runners[0], hop_samples, bin_count), latency_hops * hop_samples
        models = [SpectralModel(runner, scale_samples) for runner in runners]
    else:
        models = [WaveformModel(runner, settings.block_samples, settings.delay_samples) for runner in runners]
        model_latency = settings.block_samples + settings.delay_samples
        if sample_rate == settings.sample_rate and (channel_count == 1 or not link_channels):
            return combine_channels(models, thread_count), model_latency
        model_hop = scale_samples = bin_count = find_fast_size(settings.sample_rate * RESAMPLING_HOP_SECONDS)
        models = [ResampledModel(model, model_hop) for model in models]
        latency_hops = 3 + math.ceil(model_latency / model_hop)
        hop_samples = scale_hop(model_hop, settings.sample_rate, sample_rate)
    model = combine_channels(models, thread_count)
    stage = SpectralFilter(model, channel_count, hop_samples, bin_count, scale_samples, link_channels)
    return stage, latency_hops * hop_samples
