"""Modules through which SpeechBrain code uses a model of this package."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.complex_spectrum import ComplexSpectrumExtractor
from dse_sb.errors import AudioError, SettingError
from dse_sb.inference.model_directory import find_model_kind, load_denoiser
from dse_sb.inference.model_settings import ModelKind, read_model_settings
from dse_sb.inference.pipeline import scale_hop
from dse_sb.inference.samples import check_sample_rate
from dse_sb.models.denoiser import Denoiser


class FullBandExtractor(ComplexSpectrumExtractor):
    """Yields `bin_count` bins at the scale of a `ComplexSpectrumExtractor` that yields `scale_bin_count`."""

    def __init__(self, sampling_rate: int, hop_seconds: float, bin_count: int, scale_bin_count: int) -> None:
        super().__init__(sampling_rate, hop_seconds, bin_count)
        self.scale = scale_bin_count / bin_count

    def extract_features(self, waveform: Tensor) -> Tensor:
        """`[batch, (n + 1) * block_samples]` -> `[batch, n, (real, imaginary), bin_count]`."""
        return super().extract_features(waveform) * self.scale

    def synthesize_waveform(self, features: Tensor, waveform: Tensor) -> Tensor:
        """Invert `extract_features`."""
        return super().synthesize_waveform(features / self.scale, waveform)


def convert_extractor(extractor: Any, sample_rate: int | None, full_bin_count: int | None) -> Any:
    """Return the extractor with which `Enhancer` would run the model of `extractor` on audio at `sample_rate` Hz."""
    model_rate, is_spectral = extractor.sampling_rate, type(extractor) is ComplexSpectrumExtractor
    sample_rate = model_rate if sample_rate is None else check_sample_rate(sample_rate)
    hop_seconds = scale_hop(extractor.block_samples, model_rate, sample_rate) / sample_rate
    if is_spectral and full_bin_count:
        return FullBandExtractor(sample_rate, hop_seconds, full_bin_count, extractor.bin_count)
    if sample_rate == model_rate:
        return extractor
    if not is_spectral or extractor.block_samples < extractor.bin_count:
        raise SettingError(
            f"sample_rate is {sample_rate}, but as a torch module or an ONNX graph this model runs only at "
            f"{model_rate} Hz: resample the audio"
        )
    return ComplexSpectrumExtractor(sample_rate, hop_seconds, extractor.bin_count)


class ConfiguredDenoiser(Denoiser):
    """A `Denoiser` that computes what `Enhancer` does at `sample_rate` Hz with the amount `dereverb`."""

    def __init__(self, extractor: Any, model: nn.Module, sample_rate: int | None = None, dereverb: float = 0.0) -> None:
        super().__init__(convert_extractor(extractor, sample_rate, getattr(model, "full_bin_count", None)), model)
        self.initial_values = {getattr(model, "state_indices", {})["dereverb"]: dereverb} if dereverb else {}

    def create_model_state(self, batch_size: int, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        """Return the model's initial state, with the amount of dereverberation."""
        state = list(super().create_model_state(batch_size))
        for index, value in self.initial_values.items():
            state[index] = torch.full_like(state[index], value)
        return tuple(state)


class EnhancementFrontEnd(nn.Module):
    """A trained model as a differentiable module, to be named in a recipe's YAML.

    Args:
        source: "live" or "pretrained", "studio", a model directory, or the name of a Hugging Face repository.
        sample_rate: Sample rate of the batches in Hz; by default the model's.
        freeze: Whether the weights are excluded from training. Gradients reach the input in either case.
        trust_model_code: Whether to import classes from outside `dse_sb` that the directory names.
        dereverb: The amount of reverberation to remove, from 0 to 1.
    """

    def __init__(
        self,
        source: str | Path = "live",
        sample_rate: int | None = None,
        freeze: bool = False,
        trust_model_code: bool = False,
        dereverb: float | None = 0.0,
    ) -> None:
        super().__init__()
        settings = read_model_settings(source)
        denoiser, amount = load_denoiser(settings.directory, trust_model_code), settings.check_dereverb(dereverb)
        self.is_offline = (settings.kind or find_model_kind(denoiser)) == ModelKind.OFFLINE
        self.denoiser = ConfiguredDenoiser(denoiser.extractor, denoiser.model, sample_rate, amount)
        # cuDNN computes the gradient of an LSTM only in training mode, which is also every new module's mode.
        self.denoiser.train()
        # Parameters that the model itself freezes stay frozen: DDP fails on one that gets no gradient.
        if freeze:
            self.denoiser.requires_grad_(False)

    def forward(self, waveforms: Tensor, relative_lengths: Tensor | None = None) -> Tensor:
        """Enhance `[batch, time]`. `relative_lengths`, `[batch]`, is the fraction of each row that is not padding."""
        if waveforms.ndim != 2:
            raise AudioError(f"expected waveforms of shape [batch, time], not {list(waveforms.shape)}")
        if relative_lengths is not None and not ((relative_lengths >= 0) & (relative_lengths <= 1)).all():
            raise AudioError(f"relative_lengths must be from 0 to 1, not {relative_lengths.tolist()}")
        if relative_lengths is None or not self.is_offline:
            return self.denoiser(waveforms, relative_lengths)
        # An offline model would take the padding for context.
        sample_count = waveforms.shape[1]
        lengths = [round(fraction * sample_count) for fraction in relative_lengths.tolist()]
        rows = (self.denoiser(row[None, :length]) for row, length in zip(waveforms, lengths, strict=True))
        return torch.cat([F.pad(row, (0, sample_count - row.shape[1])) for row in rows])


class WaveformEnhancementModel(nn.Module):
    """The `enhance_model` of SpeechBrain's `WaveformEnhancement`, which unpacks a pair from it."""

    def __init__(self, extractor: Any, model: nn.Module, dereverb: float = 0.0) -> None:
        super().__init__()
        self.denoiser = ConfiguredDenoiser(extractor, model, dereverb=dereverb)

    def forward(self, waveforms: Tensor) -> tuple[Tensor, None]:
        """Enhance `[batch, time]`."""
        return self.denoiser(waveforms), None
