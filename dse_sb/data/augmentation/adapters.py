"""What each of SpeechBrain's time-domain augmentations needs to be correct for a noisy/clean pair."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import scipy.signal
import torch
from speechbrain.augment import time_domain
from torch import Tensor

from dse_sb.data.checks import check_setting
from dse_sb.data.reading import AudioReader

STAGES = ("speech", "noise", "pair", "mixture")
MIN_SPEED, MAX_SPEED = 50, 200
NOTCH_HALF_LENGTH = 50  # DropFreq's filter has 101 taps.
PINK_ALPHA, HIGH_PASS_HZ = 0.5, 20


def copy_transform(transform: Any, **attributes: Any) -> Any:
    """Return a shallow copy of `transform` with other `attributes`, so that no call leaves state behind."""
    duplicate = copy.copy(transform)
    vars(duplicate).update(attributes)
    return duplicate


def draw_uniform(low: float, high: float) -> float:
    """Draw from torch's global generator, as the transforms do."""
    return low + (high - low) * float(torch.rand(()))


class Adapter:
    """Applies `transform` to `[rows, time]`: one row, or at the stage `pair` the speech and the noise.

    This base class serves a user's own transform.

    Attributes:
        stages: The stages at which the target stays valid.
        refusal: Why the other stages are refused.
        is_always_finite: SpeechBrain's transform only moves, removes or negates samples.
        length_factor: The largest ratio of the input's length to the output's.
    """

    stages: ClassVar[tuple[str, ...]] = ("speech", "noise", "mixture")
    refusal: ClassVar[str] = "nothing guarantees that it treats both sides alike"
    is_always_finite: ClassVar[bool] = False
    length_factor = 1.0

    def __init__(self, transform: Any, stage: str) -> None:
        self.transform, self.stage = transform, stage

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Check the transform's arguments against the recipe, and load what it needs."""
        self.sample_rate = reader.sample_rate

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Return the augmented `waveforms`."""
        return self.transform(waveforms)


class DropFreqAdapter(Adapter):
    """Takes DropFreq's zero-phase filter from its impulse response, and applies it to all rows by FFT for speed."""

    stages = STAGES

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Return what DropFreq would."""
        impulse = torch.zeros(1, 2 * NOTCH_HALF_LENGTH + 1)
        impulse[0, NOTCH_HALF_LENGTH] = 1
        return torch.from_numpy(scipy.signal.oaconvolve(waveforms.numpy(), self.transform(impulse).numpy(), "same", 1))


class SignFlipAdapter(Adapter):
    """Flips all rows or none."""

    stages = ("speech", "noise", "pair")
    refusal = "the target would have the opposite sign"
    is_always_finite = True


class SpeedPerturbAdapter(Adapter):
    """Requests a longer input, so that faster audio still fills the segment."""

    stages = ("speech", "noise", "pair")
    refusal = "the input would drift out of alignment with the target"

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Refuse speeds that are ratios instead of percentages."""
        speeds = self.transform.speeds
        check_setting(
            bool(speeds) and all(MIN_SPEED <= speed <= MAX_SPEED for speed in speeds),
            f"speeds are percentages from {MIN_SPEED} to {MAX_SPEED}, such as [90, 110]; got {speeds}",
        )
        self.length_factor = max(*speeds, 100) / 100


class ResampleAdapter(Adapter):
    """Resamples to `new_freq` and back, which limits the bandwidth and keeps the rate."""

    stages = ("speech", "noise", "pair")
    refusal = "the target would hold a band that the input lacks"

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Create the inverse, with the same filter."""
        source_rate, resampler = self.transform.orig_freq, self.transform.resampler
        check_setting(
            source_rate == reader.sample_rate, f"orig_freq is {source_rate}, not sample_rate={reader.sample_rate}"
        )
        check_setting(self.transform.new_freq != source_rate, "new_freq equals orig_freq, so it has no effect")
        options = {name: getattr(resampler, name) for name in ("resampling_method", "lowpass_filter_width", "rolloff")}
        self.inverse = time_domain.Resample(self.transform.new_freq, source_rate, beta=resampler.beta, **options)

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Trim the samples that rounding adds."""
        return self.inverse(self.transform(waveforms))[:, : waveforms.shape[1]]


class DegradationAdapter(Adapter):
    """DropBitResolution and Codec, and the base of the other transforms that destroy information."""

    stages = ("noise", "mixture")
    refusal = "the model would be trained to reproduce the damage"


class DropChunkAdapter(DegradationAdapter):
    """Supplies the relative lengths."""

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Refuse chunks that could erase or overrun a segment."""
        start, end = self.transform.drop_start, self.transform.drop_end
        start += segment_samples * (start < 0)
        end = segment_samples if end is None else end + segment_samples * (end < 0)
        check_setting(
            0 <= start <= end - self.transform.drop_length_high <= segment_samples - self.transform.drop_length_high,
            f"drop_length_high={self.transform.drop_length_high} does not fit between drop_start and drop_end "
            f"in a segment of {segment_samples} samples",
        )

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Drop chunks of the one row."""
        return self.transform(waveforms, torch.ones(1))


