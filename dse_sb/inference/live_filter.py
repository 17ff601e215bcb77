"""A fast path for live mono audio, where NumPy's overhead per call, not arithmetic, is the cost around the network."""

import math

import numpy as np

from dse_sb.inference.network import Runner
from dse_sb.inference.spectral_filter import POWER_FLOOR, SpectralFilter
from dse_sb.inference.stages import SpectralModel
from dse_sb.inference.stft import irfft, rfft_n_even


class LiveSpectralFilter(SpectralFilter):
    """A mono `SpectralFilter` that handles a chunk which completes at most one frame in preallocated buffers.

    `hop_samples` must be at least `bin_count`. Both paths share the state, so chunks of any sizes may alternate.
    """

    def __init__(self, runner: Runner, hop_samples: int, bin_count: int) -> None:
        super().__init__(SpectralModel(runner, bin_count), 1, hop_samples, bin_count, bin_count, False)
        self.runner, self.hop_samples, self.window = runner, hop_samples, self.analyze.window[0]
        self.extended = np.zeros((1, 3 * hop_samples), np.float32)
        self.input_frame, self.frame = self.extended[:, : 2 * hop_samples], np.zeros_like(self.window)
        self.head, self.tail = self.frame[:, :hop_samples], self.frame[None, :, hop_samples:]
        self.saved_tail = np.zeros_like(self.tail)
        self.previous_tail = self.saved_tail[0]
        self.spectrum = np.zeros((1, hop_samples + 1), np.complex64)
        self.output_bins = self.spectrum if self.has_high_band else self.spectrum[:, :bin_count]
        self.features = self.spectrum[None, :, :bin_count, None].view(np.float32).mT
        self.reference_bins = self.spectrum[0, self.reference_band].view(np.float32)
        self.high_bins = self.spectrum[0, bin_count:].view(np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """`[1, n]` -> `[1, m]`."""
        analyzer, synthesizer, hop_samples = self.analyze, self.synthesize, self.hop_samples
        start = analyzer.history.shape[1]
        stop = start + samples.shape[1]
        if stop >= 3 * hop_samples or synthesizer.tail is None:
            return super().__call__(samples)
        self.extended[:, :start] = analyzer.history
        self.extended[:, start:stop] = samples
        if stop < 2 * hop_samples:
            analyzer.history = self.extended[:, :stop]
            return np.empty((1, 0), np.float32)
        analyzer.history = self.extended[:, hop_samples:stop]
        # The old tail may be a view of `frame`, which is overwritten next.
        self.saved_tail[...], synthesizer.tail = synthesizer.tail, self.tail
        rfft_n_even(np.multiply(self.input_frame, self.window, self.frame), analyzer.scale, self.spectrum)
        if self.has_high_band:
            noisy_power = float(self.reference_bins.dot(self.reference_bins))
            self.features[...] = self.runner(self.features)
            enhanced_power = float(self.reference_bins.dot(self.reference_bins))
            self.high_bins *= math.sqrt(min(enhanced_power, noisy_power) / (noisy_power + POWER_FLOOR))
        else:
            self.features[...] = self.runner(self.features)
        irfft(self.output_bins, synthesizer.scale, self.frame)
        self.frame *= self.window
        return self.head + self.previous_tail
