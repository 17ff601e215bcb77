"""Classical enhancers: the Wiener gain and the MMSE log-spectral amplitude estimator (Ephraim and Malah, 1985).

Both use the decision-directed a priori SNR, and a noise estimate that is weighted by the probability of speech
presence (Gerkmann and Hendriks, 2012). The constants are the customary ones for a hop of 16 ms; none is tuned.
"""

from collections.abc import Callable

import numpy as np
import scipy.signal
import scipy.special

WINDOW_SECONDS, INITIAL_FRAME_COUNT = 0.032, 6
SPEECH_SNR, NOISE_SMOOTHING, PRESENCE_SMOOTHING, MAX_PRESENCE = 10**1.5, 0.8, 0.9, 0.99
SNR_SMOOTHING, MIN_PRIOR_SNR, MIN_POWER = 0.98, 10**-2.5, 1e-20

GainRule = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_wiener_gain(prior_snr: np.ndarray, posterior_snr: np.ndarray) -> np.ndarray:
    """Return the gain of each bin that minimizes the squared error of its complex value."""
    return prior_snr / (1 + prior_snr)


def compute_log_mmse_gain(prior_snr: np.ndarray, posterior_snr: np.ndarray) -> np.ndarray:
    """Return the gain of each bin, at most 1, that minimizes the squared error of its log amplitude."""
    gain = compute_wiener_gain(prior_snr, posterior_snr)
    return np.minimum(gain * np.exp(scipy.special.exp1(gain * posterior_snr) / 2), 1)


def enhance_waveform(noisy: np.ndarray, sample_rate: int, compute_gain: GainRule) -> np.ndarray:
    """Return the enhanced `noisy`, float32 `[time]`."""
    hop_samples = round(WINDOW_SECONDS * sample_rate / 2)
    window = np.sqrt(scipy.signal.windows.hann(2 * hop_samples, sym=False))
    transform = scipy.signal.ShortTimeFFT(window, hop_samples, sample_rate)
    spectrum = transform.stft(noisy)
    powers = np.maximum(np.abs(spectrum.T) ** 2, MIN_POWER)
    noise_power = powers[:INITIAL_FRAME_COUNT].mean(0)
    speech_power, mean_presence = np.zeros_like(noise_power), np.full_like(noise_power, 0.5)
    for index, power in enumerate(powers):
        presence = 1 / (1 + (1 + SPEECH_SNR) * np.exp(-power / noise_power * SPEECH_SNR / (1 + SPEECH_SNR)))
        mean_presence = PRESENCE_SMOOTHING * mean_presence + (1 - PRESENCE_SMOOTHING) * presence
        # Without this limit, an estimate that is far too low would never recover.
        presence = np.where(mean_presence > MAX_PRESENCE, np.minimum(presence, MAX_PRESENCE), presence)
        noise_power = noise_power + (1 - NOISE_SMOOTHING) * (1 - presence) * (power - noise_power)
        posterior_snr = power / noise_power
        prior_snr = SNR_SMOOTHING * speech_power / noise_power + (1 - SNR_SMOOTHING) * np.maximum(posterior_snr - 1, 0)
        gain = compute_gain(np.maximum(prior_snr, MIN_PRIOR_SNR), posterior_snr)
        speech_power = gain**2 * power
        spectrum[:, index] *= gain
    return transform.istft(spectrum, k1=len(noisy)).astype(np.float32)
