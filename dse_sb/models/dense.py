"""The fully connected denoising autoencoder of Lu et al. (2013), for log-mel patches and spectral frames."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.data.checks import check_choice, check_positive_integers
from dse_sb.errors import SettingError
from dse_sb.models.running_spectra import SILENCE_LOG_POWER, RunningSpectra
from dse_sb.models.scales import FEATURE_SCALES, PREDICTIONS, convert_from_log_power, convert_to_log_power

CONTEXT_BLOCK_COUNTS = (0, *(2**exponent for exponent in range(1, 13)))


def compute_log_sigmoid(logits: Tensor) -> Tensor:
    """`F.logsigmoid`, whose own ONNX form underflows to minus infinity. ONNX Runtime's Softplus is slow."""
    if torch.compiler.is_exporting():
        return logits.clamp(max=0) + logits.abs().sigmoid().log()
    return F.logsigmoid(logits)


class DenseAutoencoder(nn.Module):
    """Dense SiLU layers that enhance one patch or frame at a time. A layer that keeps the width is residual.

    Args:
        band_count: Mel bands or frequency bins per frame.
        frame_count: Frames per feature vector, which is flattened from `[band_count, frame_count]`.
        feature_scale: What the extractor yields: "log_power", "log_magnitude" or "power".
        hidden_sizes: Units of each hidden layer.
        prediction: "attenuation" predicts a gain of at most 1 on the input; "regression" predicts the clean feature.
        context_blocks: Length of the running spectra that the network also receives: a power of two, or 0 for none.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        band_count: int,
        frame_count: int = 1,
        feature_scale: str = "log_power",
        hidden_sizes: Sequence[int] = (256, 256, 256),
        prediction: str = "attenuation",
        context_blocks: int = 0,
    ) -> None:
        super().__init__()
        check_positive_integers(band_count=band_count, frame_count=frame_count)
        check_positive_integers(**{f"hidden_sizes[{index}]": size for index, size in enumerate(hidden_sizes)})
        if not hidden_sizes:
            raise SettingError("hidden_sizes must list at least one layer")
        if context_blocks not in CONTEXT_BLOCK_COUNTS:
            raise SettingError(f"context_blocks must be 0 or a power of two from 2 to 4096, not {context_blocks}")
        self.band_count, self.frame_count = band_count, frame_count
        self.feature_scale = check_choice("feature_scale", feature_scale, FEATURE_SCALES)
        self.prediction = check_choice("prediction", prediction, PREDICTIONS)
        self.context = RunningSpectra(band_count, context_blocks.bit_length() - 1) if context_blocks else None
        feature_size = band_count * frame_count
        sizes = [feature_size + (2 * band_count if self.context else 0), *hidden_sizes]
        self.hidden_layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.output_layer = nn.Linear(sizes[-1], feature_size)
        with torch.no_grad():
            self.output_layer.weight *= 0.1
            self.output_layer.bias.fill_(-1 if prediction == "attenuation" else 0)
        self.register_buffer("mean", torch.zeros(band_count, 1))
        self.register_buffer("deviation", torch.ones(()))

    def create_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """Return the state of the running spectra, which is empty if `context_blocks` is 0."""
        return self.context.create_state(batch_size, self.mean.device) if self.context else ()

    def split_bands(self, features: Tensor) -> Tensor:
        """Convert features `[batch, n, size]` to log power `[batch, n, band_count, frame_count]`."""
        return convert_to_log_power(features, self.feature_scale).unflatten(2, (self.band_count, self.frame_count))

    @torch.no_grad()
    def fit_normalization(self, noisy_features: Tensor) -> None:
        """Store each band's mean log power and the overall deviation of `noisy_features`, `[batch, n, size]`."""
        log_power = self.split_bands(noisy_features).clamp(min=SILENCE_LOG_POWER)
        self.mean.copy_(log_power.mean((0, 1, 3))[:, None])
        self.deviation.copy_((log_power - self.mean).std().clamp(min=1))

    def compute_context(self, log_power: Tensor, *state: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the running minimum and mean, each `[batch, n, band_count]`, if there are any, and the new state."""
        if self.context is None:
            return [], []
        # ONNX Runtime is slow to average over an axis of size 1.
        mean_log_power = log_power.mean(3) if self.frame_count > 1 else log_power.squeeze(3)
        mean_log_power = mean_log_power.clamp(min=SILENCE_LOG_POWER)
        minimum, mean, *new_state = self.context(mean_log_power, *(state or self.create_state(log_power.shape[0])))
        return [minimum, mean], new_state

    def compute_input(self, log_power: Tensor, context: list[Tensor]) -> Tensor:
        """Return the first layer's input, `[batch, n, size]`: with a context, levels relative to the noise floor."""
        log_power = log_power.clamp(min=SILENCE_LOG_POWER)
        if not context:
            return ((log_power - self.mean) / self.deviation).flatten(2)
        minimum, mean = context
        parts = [(log_power - minimum[..., None]).flatten(2), mean - minimum, minimum - self.mean[:, 0]]
        return torch.cat(parts, 2) / self.deviation

    def apply_layer(self, index: int, hidden: Tensor) -> Tensor:
        """Return the output of hidden layer `index`."""
        output = F.silu(self.hidden_layers[index](hidden))
        return output + hidden if index and output.shape[-1] == hidden.shape[-1] else output

    def forward(self, features: Tensor, *state: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Enhance `features`, `[batch, n, band_count * frame_count]`. Given a state, return `(features, *state)`."""
        log_power = self.split_bands(features)
        context, new_state = self.compute_context(log_power, *state)
        hidden = self.compute_input(log_power, context)
        for index in range(len(self.hidden_layers)):
            hidden = self.apply_layer(index, hidden)
        output = self.output_layer(hidden).float()
        if self.prediction == "attenuation":
            log_power = log_power.flatten(2) + 2 * compute_log_sigmoid(output)
        else:
            log_power = (self.mean + self.deviation * output.reshape_as(log_power)).flatten(2)
        enhanced = convert_from_log_power(log_power, self.feature_scale)
        return (enhanced, *new_state) if state else enhanced
