"""The frames of a noisy recording that hold a voice, found without any enhancer.

Silero VAD finds ordinary speech at low SNRs. It misses shouts, laughs and very high or reverberant voices, which
enhancers also tend to erase, so sustained, loud and periodic sound counts as well where it finds no speech nearby.
"""

import math

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.evaluation.metrics.inputs import cache_network, find_package_file
from dse_sb.evaluation.waveforms import Waveform, compute_power_spectra, iterate_frames

# Frames last 32 ms at 16 kHz.
FRAME_SAMPLES, CONTEXT_SAMPLES, ENCODER_STRIDES = 512, 64, (1, 2, 2, 1)
ANALYSIS_WINDOW, FFT_SIZE = np.hanning(2 * FRAME_SAMPLES), 4 * FRAME_SAMPLES
# Rumble below 150 Hz is left out. Periods are those of 70 Hz to 1 kHz.
FIRST_BIN, MIN_PERIOD_SAMPLES, MAX_PERIOD_SAMPLES = 19, 16, 230
# The VAD sees the input at the gain that brings its loud frames to about -18 dBFS.
FLOOR_QUANTILE, LOUD_QUANTILE, LOUD_FRAME_POWER = 0.1, 0.95, 6000
# A voiced frame is this far above the floor, and at most this far below the loud frames.
MIN_PROMINENCE_RATIO, MAX_DEPTH_RATIO, MIN_PERIODICITY = 10**1.5, 10**2, 0.6
# Voiced frames count where they fill 0.8 s of 2 s, and where the VAD finds under MIN_SPEECH_FRAMES in 3 s.
VOICED_SPAN_FRAMES, MIN_VOICED_FRAMES, SPEECH_SPAN_FRAMES, MIN_SPEECH_FRAMES = 63, 25, 95, 8


@cache_network
def load_detector() -> tuple[dict[str, Tensor], torch.nn.LSTM]:
    """Return the weights of the `silero-vad` package. Importing it would set torch's thread count to 1."""
    weights = safetensors.torch.load_file(find_package_file("silero_vad", "data/silero_vad_16k.safetensors"))
    lstm = torch.nn.LSTM(weights["lstm_cell.weight_ih"].shape[1], weights["lstm_cell.weight_hh"].shape[1])
    lstm.load_state_dict({name: weights[f"lstm_cell.{name.removesuffix('_l0')}"] for name in lstm.state_dict()})
    return weights, lstm


def count_frames(waveform: Waveform) -> int:
    """Return the number of frames that cover `waveform`."""
    return math.ceil(len(waveform) / FRAME_SAMPLES)


@torch.inference_mode()
def compute_speech_probabilities(waveform: Waveform, gain: float = 1) -> np.ndarray:
    """Return Silero VAD's output for each frame of `waveform` times `gain`."""
    (weights, lstm), state, probabilities = load_detector(), None, []
    basis, input_samples = weights["stft_conv.weight"], CONTEXT_SAMPLES + FRAME_SAMPLES
    for frames in iterate_frames(waveform, input_samples, FRAME_SAMPLES, count_frames(waveform), -CONTEXT_SAMPLES):
        padded = F.pad(gain * torch.tensor(frames, dtype=torch.float32)[:, None], (0, CONTEXT_SAMPLES), "reflect")
        values = torch.hypot(*F.conv1d(padded, basis, stride=basis.shape[2] // 2).chunk(2, 1))
        for number, stride in enumerate(ENCODER_STRIDES, 1):
            values = F.conv1d(values, weights[f"conv{number}.weight"], weights[f"conv{number}.bias"], stride, 1).relu()
        values, state = lstm(values[..., 0], state)
        logits = F.linear(values.relu(), weights["final_conv.weight"][..., 0], weights["final_conv.bias"])
        probabilities += logits.sigmoid()[:, 0].tolist()
    return np.array(probabilities)


def analyze_frames(waveform: Waveform) -> tuple[np.ndarray, np.ndarray]:
    """Return the power above 150 Hz of each frame of `waveform`, and its periodicity from 0 to about 1."""
    window_correlation = np.fft.irfft(compute_power_spectra(ANALYSIS_WINDOW, FFT_SIZE))[:MAX_PERIOD_SAMPLES]
    chunks, start = [], (FRAME_SAMPLES - len(ANALYSIS_WINDOW)) // 2
    for frames in iterate_frames(waveform, len(ANALYSIS_WINDOW), FRAME_SAMPLES, count_frames(waveform), start):
        spectra = compute_power_spectra(frames * ANALYSIS_WINDOW, FFT_SIZE)
        spectra[:, :FIRST_BIN] = 0
        correlation = np.fft.irfft(spectra)[:, :MAX_PERIOD_SAMPLES] / window_correlation
        correlation /= correlation[:, :1] + np.finfo(float).tiny
        # Only a rise after a dip is a period: low-pass noise also correlates at short lags.
        peaks = correlation - np.maximum(0, np.minimum.accumulate(correlation, axis=1))
        chunks.append([spectra.sum(axis=1), peaks[:, MIN_PERIOD_SAMPLES:].max(axis=1)])
    power, periodicity = np.hstack(chunks)
    return power, periodicity


def sum_neighbors(values: np.ndarray, frame_count: int) -> np.ndarray:
    """Return for each of `values` the sum of the odd `frame_count` values that are centered on it."""
    return np.convolve(values, np.ones(frame_count))[frame_count // 2 :][: len(values)]


def detect_voice(waveform: Waveform) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each frame of `waveform`, which is at 16 kHz, holds a voice, and the power of each."""
    power, periodicity = analyze_frames(waveform)
    if not power.any():
        return power > 0, power
    floor_power, loud_power = np.quantile(power[power > 0], [FLOOR_QUANTILE, LOUD_QUANTILE])
    is_speech = compute_speech_probabilities(waveform, math.sqrt(LOUD_FRAME_POWER / loud_power)) > 0.5
    is_speech &= power > 0
    is_voiced = power > max(MIN_PROMINENCE_RATIO * floor_power, loud_power / MAX_DEPTH_RATIO)
    is_voiced &= periodicity > MIN_PERIODICITY
    is_voiced &= sum_neighbors(is_voiced, VOICED_SPAN_FRAMES) >= MIN_VOICED_FRAMES
    speech_counts = sum_neighbors(is_speech, SPEECH_SPAN_FRAMES)
    return np.where(speech_counts >= MIN_SPEECH_FRAMES, is_speech, is_voiced), power
