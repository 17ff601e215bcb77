"""Assembly of the stages for one model, sample rate and channel count."""

import math
from functools import partial

from dse_sb.inference.graph_network import SLICE_FRAME_COUNT
from dse_sb.inference.model_settings import ModelKind, ModelSettings
from dse_sb.inference.network import Network, Runner
from dse_sb.inference.spectral_filter import SpectralFilter
from dse_sb.inference.stages import BlockModel, ResampledModel, Stage, combine_channels
from dse_sb.inference.stft import find_fast_size
from dse_sb.inference.windowed_model import WindowedModel, count_window_blocks

RESAMPLING_HOP_SECONDS = 0.016
# The duration of one call of a model that is not spectral. Longer calls are no faster.
WAVEFORM_SLICE_SECONDS = 4.096


def scale_hop(hop_samples: int, model_rate: int, sample_rate: int) -> int:
    """Return the hop at `sample_rate` that has a fast FFT and lasts about as long as `hop_samples` at `model_rate`."""
    return hop_samples if sample_rate == model_rate else find_fast_size(hop_samples * sample_rate / model_rate)


def create_runner(settings: ModelSettings, network: Network, dereverb: float) -> Runner:
    """Return a runner with the initial state and the amount `dereverb`."""
    runner = network.create_runner()
    if dereverb:
        runner.set_state_value(settings.state_indices["dereverb"], dereverb)
    return runner


class Pipeline:
    """The stages that enhance `[channel_count, time]` at `sample_rate` Hz, and the runners inside them.

    Attributes:
        stage: The outermost stage.
        latency_samples: More than its output ever lags its input, if `thread_count` is 1 and the model is not offline.
        slice_samples: The longest input that `stage` should get at once, which bounds the memory.
        runners: One per channel, or none for an offline model.
        batch_filter: `stage`, if its network calls can be batched with those of other pipelines, and otherwise None.
    """

    def __init__(
        self,
        settings: ModelSettings,
        network: Network,
        sample_rate: int,
        channel_count: int,
        link_channels: bool,
        thread_count: int,
        dereverb: float,
    ) -> None:
        self.settings, self.network, self.dereverb = settings, network, dereverb
        self.runners: list[Runner] = []
        self.batch_filter: SpectralFilter | None = None
        self.stage: Stage
        self.slice_samples = round(sample_rate * WAVEFORM_SLICE_SECONDS)
        if settings.bin_count:
            model_hop, scale_samples = settings.block_samples, settings.bin_count
            # At a low model rate, the highest input bins were zero throughout training.
            bin_count = settings.full_bin_count or min(scale_samples, model_hop + 1)
            look_ahead_frames = settings.delay_samples // model_hop - 1
            model = self.build_model(1, look_ahead_frames, channel_count, thread_count)
            latency_hops = 2 + look_ahead_frames
        else:
            model = self.build_model(settings.block_samples, settings.delay_samples, channel_count, thread_count)
            # An offline model pads its own windows.
            model_latency = settings.block_samples + settings.delay_samples if self.runners else 1
            if sample_rate == settings.sample_rate and (channel_count == 1 or not link_channels):
                self.stage, self.latency_samples = model, model_latency
                return
            model_hop = scale_samples = bin_count = find_fast_size(settings.sample_rate * RESAMPLING_HOP_SECONDS)
            model = ResampledModel(model, channel_count, model_hop)
            latency_hops = 3 + math.ceil(model_latency / model_hop)
        hop_samples = scale_hop(model_hop, settings.sample_rate, sample_rate)
        self.stage = stage = SpectralFilter(model, channel_count, hop_samples, bin_count, scale_samples, link_channels)
        self.latency_samples = latency_hops * hop_samples
        if settings.is_spectral:
            self.slice_samples = SLICE_FRAME_COUNT * hop_samples
        if settings.batch_state_shapes is not None and settings.kind == ModelKind.CAUSAL and channel_count == 1:
            self.batch_filter = stage

    def build_model(self, block_items: int, delay_items: int, channel_count: int, thread_count: int) -> Stage:
        """Return the stage that runs the network on all channels, in blocks or in windows."""
        settings = self.settings
        # A bound method would form a reference cycle, which keeps a stage's threads and buffers alive.
        create_next_runner = partial(create_runner, settings, self.network, self.dereverb)
        if settings.kind == ModelKind.OFFLINE:
            block_counts = count_window_blocks(settings.window_seconds, settings.block_samples / settings.sample_rate)
            return WindowedModel(create_next_runner, block_items, delay_items, *block_counts, thread_count)
        self.runners = [create_next_runner() for _ in range(channel_count)]
        return combine_channels([BlockModel(runner, block_items, delay_items) for runner in self.runners], thread_count)

    def set_dereverb(self, amount: float) -> None:
        """Change the amount of dereverberation from the next block on. The overlap-add cross-fades the change."""
        if amount != self.dereverb:
            for runner in self.runners:
                runner.set_state_value(self.settings.state_indices["dereverb"], amount)
            self.dereverb = amount
