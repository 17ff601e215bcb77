"""Modules through which SpeechBrain code uses a model of this package."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dse_sb.data.complex_spectrum import ComplexSpectrumExtractor
from dse_sb.errors import AudioError, SettingError
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.inference.pipeline import scale_hop
from dse_sb.inference.samples import check_sample_rate
from dse_sb.models.denoiser import Denoiser


def convert_sample_rate(denoiser: Denoiser, sample_rate: int | None) -> Denoiser:
    """Return a denoiser with the same model that takes audio at `sample_rate` Hz, which needs a spectral model."""
    if sample_rate is None or check_sample_rate(sample_rate) == denoiser.sample_rate:
        return denoiser
    extractor = denoiser.extractor
    if type(extractor) is not ComplexSpectrumExtractor or extractor.block_samples < extractor.bin_count:
        raise SettingError(
            f"sample_rate is {sample_rate}, but as a torch module or an ONNX graph this model runs only at "
            f"{denoiser.sample_rate} Hz: resample the audio"
        )
    hop_seconds = scale_hop(denoiser.block_samples, denoiser.sample_rate, sample_rate) / sample_rate
    return Denoiser(ComplexSpectrumExtractor(sample_rate, hop_seconds, extractor.bin_count), denoiser.model).eval()


class EnhancementFrontEnd(nn.Module):
    """A trained model as a differentiable module, to be named in a recipe's YAML.

    Args:
        source: A model directory, or "pretrained" for the shipped model.
        sample_rate: Sample rate of the batches in Hz; by default the model's.
        freeze: Whether the weights are excluded from training. Gradients reach the input in either case.
        trust_model_code: Whether to import classes from outside `dse_sb` that the directory names.
    """

    def __init__(
        self,
        source: str | Path = "pretrained",
        sample_rate: int | None = None,
        freeze: bool = False,
        trust_model_code: bool = False,
    ) -> None:
        super().__init__()
        self.denoiser = convert_sample_rate(load_denoiser(source, trust_model_code), sample_rate)
        # cuDNN computes the gradient of an LSTM only in training mode, which is also every new module's mode.
        self.denoiser.requires_grad_(not freeze).train()

    def forward(self, waveforms: Tensor, relative_lengths: Tensor | None = None) -> Tensor:
        """Enhance `[batch, time]`. `relative_lengths`, `[batch]`, is the share of each row that is not padding."""
        if waveforms.ndim != 2:
            raise AudioError(f"expected waveforms of shape [batch, time], not {list(waveforms.shape)}")
        if relative_lengths is not None and not ((relative_lengths >= 0) & (relative_lengths <= 1)).all():
            raise AudioError(f"relative_lengths must be from 0 to 1, not {relative_lengths.tolist()}")
        return self.denoiser(waveforms, relative_lengths)


class WaveformEnhancementModel(nn.Module):
    """The `enhance_model` of SpeechBrain's `WaveformEnhancement`, which unpacks a pair from it."""

    def __init__(self, extractor: Any, model: nn.Module) -> None:
        super().__init__()
        self.denoiser = Denoiser(extractor, model)

    def forward(self, waveforms: Tensor) -> tuple[Tensor, None]:
        """Enhance `[batch, time]`."""
        return self.denoiser(waveforms), None
