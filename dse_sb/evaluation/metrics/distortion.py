"""Distances from a reference: SI-SDR, the log-mel measures, and the scores of the band above 8 kHz."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dse_sb.evaluation.metrics.inputs import WIDE_BAND_RATE, Reference, Scorer, UnscorableError, check_signal
from dse_sb.evaluation.recordings import Score
from dse_sb.evaluation.waveforms import Waveform, iterate_chunks, iterate_stft_power

MEL_FFT_SIZE, MEL_HOP_SAMPLES, MEL_BAND_COUNT, MEL_POWER_FLOOR = 512, 128, 40, 1e-8
HIGH_BAND_START_HZ, HIGH_BAND_FRAME_SECONDS = 8000, 0.032
# A reference has a high band if this fraction of its energy lies above PRESENCE_START_HZ, where no transition band of
# a resampler reaches. The quantization noise of 16-bit speech has less.
PRESENCE_START_HZ, PRESENCE_ENERGY_RATIO = 8500, 1e-5
# The log-spectral distance floors both spectra at this fraction of the reference's mean power in the band.
HIGH_BAND_FLOOR_RATIO = 1e-3


def iterate_centered_chunks(waveform: Waveform) -> Iterator[np.ndarray]:
    """Yield `waveform` in float64, without its mean."""
    mean = sum(chunk.sum(dtype=float) for chunk in iterate_chunks(waveform)) / len(waveform)
    return (np.subtract(chunk, mean, dtype=float) for chunk in iterate_chunks(waveform))


def create_si_sdr_scorer(reference: Reference) -> Scorer:
    """Return the scorer of `si_sdr`."""
    clean = reference.get_clean()

    def score_estimate(estimate: Waveform) -> dict[str, float]:
        def iterate_pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            return zip(iterate_centered_chunks(clean), iterate_centered_chunks(estimate), strict=True)

        check_signal(estimate)
        # einsum, unlike dot, starts no BLAS threads, which would compete with the other scoring processes.
        products = [[np.einsum("t,t", pair[0], chunk) for chunk in pair] for pair in iterate_pairs()]
        clean_energy, correlation = np.sum(products, axis=0)
        gain = correlation / clean_energy
        residual_energy = sum(np.square(output - gain * target).sum() for target, output in iterate_pairs())
        if not gain or not residual_energy:
            relation = "a scaled copy of" if gain else "orthogonal to"
            raise UnscorableError(f"the signal is {relation} the reference, so its SI-SDR is infinite")
        return {"si_sdr": float(10 * np.log10(gain * correlation / residual_energy))}

    return score_estimate


@cache
def create_mel_filters() -> np.ndarray:
    """Return Slaney's area-normalized mel filters, `[bands, bins]`: linear up to 1 kHz (15 mel), then logarithmic."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(WIDE_BAND_RATE / 2000) / log_step, MEL_BAND_COUNT + 2)
    edges_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))
    frequencies_hz = np.fft.rfftfreq(MEL_FFT_SIZE, 1 / WIDE_BAND_RATE)
    triangles = sliding_window_view(edges_hz, 3)
    return np.array([np.interp(frequencies_hz, edges, [0, 2 / (edges[2] - edges[0]), 0]) for edges in triangles])


def iterate_log_mel_db(waveform: Waveform) -> Iterator[np.ndarray]:
    """Yield chunks `[frames, bands]` of the mel power spectrum in dB of `waveform`, which is at 16 kHz."""
    for power in iterate_stft_power(waveform, MEL_FFT_SIZE, MEL_HOP_SAMPLES):
        yield 10 * np.log10(np.vecdot(power[:, None], create_mel_filters()) + MEL_POWER_FLOOR)


class LogMelScorer:
    """Scores `noise_reduction` and `speech_distortion`: the mean absolute difference from the noisy and the clean."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.spectra: dict[int, tuple[Waveform, list[np.ndarray]]] = {}

    def iterate_spectra(self, waveform: Waveform) -> Iterator[np.ndarray]:
        """Return `iterate_log_mel_db(waveform)`, which is computed once if `waveform` is in memory."""
        if not isinstance(waveform, np.ndarray):
            return iterate_log_mel_db(waveform)
        if id(waveform) not in self.spectra:
            self.spectra[id(waveform)] = waveform, list(iterate_log_mel_db(waveform))
        return iter(self.spectra[id(waveform)][1])

    def __call__(self, estimate: Waveform) -> dict[str, Score]:
        """Return the scores of `estimate`."""
        check_signal(estimate)
        scores: dict[str, Score] = {}
        for name, target in (("noise_reduction", self.reference.noisy), ("speech_distortion", self.reference.clean)):
            if target is None or name not in self.reference.metric_names:
                continue
            try:
                check_signal(target, "reference")
            except UnscorableError as error:
                scores[name] = str(error)
                continue
            pairs = zip(self.iterate_spectra(target), self.iterate_spectra(estimate), strict=True)
            scores[name] = float(np.concatenate([np.abs(first - second).mean(1) for first, second in pairs]).mean())
        return scores


class DifferenceWaveform:
    """`first` minus `second`, computed on access."""

    def __init__(self, first: Waveform, second: Waveform) -> None:
        self.first, self.second = first, second

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, span: slice, /) -> np.ndarray:
        return self.first[span] - self.second[span]


def create_high_band_scorer(reference: Reference) -> Scorer:
    """Return the scorer of `high_band_snr` and `high_band_lsd`. It has no scores unless the reference has that band."""
    if reference.sample_rate <= 2 * PRESENCE_START_HZ:
        return lambda _: {}
    clean, fft_size = reference.get_clean(), 1 << round(np.log2(HIGH_BAND_FRAME_SECONDS * reference.sample_rate))
    frequencies_hz = np.fft.rfftfreq(fft_size, 1 / reference.sample_rate)
    first_bin, frame_count = np.searchsorted(frequencies_hz, HIGH_BAND_START_HZ), len(clean) // (fft_size // 2) + 1

    def iterate_power(waveform: Waveform) -> Iterator[np.ndarray]:
        return iterate_stft_power(waveform, fft_size, fft_size // 2)

    clean_energy = np.sum([power.sum(axis=0) for power in iterate_power(clean)], axis=0)
    if clean_energy[frequencies_hz >= PRESENCE_START_HZ].sum() < PRESENCE_ENERGY_RATIO * clean_energy.sum():
        return lambda _: {}
    floor = HIGH_BAND_FLOOR_RATIO * clean_energy[first_bin:].mean() / frame_count

    def score_estimate(estimate: Waveform) -> dict[str, Score]:
        check_signal(estimate)
        error_energy = sum(power[:, first_bin:].sum() for power in iterate_power(DifferenceWaveform(estimate, clean)))
        distance_sum = 0.0
        for clean_power, power in zip(iterate_power(clean), iterate_power(estimate), strict=True):
            differences_db = 10 * np.log10((power[:, first_bin:] + floor) / (clean_power[:, first_bin:] + floor))
            distance_sum += np.sqrt(np.square(differences_db).mean(axis=1)).sum()
        snr_db: Score = "the signal equals the reference, so its SNR is infinite"
        if error_energy:
            snr_db = float(10 * np.log10(clean_energy[first_bin:].sum() / error_energy))
        return {"high_band_snr": snr_db, "high_band_lsd": float(distance_sum / frame_count)}

    return score_estimate
