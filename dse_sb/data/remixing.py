"""Turns a batch of noisy/clean pairs into more varied ones, on the training device.

Every operation has a fixed shape and no data-dependent branch, so that a CUDA graph can capture it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

POWER_FLOOR = 1e-12
EQUALIZER_ORDER = 6
BABBLE_TALKER_COUNT = 8
# Midpoint range, width and largest gain. Resampling to 16 kHz has attenuated most training speech above 7 kHz, and
# without the second shelf a model takes any energy there for noise.
TREBLE_SHELVES = (((1500, 5000), 500, 10), ((6400, 7600), 150, 24))
RUMBLE_CUTOFF_RANGE_HZ, RUMBLE_RANGE_DB, MAX_KEPT_RUMBLE_DB = (15, 85), (-26, 2), -11


def draw_uniform(rows: Tensor, low: float, high: float) -> Tensor:
    """Draw one value per row of `rows`: `[batch, 1]`."""
    return torch.empty(len(rows), 1, device=rows.device).uniform_(low, high)


def draw_mask(rows: Tensor, probability: float) -> Tensor:
    """Select each row of `rows` with `probability`: boolean `[batch, 1]`."""
    return draw_uniform(rows, 0, 1) < probability


def compute_power(rows: Tensor) -> Tensor:
    """Return the mean square of each row: `[batch, 1]`."""
    return rows.square().mean(1, keepdim=True) + POWER_FLOOR


def normalize_power(rows: Tensor) -> Tensor:
    """Scale each row to unit mean square. A silent row stays silent."""
    return rows * compute_power(rows).rsqrt()


@dataclass
class Remixer:
    """Separates each pair into speech and noise, varies both, and mixes them again at about the same SNR.

    Reverberation, equalization and band limits apply to the target too: the model removes noise and nothing else.
    Each `*_probability` is per row, and each `*_range` is the (low, high) of a uniform draw.

    Args:
        sample_rate: Sample rate in Hz.
        speech_speed_range: Playback speed of half of the speech; it shifts pitch and formants.
        noise_speed_range: Playback speed of half of the noise.
        speech_equalizer_db: Standard deviation of the first term of a smooth random equalizer on the speech.
        noise_equalizer_db: The same for the noise.
        reverb_probability: Convolves the speech with a synthetic room response.
        pause_probability: Silences the start or the end of the speech, or all of it.
        second_noise_probability: Adds the noise of another row.
        babble_probability: Adds the speech of eight other rows to the noise.
        synthetic_probability: Adds Gaussian noise, steady or modulated, or a harmonic hum.
        knock_probability: Adds decaying bursts to the noise.
        clean_probability: Removes the noise.
        rumble_probability: Share of those rows that keep their noise below about 50 Hz. Clean recordings often have
            such rumble and must pass unchanged, so it is part of the target if it is 11 dB or more under the speech.
        wide_variation_probability: Doubles the speech's speed range on a logarithmic scale, and boosts its treble,
            so that high voices and loud sibilants are kept. It is five times as likely in a clean row, where
            it also broadens the spectrum of the fricatives, which a model otherwise removes as bursts of noise.
        band_limit_probability: Filters the pair to the telephone band or below a random cutoff.
        leading_silence_probability: Starts the pair with digital silence.
        snr_jitter_db: Largest change of the SNR.
        level_range_dbfs: RMS level of the mixture.
    """

    sample_rate: int
    speech_speed_range: Sequence[float] = (0.85, 1.18)
    noise_speed_range: Sequence[float] = (0.7, 1.4)
    speech_equalizer_db: float = 3.0
    noise_equalizer_db: float = 7.0
    reverb_probability: float = 0.15
    pause_probability: float = 0.08
    second_noise_probability: float = 0.3
    babble_probability: float = 0.18
    synthetic_probability: float = 0.14
    knock_probability: float = 0.08
    clean_probability: float = 0.05
    band_limit_probability: float = 0.1
    leading_silence_probability: float = 0.04
    snr_jitter_db: float = 2.5
    level_range_dbfs: Sequence[float] = (-55.0, -12.0)
    rumble_probability: float = 0.0
    wide_variation_probability: float = 0.0

    def __call__(self, noisy: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        """Return a new `(noisy, clean)`, each `[batch, samples]`, drawn from torch's global generator."""
        sample_count = clean.shape[1]
        seconds = torch.arange(sample_count, device=clean.device) / self.sample_rate
        frequencies = torch.fft.rfftfreq(sample_count, 1 / self.sample_rate, device=clean.device)
        noise = noisy - clean
        noise_gain = (compute_power(noise) / compute_power(clean)).sqrt().clamp(max=10)
        noise_gain = noise_gain * 10 ** (draw_uniform(clean, -self.snr_jitter_db, self.snr_jitter_db) / 20)

        is_clean = draw_mask(noise, self.clean_probability)
        is_wide = draw_uniform(clean, 0, 1) < self.wide_variation_probability * (1 + 4 * is_clean)
        speech = self.change_speed(normalize_power(clean), self.speech_speed_range, frequencies, 1 + is_wide)
        noise = self.change_speed(normalize_power(noise), self.noise_speed_range, frequencies)
        noise = self.add_noise_sources(noise, speech, seconds)
        speech = speech + self.draw_frication(speech, seconds, frequencies) * (is_wide & is_clean)

        band_limit = self.draw_band_limit(speech, frequencies)
        speech_response = self.draw_equalizer(speech, self.speech_equalizer_db, frequencies) * band_limit
        speech_response = speech_response * self.draw_treble_boost(speech, frequencies) ** is_wide
        speech_response = speech_response * torch.fft.rfft(self.draw_room_response(speech, seconds))
        noise_response = self.draw_equalizer(noise, self.noise_equalizer_db, frequencies) * band_limit
        has_rumble = is_clean & draw_mask(noise, self.rumble_probability) & clean.any(1, keepdim=True)
        low_pass = (1 + (frequencies / draw_uniform(noise, *RUMBLE_CUTOFF_RANGE_HZ)) ** 10).rsqrt()
        noise_response = low_pass.where(has_rumble, noise_response)
        rumble_db = draw_uniform(noise, *RUMBLE_RANGE_DB)
        speech = normalize_power(torch.fft.irfft(torch.fft.rfft(speech) * speech_response, sample_count))
        noise = normalize_power(torch.fft.irfft(torch.fft.rfft(noise) * noise_response, sample_count))
        rumble, is_kept = noise * 10 ** (rumble_db / 20) * has_rumble, rumble_db < MAX_KEPT_RUMBLE_DB
        speech, noise = speech + rumble * is_kept, noise * noise_gain * ~is_clean + rumble * ~is_kept

        gain = 10 ** (draw_uniform(speech, *self.level_range_dbfs) / 20) * compute_power(speech + noise).rsqrt()
        silence_seconds = draw_uniform(speech, 0, 0.5) * seconds[-1]
        gain = gain * (seconds >= silence_seconds * draw_mask(speech, self.leading_silence_probability))
        speech = speech * self.draw_pause(speech, seconds)
        return gain * (speech + noise), gain * speech

    def change_speed(
        self, rows: Tensor, speed_range: Sequence[float], frequencies: Tensor, exponent: Tensor | int = 1
    ) -> Tensor:
        """Resample half of the rows as loops, by linear interpolation after oversampling four times.

        Each speed is drawn from `speed_range` and raised to `exponent`, a number or `[batch, 1]`.
        """
        sample_count = rows.shape[1]
        speed = (exponent * draw_uniform(rows, *map(math.log, speed_range))).exp().where(draw_mask(rows, 0.5), 1)
        indices = torch.arange(sample_count, device=rows.device)
        fade = (torch.minimum(indices, sample_count - indices) / (0.004 * self.sample_rate)).clamp(max=1)
        spectrum = torch.fft.rfft(rows * fade) * (frequencies * speed <= self.sample_rate / 2)
        oversampled = 4 * torch.fft.irfft(spectrum, 4 * sample_count)
        positions = indices * (4 * speed.double())
        lower, upper = (oversampled.gather(1, (positions.long() + offset) % (4 * sample_count)) for offset in (0, 1))
        return lower.lerp(upper, positions.frac().float())

    def add_noise_sources(self, noise: Tensor, speech: Tensor, seconds: Tensor) -> Tensor:
        """Add other rows' noise, babble, synthetic noise and knocks, each at a random level."""
        batch_size, sample_count = speech.shape
        babble = torch.zeros_like(speech)
        for index in range(BABBLE_TALKER_COUNT if batch_size > 1 else 0):
            shifts = (1 + index % (batch_size - 1), (index + 1) * sample_count // (BABBLE_TALKER_COUNT + 1))
            # Fewer than five talkers would be speech to keep, not noise.
            babble += speech.roll(shifts, (0, 1)) * draw_uniform(speech, 0.6 if index < 5 else 0, 1)
        sources = (
            (noise.roll(1, 0), self.second_noise_probability, (-12, 0)),
            (babble, self.babble_probability, (-3, 20)),
            (self.draw_synthetic_noise(noise, seconds), self.synthetic_probability, (-10, 35)),
            (self.draw_knocks(noise, seconds), self.knock_probability, (-3, 35)),
        )
        for source, probability, range_db in sources:
            gain = 10 ** (draw_uniform(noise, *range_db) / 20) * draw_mask(noise, probability)
            noise = noise + gain * normalize_power(source)
        return noise

    def draw_synthetic_noise(self, rows: Tensor, seconds: Tensor) -> Tensor:
        """Draw Gaussian noise, a third of it amplitude-modulated, or for a fifth of the rows a harmonic hum."""
        depth = draw_uniform(rows, 0, 1) * draw_mask(rows, 1 / 3)
        envelope = 1 + depth * torch.sin(2 * math.pi * draw_uniform(rows, 0.5, 3.5).square() * seconds)
        # A raised cosine to a high power is a band-limited pulse train.
        pulses = (
            torch.cos(math.pi * draw_uniform(rows, 45, 125) * seconds).abs() ** draw_uniform(rows, 1.5, 15).square()
        )
        return (pulses - pulses.mean(1, keepdim=True)).where(draw_mask(rows, 0.2), envelope * torch.randn_like(rows))

    def draw_knocks(self, rows: Tensor, seconds: Tensor) -> Tensor:
        """Draw repeated bursts: a damped resonance plus a noise transient."""
        elapsed = (seconds + draw_uniform(rows, 0, 2)) % draw_uniform(rows, 0.15, 1.5)
        resonance = torch.sin(2 * math.pi * draw_uniform(rows, 8, 35).square() * elapsed)
        transient = torch.randn_like(rows) * draw_uniform(rows, 0, 1.5).square()
        return (resonance + transient) * torch.exp(-elapsed / draw_uniform(rows, 0.04, 0.22).square())

    def draw_equalizer(self, rows: Tensor, deviation_db: float, frequencies: Tensor) -> Tensor:
        """Draw gains, `[batch, bins]`, that are a short cosine series in dB over a logarithmic frequency axis."""
        orders = torch.arange(1, EQUALIZER_ORDER + 1, device=rows.device)[:, None]
        position = torch.log1p(frequencies / 125)
        basis = torch.cos(math.pi * orders * position / position[-1]) / orders**0.7
        weights = torch.randn(len(rows), EQUALIZER_ORDER, device=rows.device) * draw_uniform(rows, 0, 1.7)
        return 10 ** (deviation_db / 20 * weights @ basis)

    def draw_treble_boost(self, rows: Tensor, frequencies: Tensor) -> Tensor:
        """Draw gains, `[batch, bins]`: the product of the `TREBLE_SHELVES`."""
        gains_db = torch.zeros_like(frequencies)
        for midpoint_range_hz, width_hz, max_gain_db in TREBLE_SHELVES:
            shelf = torch.sigmoid((frequencies - draw_uniform(rows, *midpoint_range_hz)) / width_hz)
            gains_db = gains_db + draw_uniform(rows, 0, max_gain_db) * shelf
        return 10 ** (gains_db / 20)

    def draw_frication(self, speech: Tensor, seconds: Tensor, frequencies: Tensor) -> Tensor:
        """Draw copies of the treble of `speech`, shifted up and down in frequency by a carrier."""
        treble = torch.fft.irfft(torch.fft.rfft(speech) * torch.sigmoid((frequencies - 3500) / 200), len(seconds))
        return treble * torch.cos(2 * math.pi * draw_uniform(speech, 300, 3000) * seconds) * draw_uniform(speech, 0, 3)

    def draw_band_limit(self, rows: Tensor, frequencies: Tensor) -> Tensor:
        """Draw gains, `[batch, bins]`: the telephone band, a low-pass filter, or 1."""
        is_telephone = draw_mask(rows, 0.6)
        cutoff = draw_uniform(rows, 3300, 4000).where(is_telephone, draw_uniform(rows, 3700, 7800))
        low_cutoff = draw_uniform(rows, 100, 350) * is_telephone * draw_mask(rows, 0.7)
        gains = torch.sigmoid((cutoff - frequencies) / draw_uniform(rows, 10, 100))
        gains = gains * (1 + (low_cutoff / (frequencies + 1)) ** 8).rsqrt()
        return gains.where(draw_mask(rows, self.band_limit_probability), 1)

    def draw_room_response(self, rows: Tensor, seconds: Tensor) -> Tensor:
        """Draw a unit impulse, followed in the reverberant rows by exponentially decaying noise."""
        decay = 10 ** (-3 * seconds / draw_uniform(rows, 0.15, 0.9))
        tail = torch.randn_like(rows) * decay * (seconds > draw_uniform(rows, 0.002, 0.02))
        tail_gain = 10 ** (draw_uniform(rows, -18, 3) / 20) * draw_mask(rows, self.reverb_probability)
        return (seconds == 0) + normalize_power(tail) * tail_gain / math.sqrt(len(seconds))

    def draw_pause(self, rows: Tensor, seconds: Tensor) -> Tensor:
        """Draw gains, `[batch, samples]`, that fade the speech in or out at a random time."""
        elapsed = seconds.where(draw_mask(rows, 0.5), seconds[-1] - seconds)
        gains = ((elapsed - draw_uniform(rows, 0.2, 1.3) * seconds[-1]) / 0.03).clamp(0, 1)
        return gains.where(draw_mask(rows, self.pause_probability), 1)
