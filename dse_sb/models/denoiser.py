"""An extractor and a model as one waveform-to-waveform block processor."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Denoiser(nn.Module):
    """The one module that serves validation, testing, enhancement and export.

    Args:
        extractor: Has `sampling_rate`, `block_samples` and `delay_samples`, and two stateless methods.
            `extract_features(waveform)` maps `[batch, delay_samples + n * block_samples]` to `[batch, n, ...]`.
            `synthesize_waveform(features, waveform)` maps enhanced features and that same noisy waveform to a
            waveform of its shape, whose first and last `delay_samples` are partial sums of an overlap-add.
        model: Maps features to features of the same shape. A recurrent model also has `create_state(batch_size)`,
            and maps `(features, *state)` to `(features, *state)`.
    """

    def __init__(self, extractor: Any, model: nn.Module) -> None:
        super().__init__()
        self.extractor, self.model = extractor, model
        self.sample_rate: int = extractor.sampling_rate
        self.block_samples: int = extractor.block_samples
        self.delay_samples: int = extractor.delay_samples

    def create_model_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """Return the model's initial state, which is empty for a stateless model."""
        create_state = getattr(self.model, "create_state", None)
        return tuple(create_state(batch_size)) if create_state else ()

    def create_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """Return the initial state: the input history, the overlap-add tail and the model's own tensors."""
        device = next(self.model.parameters(), torch.empty(0)).device
        history, tail = (torch.zeros(batch_size, self.delay_samples, device=device) for _ in range(2))
        return history, tail, *self.create_model_state(batch_size)

    def enhance_features(self, features: Tensor, *model_state: Tensor) -> tuple[Tensor, ...]:
        """Run the model on `features`, `[batch, n, ...]`, and return `(features, *model_state)`."""
        return self.model(features, *model_state) if model_state else (self.model(features),)

    def process_blocks(self, waveform: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Enhance `[batch, n * block_samples]` and return `(waveform, *state)`.

        The output lags the input by `delay_samples`, and does not depend on how the input is divided into calls.
        """
        history, tail, *model_state = state
        sample_count = waveform.shape[1]
        extended = torch.cat([history, waveform], 1)
        features, *model_state = self.enhance_features(self.extractor.extract_features(extended), *model_state)
        output = self.extractor.synthesize_waveform(features, extended) + F.pad(tail, (0, sample_count))
        return output[:, :sample_count], extended[:, sample_count:], output[:, sample_count:], *model_state

    def forward(self, waveform: Tensor, relative_lengths: Tensor | None = None) -> Tensor:
        """Enhance `[batch, time]` differentiably, with the delay removed.

        `relative_lengths`, `[batch]` in (0, 1], is SpeechBrain's share of each row that is not padding. Padding is
        ignored in the input and zero in the output.
        """
        batch_size, sample_count = waveform.shape
        is_valid = torch.ones_like(waveform[:1], dtype=torch.bool)
        if relative_lengths is not None:
            lengths = (relative_lengths.double() * sample_count).round()
            is_valid = torch.arange(sample_count, device=waveform.device) < lengths[:, None]
        padding_samples = self.delay_samples + -(sample_count + self.delay_samples) % self.block_samples
        padded = F.pad(waveform.where(is_valid, 0), (0, padding_samples))
        output = self.process_blocks(padded, *self.create_state(batch_size))[0]
        return output[:, self.delay_samples : self.delay_samples + sample_count].where(is_valid, 0)
