"""Brains that train the two small parts of a shipped model, each on the frozen main network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import speechbrain as sb
import torch
import torch.nn.functional as F
from speechbrain.utils.data_pipeline import DynamicItem
from torch import Tensor

from dse_sb.data.augmentation.synthesis import (
    create_frequencies,
    create_times,
    draw_equalizer,
    draw_mask,
    draw_uniform,
    filter_rows,
    match_power,
)
from dse_sb.data.batches import Batch
from dse_sb.models.high_band import BINS_PER_BAND, FULL_BIN_COUNT, LOW_BIN_COUNT
from dse_sb.training.brain import DenoisingBrain
from recipes.pretrained.band_variation import vary_band_powers

# A frame has speech if its power is at most this far under the loudest of its row, or if it is in a shorter gap.
SPEECH_RANGE_DB, MIN_PAUSE_FRAME_COUNT = 30, 7
RUMBLE_BIN_COUNT = 3


@dataclass(eq=False)
class HighBandNoise(DynamicItem):
    """Adds white noise, hiss and whines to `noise`, and removes the other noise from a quarter of the rows."""

    sample_rate: int
    takes, provides = ("speech", "noise"), ("noise",)

    def __call__(self, speech: Tensor, noise: Tensor) -> Tensor:
        """Return the noise."""
        frequencies, seconds = create_frequencies(noise, self.sample_rate), create_times(noise, self.sample_rate)
        high_pass = torch.sigmoid((frequencies - draw_uniform(noise, 5000, 12000)) / draw_uniform(noise, 30, 800))
        gains = high_pass.where(draw_mask(noise, 0.5), 1) * draw_equalizer(noise, 4, frequencies)
        # The hiss of a recording at a lower sample rate ends at that rate's Nyquist frequency.
        gains = gains * (frequencies < draw_uniform(noise, 11000, 50000))
        sources = [(filter_rows(torch.randn_like(noise), gains), 0.45)]
        sources += [(torch.sin(2 * math.pi * draw_uniform(noise, 8000, 20000) * seconds), p) for p in (0.25, 0.08)]
        noise = noise * draw_mask(noise, 0.75)
        for source, probability in sources:
            gain = 10 ** (draw_uniform(noise, -42, -8) / 20) * draw_mask(noise, probability)
            noise = noise + gain * match_power(source, speech)
        return noise


class HeadBrain(DenoisingBrain):
    """Trains the model's part `head_name` on batches from `reduce_batch`, which are small enough to keep and reuse."""

    head_name: str

    def init_optimizers(self) -> None:
        """Freeze all but the head."""
        self.head = self.hparams.model.requires_grad_(False).get_submodule(self.head_name).requires_grad_(True)
        super().init_optimizers()

    def reduce_batch(self, batch: Batch) -> Batch:
        """Run the pipeline and the main network, and return the head's input as `noisy_features`, with its targets."""
        raise NotImplementedError

    def enhance_low_band(self, features: Tensor, dereverb: Tensor) -> Tensor:
        """Run the main network from its initial state."""
        state = self.denoiser.set_dereverb(self.denoiser.create_model_state(len(features)), dereverb)
        return self.hparams.model(features[..., :LOW_BIN_COUNT], *state)[0]


class HighBandBrain(HeadBrain):
    """Trains at 48 kHz, on the SNR above 8 kHz and the error of compressed band magnitudes."""

    head_name = "high_band"

    def reduce_batch(self, batch: Batch) -> Batch:
        """Return the band powers that `vary_band_powers` takes."""
        batch = self.prepare_batch(batch)
        # Inference gives the model all bins at the scale of its 16 kHz extractor.
        noisy, clean = (x * LOW_BIN_COUNT / FULL_BIN_COUNT for x in (batch.noisy_features, batch.clean_features))
        enhanced = self.enhance_low_band(noisy, batch.dereverb)
        speech, noise = clean[..., LOW_BIN_COUNT:], (noisy - clean)[..., LOW_BIN_COUNT:]
        products = {"speech": speech * speech, "noise": noise * noise, "cross": speech * noise}
        products |= {"noisy_low": noisy[..., :LOW_BIN_COUNT].square(), "enhanced_low": enhanced.square()}
        return Batch({key: x.unflatten(3, (-1, BINS_PER_BAND)).sum((2, 4)) for key, x in products.items()})

    def fit_batch(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Train on a new variation of a reduced batch."""
        powers = vary_band_powers(Batch(batch))
        noisy = (powers.speech + 2 * powers.cross + powers.noise).clamp(min=0)
        levels = self.head.convert_to_levels(torch.cat([powers.noisy_low, noisy, powers.enhanced_low], 2))
        return super().fit_batch(powers | {"noisy": noisy, "noisy_features": levels.transpose(0, 1).flatten(0, 1)})

    def compute_forward(self, batch: Batch, stage: sb.Stage) -> Batch:
        """Return the gains, `[batch, frames, bands]`."""
        gains = self.head.compute_gains(batch.noisy_features, len(batch.noisy))[0]
        return Batch(gains=gains.unflatten(0, (-1, len(batch.noisy))).transpose(0, 1))

    def compute_objectives(self, predictions: Batch, batch: Batch, stage: sb.Stage) -> Tensor:
        """Return the loss. Errors more than 50 dB under the noisy low band do not count."""
        floor = 1e-5 * batch.noisy_low.mean((1, 2), keepdim=True) + 1e-12
        level = batch.speech.mean((1, 2), keepdim=True) + floor
        enhanced = predictions.gains.square() * batch.noisy
        error = enhanced - 2 * predictions.gains * (batch.speech + batch.cross) + batch.speech
        relative_error = ((error + 0.1 * floor) / level).mean((1, 2))
        magnitudes = ((power / level + 1e-5) ** 0.15 for power in (enhanced, batch.speech))
        return (relative_error + 0.003).log10().mean() + 3 * F.mse_loss(*magnitudes)


class SpeechProbabilityBrain(HeadBrain):
    """Trains on labels from the level of the clean speech."""

    head_name = "speech_head"

    def reduce_batch(self, batch: Batch) -> Batch:
        """Also return `has_speech`. Adjacent frames are alike, so only every fourth is kept."""
        batch, outputs = self.prepare_batch(batch), []
        with self.hparams.model.decoder.register_forward_hook(lambda _module, _inputs, x: outputs.append(x[1])):
            self.enhance_low_band(batch.noisy_features, batch.dereverb)
        power = batch.clean_features[..., RUMBLE_BIN_COUNT:].square().sum((2, 3))
        has_speech = (power > 10 ** (-SPEECH_RANGE_DB / 10) * power.amax(1, keepdim=True)).float()
        widen_spans = partial(
            F.max_pool1d, kernel_size=MIN_PAUSE_FRAME_COUNT, stride=1, padding=MIN_PAUSE_FRAME_COUNT // 2
        )
        has_speech = -widen_spans(-widen_spans(has_speech)).T
        # A block ends at the center of the next frame, so that frame's label describes the newest samples.
        hidden = outputs[0].view(*has_speech.shape, -1)
        return Batch(noisy_features=hidden[:-1:4].clone(), has_speech=has_speech[1::4])

    def compute_forward(self, batch: Batch, stage: sb.Stage) -> Batch:
        """Return the logits."""
        return Batch(logits=self.head(batch.noisy_features)[..., 0])

    def compute_objectives(self, predictions: Batch, batch: Batch, stage: sb.Stage) -> Tensor:
        """Return the cross-entropy."""
        return F.binary_cross_entropy_with_logits(predictions.logits, batch.has_speech)