class FastDropChunkAdapter(DropChunkAdapter):
    """Draws one new mask per call. `forward` shifts its stored masks, which depends on all earlier calls."""

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Multiply by the mask."""
        return waveforms * copy_transform(self.transform, n_masks=1, sig_len=waveforms.shape[1]).initialize_masks(
            waveforms
        )


class DoClipAdapter(DegradationAdapter):
    """Undoes the gain of 1 / level that DoClip gives the samples it does not clip."""

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Refuse a level that is not a fraction of the peak."""
        low, high = self.transform.clip_low, self.transform.clip_high
        check_setting(0 < low <= high <= 1, f"expected 0 < clip_low <= clip_high <= 1, got {low} and {high}")

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Clip at a random fraction of the peak."""
        level = draw_uniform(self.transform.clip_low, self.transform.clip_high)
        return copy_transform(self.transform, clip_low=level, clip_high=level)(waveforms).mul_(level)


class RandAmpAdapter(Adapter):
    """Gives all rows one gain, where RandAmp would set the peak of each."""

    stages = ("speech", "pair")
    refusal = "the input would have another gain than the target, and mixing resets the level of the noise"

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Refuse a peak that could be zero or negative."""
        low, high = self.transform.amp_low, self.transform.amp_high
        check_setting(0 < low <= high, f"expected 0 < amp_low <= amp_high, got {low} and {high}")

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Set the peak of the sum of the rows."""
        if len(waveforms) == 1:
            return self.transform(waveforms)
        mixture = waveforms.sum(0, keepdim=True)
        peak = float(mixture.abs().max())
        return waveforms * (self.transform(mixture).abs().max() / peak) if peak else waveforms


class ChannelAdapter(Adapter):
    """ChannelDrop. It maps `[1, time, channels]` to the channels that are left, before the downmix."""

    stages = ("speech", "noise")
    refusal = "the audio is already mono there"
    is_always_finite = True

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Refuse a subclass, whose effect `draw_channels` could misread."""
        is_stock = type(self.transform) in (time_domain.ChannelDrop, time_domain.ChannelSwap)
        check_setting(is_stock, "a subclass of ChannelDrop or ChannelSwap is not supported")

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Remove the dropped channels, so that they do not lower the level of the downmix."""
        indices = self.draw_channels(waveforms.shape[2])
        if len(indices) == waveforms.shape[2] or not indices:
            return waveforms
        return torch.stack([waveforms[..., index] for index in indices], 1).mT

    def draw_channels(self, channel_count: int) -> list[int]:
        """Return the indices of the channels that are left, by transforming one frame of channel numbers."""
        numbers = self.transform(torch.arange(1.0, channel_count + 1)[None, None])
        return [round(number) - 1 for number in numbers.flatten().tolist() if number]


class ChannelSwapAdapter(ChannelAdapter):
    """Keeps the first channel after the swap, because the mean of all channels does not depend on their order."""

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Refuse SpeechBrain's default, which never swaps."""
        super().prepare(reader, segment_samples)
        check_setting(self.transform.max_swap > 0, "max_swap is 0, so it has no effect")

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Return `[1, time, 1]`."""
        return waveforms[..., self.draw_channels(waveforms.shape[2])[0], None]


class CutCatAdapter(Adapter):
    """Acts on the batch, as `[batch, time, (speech, noise, is not padding)]`."""

    stages = ("pair",)
    refusal = "it splices the rows of a batch, and has to cut both sides at the same samples"
    is_always_finite = True


class PinkNoiseAdapter(Adapter):
    """Replaces the noise. SpeechBrain's default slope is brown, with 99 % of its power under 20 Hz."""

    stages = ("noise",)
    refusal = "it returns noise alone"

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Read the range of the slope, and refuse an argument that `pink_noise_like` does not have."""
        super().prepare(reader, segment_samples)
        keywords = getattr(self.transform, "keywords", {})
        inspect.signature(time_domain.pink_noise_like).bind(None, **keywords)
        self.alpha_range = [keywords.get(name, PINK_ALPHA) for name in ("alpha_low", "alpha_high")]

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Return noise that starts at 20 Hz and, with the default alphas of 0.5, falls by 3 dB per octave.

        The spectrum is drawn here, with one FFT: filtering the result of `pink_noise_like` would take four.
        """
        row_count, sample_count = waveforms.shape
        ratios = torch.fft.rfftfreq(sample_count, 1 / self.sample_rate) / HIGH_PASS_HZ
        gains = (ratios ** -draw_uniform(*self.alpha_range)).where(ratios >= 1, 0)
        spectrum = gains * torch.randn(row_count, len(gains), dtype=torch.complex64)
        return torch.fft.irfft(spectrum, sample_count, norm="ortho")


def get_function(transform: Callable[..., Any]) -> Any:
    """Return the function behind a `!name:` node with arguments, or `transform` itself."""
    return transform.func if isinstance(transform, functools.partial) else transform
