"""An extractor and a model as one waveform-to-waveform block processor."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dse_sb.errors import SettingError


def call_model(model: nn.Module, features: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
    """Return `(features, *state)`. Without a state, further outputs, such as a SpeechBrain RNN's, are dropped."""
    outputs = model(features, *state)
    if isinstance(outputs, Tensor):
        return (outputs,)
    return tuple(outputs) if state else (outputs[0],)


def disable_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Suspend autocast on the device of `tensor`: the floors of the features underflow in float16."""
    is_enabled = torch.amp.is_autocast_available(tensor.device.type) and torch.is_autocast_enabled(tensor.device.type)
    return torch.autocast(tensor.device.type, enabled=False) if is_enabled else nullcontext()


class Denoiser(nn.Module):
    """The one module that serves validation, testing, enhancement and export.

    Args:
        extractor: Has `sampling_rate`, `block_samples` and `delay_samples`, and two stateless methods.
            `extract_features(waveform)` maps `[batch, delay_samples + n * block_samples]` to `[batch, n, ...]`.
            `synthesize_waveform(features, waveform)` maps enhanced features and that same noisy waveform to a
            waveform of its shape, whose first and last `delay_samples` are partial sums of an overlap-add.
        model: Maps features to features of the same shape. A recurrent model also has `create_state(batch_size)`,
            and maps `(features, *state)` to `(features, *state)`. A look-ahead model has `delay_samples`, the whole
            blocks by which its output lags.
    """

    def __init__(self, extractor: Any, model: nn.Module) -> None:
        super().__init__()
        self.extractor, self.model = extractor, model
        self.sample_rate: int = extractor.sampling_rate
        self.block_samples: int = extractor.block_samples
        model_delay_samples = getattr(model, "delay_samples", 0)
        self.look_ahead_blocks, remainder = divmod(model_delay_samples, self.block_samples)
        if remainder or model_delay_samples < 0:
            raise SettingError(
                f"the model's delay_samples is {model_delay_samples}, which is not a whole number of the "
                f"extractor's blocks of {self.block_samples} samples"
            )
        self.delay_samples: int = extractor.delay_samples + model_delay_samples

    def round_to_blocks(self, sample_count: int) -> int:
        """Return the length nearest to `sample_count` that the extractor accepts."""
        block_count = max(1, round((sample_count - self.extractor.delay_samples) / self.block_samples))
        return self.extractor.delay_samples + block_count * self.block_samples

    def pad_look_ahead(self, features: Tensor) -> Tensor:
        """Repeat the last of `features`, `[batch, n, ...]`, so that a look-ahead model returns all of them."""
        return (
            torch.cat([features, *[features[:, -1:]] * self.look_ahead_blocks], 1)
            if self.look_ahead_blocks
            else features
        )

    def set_dereverb(self, model_state: tuple[Tensor, ...], amount: Tensor | None) -> tuple[Tensor, ...]:
        """Return `model_state` with `amount`, `[batch, 1]`, as its `dereverb`, if the model has that."""
        index = getattr(self.model, "state_indices", {}).get("dereverb")
        if index is None or amount is None:
            return model_state
        return *model_state[:index], amount.reshape_as(model_state[index]), *model_state[index + 1 :]

    def create_model_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """Return the model's initial state, which is empty for a stateless model."""
        create_state = getattr(self.model, "create_state", None)
        return tuple(create_state(batch_size)) if create_state else ()

    def create_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """Return the initial state: the input history, the overlap-add tail and the model's own tensors."""
        device = next(self.model.parameters(), torch.empty(0)).device
        sizes = self.delay_samples, self.extractor.delay_samples
        history, tail = (torch.zeros(batch_size, size, device=device) for size in sizes)
        return history, tail, *self.create_model_state(batch_size)

    def enhance_features(self, features: Tensor, *model_state: Tensor) -> tuple[Tensor, ...]:
        """Run the model on `features`, `[batch, n, ...]`, and return `(features, *model_state)`."""
        return call_model(self.model, features, *model_state)

    def process_blocks(self, waveform: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Enhance `[batch, n * block_samples]` and return `(waveform, *state)`.

        The output lags the input by `delay_samples`, and does not depend on how the input is divided into calls.
        """
        history, tail, *model_state = state
        sample_count = waveform.shape[1]
        extended = torch.cat([history, waveform], 1)
        current = delayed = extended
        if look_ahead_samples := self.look_ahead_blocks * self.block_samples:
            current, delayed = extended[:, look_ahead_samples:], extended[:, :-look_ahead_samples]
        with disable_autocast(waveform):
            features = self.extractor.extract_features(current)
        features, *model_state = self.enhance_features(features, *model_state)
        with disable_autocast(waveform):
            output = self.extractor.synthesize_waveform(features.float(), delayed) + F.pad(tail, (0, sample_count))
        return output[:, :sample_count], extended[:, sample_count:], output[:, sample_count:], *model_state

    def forward(
        self, waveform: Tensor, relative_lengths: Tensor | None = None, dereverb: Tensor | None = None
    ) -> Tensor:
        """Enhance `[batch, time]` differentiably, with the delay removed.

        `relative_lengths`, `[batch]` in (0, 1], is SpeechBrain's fraction of each row that is not padding. Padding is
        ignored in the input and zero in the output. `dereverb` is as for `set_dereverb`.
        """
        batch_size, sample_count = waveform.shape
        is_valid = torch.ones_like(waveform[:1], dtype=torch.bool)
        if relative_lengths is not None:
            lengths = (relative_lengths.float() * sample_count).round().long()
            is_valid = torch.arange(sample_count, device=waveform.device) < lengths[:, None]
        padding_samples = self.delay_samples + -(sample_count + self.delay_samples) % self.block_samples
        padded = F.pad(waveform.where(is_valid, 0), (0, padding_samples))
        history, tail, *model_state = self.create_state(batch_size)
        output = self.process_blocks(padded, history, tail, *self.set_dereverb(tuple(model_state), dereverb))[0]
        return output[:, self.delay_samples : self.delay_samples + sample_count].where(is_valid, 0)
