"""Dynamic items that vary a batch of `speech` and `noise`, `[batch, samples]`, on the training device.

Each keeps the power of both, and so the SNR, unless its purpose is to change it. Every operation has a fixed shape
and no data-dependent branch, so that a CUDA graph can capture it. Draws come from torch's global generator. Each
`*probability` is per row, and each `*range` is the (low, high) of a uniform draw.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from speechbrain.utils.data_pipeline import DynamicItem
from torch import Tensor

from dse_sb.data.augmentation.synthesis import (
    compute_row_power,
    create_frequencies,
    create_times,
    draw_babble,
    draw_equalizer,
    draw_knocks,
    draw_mask,
    draw_synthetic_noise,
    draw_uniform,
    filter_rows,
    match_power,
    normalize_power,
)

# Midpoint range, width and largest gain. Resampling to 16 kHz has attenuated most training speech from 7 to 8 kHz,
# and without the second shelf a model takes any energy there for noise.
TREBLE_SHELF, RESAMPLING_SHELF = ((1500, 5000), 500, 10), ((6400, 7600), 150, 24)
RUMBLE_CUTOFF_RANGE_HZ, RUMBLE_RANGE_DB, MAX_KEPT_RUMBLE_DB = (15, 85), (-26, 2), -11


def change_speed(rows: Tensor, sample_rate: int, speeds: Tensor) -> Tensor:
    """Resample a random half of the rows as loops, by linear interpolation after oversampling four times."""
    batch_size, sample_count = rows.shape
    row_indices = draw_uniform(rows, 0, 1)[:, 0].argsort()[: (batch_size + 1) // 2]
    speeds, indices = speeds[row_indices], torch.arange(sample_count, device=rows.device)
    fade = (torch.minimum(indices, sample_count - indices) / (0.004 * sample_rate)).clamp(max=1)
    is_below_nyquist = create_frequencies(rows, sample_rate) * speeds <= sample_rate / 2
    oversampled = 4 * torch.fft.irfft(torch.fft.rfft(rows[row_indices] * fade) * is_below_nyquist, 4 * sample_count)
    positions = indices * (4 * speeds.double())
    lower, upper = (oversampled.gather(1, (positions.long() + offset) % (4 * sample_count)) for offset in (0, 1))
    return rows.index_copy(0, row_indices, lower.lerp(upper, positions.frac().float()))


@dataclass(eq=False)
class SpeechVariation(DynamicItem):
    """Changes the speed and the spectrum of `speech`. The target changes with it.

    Args:
        sample_rate: Sample rate in Hz.
        speed_range: Playback speed of half of the rows; it shifts pitch and formants.
        equalizer_db: Standard deviation of the first term of a smooth random equalizer.
        wide_probability: Doubles the speed range on a logarithmic scale, and boosts the treble, so that high voices
            and loud sibilants are kept. It is five times as likely in a row that `NoiseRemoval` has marked, where it
            also broadens the spectrum of the fricatives, which a model otherwise removes as bursts of noise.
    """

    sample_rate: int
    speed_range: Sequence[float] = (0.85, 1.18)
    equalizer_db: float = 3.0
    wide_probability: float = 0.0
    takes, provides, optional_keys = ("speech", "is_clean"), ("speech",), ("is_clean",)

    def __call__(self, speech: Tensor, is_clean: Tensor | bool = False) -> Tensor:
        """Return the varied speech."""
        frequencies = create_frequencies(speech, self.sample_rate)
        is_wide = draw_uniform(speech, 0, 1) < self.wide_probability * (1 + 4 * is_clean)
        speeds = ((1 + is_wide) * draw_uniform(speech, *map(math.log, self.speed_range))).exp()
        varied = change_speed(speech, self.sample_rate, speeds)
        gains = draw_equalizer(speech, self.equalizer_db, frequencies)
        if self.wide_probability:
            varied = varied + self.draw_frication(varied, frequencies) * (is_wide & is_clean)
            gains = gains * 10 ** (self.draw_treble_boost_db(speech, frequencies) * is_wide / 20)
        return match_power(filter_rows(varied, gains), speech)

    def draw_treble_boost_db(self, speech: Tensor, frequencies: Tensor) -> Tensor:
        """Draw the sum of the two shelves, `[batch, bins]`."""
        treble_db, resampling_db = (
            draw_uniform(speech, 0, max_db) * torch.sigmoid((frequencies - draw_uniform(speech, *range_hz)) / width_hz)
            for range_hz, width_hz, max_db in (TREBLE_SHELF, RESAMPLING_SHELF)
        )
        return treble_db + resampling_db * torch.sigmoid((8600 - frequencies) / 150)

    def draw_frication(self, speech: Tensor, frequencies: Tensor) -> Tensor:
        """Draw copies of the treble of `speech`, shifted up and down in frequency by a carrier."""
        carrier = torch.cos(2 * math.pi * draw_uniform(speech, 300, 3000) * create_times(speech, self.sample_rate))
        return filter_rows(speech, torch.sigmoid((frequencies - 3500) / 200)) * carrier * draw_uniform(speech, 0, 3)


@dataclass(eq=False)
class NoiseVariation(DynamicItem):
    """Changes the speed and the spectrum of `noise`, and adds further sources to it, each at a random level.

    Args:
        sample_rate: Sample rate in Hz.
        speed_range: Playback speed of half of the rows.
        equalizer_db: Standard deviation of the first term of a smooth random equalizer.
        second_noise_probability: Adds the noise of another row.
        babble_probability: Adds the speech of eight other rows.
        synthetic_probability: Adds Gaussian noise, steady or modulated, or a harmonic hum.
        knock_probability: Adds decaying bursts.
    """

    sample_rate: int
    speed_range: Sequence[float] = (0.7, 1.4)
    equalizer_db: float = 7.0
    second_noise_probability: float = 0.3
    babble_probability: float = 0.18
    synthetic_probability: float = 0.14
    knock_probability: float = 0.08
    takes, provides = ("speech", "noise"), ("noise",)

    def __call__(self, speech: Tensor, noise: Tensor) -> Tensor:
        """Return the varied noise."""
        speeds = draw_uniform(noise, *map(math.log, self.speed_range)).exp()
        varied = change_speed(normalize_power(noise), self.sample_rate, speeds)
        sources = (
            (varied.roll(1, 0), self.second_noise_probability, (-12, 0)),
            (draw_babble(speech), self.babble_probability, (-3, 20)),
            (draw_synthetic_noise(noise, self.sample_rate), self.synthetic_probability, (-10, 35)),
            (draw_knocks(noise, self.sample_rate), self.knock_probability, (-3, 35)),
        )
        for source, probability, range_db in sources:
            gain = 10 ** (draw_uniform(noise, *range_db) / 20) * draw_mask(noise, probability)
            varied = varied.addcmul(source, gain * compute_row_power(source).rsqrt())
        gains = draw_equalizer(noise, self.equalizer_db, create_frequencies(noise, self.sample_rate))
        return match_power(filter_rows(varied, gains), noise)


@dataclass(eq=False)
class NoiseRemoval(DynamicItem):
    """Removes the noise of some rows, and provides `is_clean`, boolean `[batch, 1]`, which marks them.

    Args:
        sample_rate: Sample rate in Hz.
        probability: Removes the noise.
        rumble_probability: Fraction of those rows that keep their noise below about 50 Hz. Clean recordings often have
            such rumble and must pass unchanged, so it is part of the speech if it is 11 dB or more under it.
    """

    sample_rate: int
    probability: float = 0.05
    rumble_probability: float = 0.0
    takes, provides = ("speech", "noise"), ("speech", "noise", "is_clean")

    def __call__(self, speech: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `(speech, noise, is_clean)`."""
        is_clean = draw_mask(noise, self.probability)
        if not self.rumble_probability:
            return speech, noise * ~is_clean, is_clean
        ratios = create_frequencies(noise, self.sample_rate) / draw_uniform(noise, *RUMBLE_CUTOFF_RANGE_HZ)
        rumble, rumble_db = filter_rows(noise, (1 + ratios**10).rsqrt()), draw_uniform(noise, *RUMBLE_RANGE_DB)
        gain = 10 ** (rumble_db / 20) * (is_clean & draw_mask(noise, self.rumble_probability))
        rumble, is_kept = match_power(rumble, speech), rumble_db < MAX_KEPT_RUMBLE_DB
        return speech.addcmul(rumble, gain * is_kept), (noise * ~is_clean).addcmul(rumble, gain * ~is_kept), is_clean


@dataclass(eq=False)
class BandLimit(DynamicItem):
    """Filters `speech` and `noise` alike, with `probability`, to the telephone band or below a random cutoff."""

    sample_rate: int
    probability: float = 0.1
    takes = provides = ("speech", "noise")

    def __call__(self, speech: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return `(speech, noise)`."""
        frequencies, is_telephone = create_frequencies(speech, self.sample_rate), draw_mask(speech, 0.6)
        max_cutoff = max(7800, 0.4875 * self.sample_rate)
        cutoff = draw_uniform(speech, 3300, 4000).where(is_telephone, draw_uniform(speech, 3700, max_cutoff))
        low_cutoff = draw_uniform(speech, 100, 350) * is_telephone * draw_mask(speech, 0.7)
        gains = torch.sigmoid((cutoff - frequencies) / draw_uniform(speech, 10, 100))
        gains = gains * (1 + (low_cutoff / (frequencies + 1)) ** 8).rsqrt()
        gains = gains.where(draw_mask(speech, self.probability), 1)
        return match_power(filter_rows(speech, gains), speech), match_power(filter_rows(noise, gains), noise)


@dataclass(eq=False)
class LevelVariation(DynamicItem):
    """Sets the level of `speech` and `noise`, and silences parts of them.

    Args:
        sample_rate: Sample rate in Hz.
        level_range_dbfs: RMS level of their sum.
        snr_jitter_db: Largest change of the SNR.
        pause_probability: Silences the start or the end of the speech, or all of it.
        leading_silence_probability: Starts both with digital silence.
    """

    sample_rate: int
    level_range_dbfs: Sequence[float] = (-55.0, -12.0)
    snr_jitter_db: float = 2.5
    pause_probability: float = 0.08
    leading_silence_probability: float = 0.04
    takes = provides = ("speech", "noise")

    def __call__(self, speech: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return `(speech, noise)`."""
        seconds = create_times(speech, self.sample_rate)
        noise = noise * 10 ** (draw_uniform(noise, -self.snr_jitter_db, self.snr_jitter_db) / 20)
        gain = 10 ** (draw_uniform(speech, *self.level_range_dbfs) / 20) * compute_row_power(speech + noise).rsqrt()
        silence_fraction = draw_uniform(speech, 0, 0.5) * draw_mask(speech, self.leading_silence_probability)
        gain = gain * (seconds >= silence_fraction * seconds[-1])
        elapsed = seconds.where(draw_mask(speech, 0.5), seconds[-1] - seconds)
        fade = ((elapsed - draw_uniform(speech, 0.2, 1.3) * seconds[-1]) / 0.03).clamp(0, 1)
        return gain * speech * fade.where(draw_mask(speech, self.pause_probability), 1), gain * noise


@dataclass(eq=False)
class GeneratedNoise(DynamicItem):
    """Replaces the noise of some rows by generated noise of the same power, which keeps a fine-tuned model general.

    It is Gaussian noise, hum, knocks or babble, with a random slope and equalizer. Half of the slopes are as steep as
    those of vehicles and ventilation, most of whose power is below 100 Hz.
    """

    sample_rate: int
    probability: float = 0.5
    takes, provides = ("speech", "noise"), ("noise",)

    def __call__(self, speech: Tensor, noise: Tensor) -> Tensor:
        """Return the noise."""
        frequencies, generated = create_frequencies(noise, self.sample_rate), torch.randn_like(noise)
        for source, probability in (
            (draw_synthetic_noise(noise, self.sample_rate), 0.4),
            (draw_knocks(noise, self.sample_rate), 0.15),
        ):
            generated = (source + 0.001 * generated).where(draw_mask(noise, probability), generated)
        corner_hz, slope = draw_uniform(noise, 1.5, 6).exp(), draw_uniform(noise, -0.1, 1.7)
        gains = (1 + frequencies / corner_hz) ** -slope * draw_equalizer(noise, 5, frequencies)
        babble_gain = 10 ** (draw_uniform(noise, -15, 10) / 20) * draw_mask(noise, 0.3)
        generated = normalize_power(filter_rows(generated, gains)) + babble_gain * normalize_power(draw_babble(speech))
        return match_power(generated, noise).where(draw_mask(noise, self.probability), noise)
