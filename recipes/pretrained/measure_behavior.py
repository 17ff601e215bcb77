"""Measures whether a model harms clean speech, or depends on level, bandwidth, duration or leading silence."""

import argparse
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy import signal

from dse_sb import Enhancer
from dse_sb.audio import find_audio_files, read_first_channel
from dse_sb.data.noise import mix_pair
from dse_sb.evaluation.metrics import compute_si_sdr

SAMPLE_RATE, SNR_DB = 16000, 5


def read_waveforms(directory: Path, count: int) -> list[np.ndarray]:
    """Read the first 8 s of up to `count` files, spread evenly over `directory`, at 16 kHz."""
    paths = find_audio_files(directory)
    paths = paths[:: max(1, len(paths) // count)][:count]
    return [read_first_channel(path, SAMPLE_RATE)[: 8 * SAMPLE_RATE] for path in paths]


def compute_level_db(waveform: np.ndarray) -> float:
    """Return the RMS level in dBFS."""
    return float(10 * np.log10(np.mean(np.square(waveform))))


def remove_rumble(waveforms: list[np.ndarray]) -> np.ndarray:
    """Return `waveforms`, which are equally long, above 100 Hz."""
    return signal.sosfilt(signal.butter(12, 100, "highpass", fs=SAMPLE_RATE, output="sos"), waveforms)


@dataclass
class BehaviorProbe:
    """Each `measure_*` method returns dB. `speech` and `noises` are mono waveforms at 16 kHz, mixed at 5 dB."""

    enhancer: Enhancer
    speech: list[np.ndarray]
    noises: list[np.ndarray]

    def __post_init__(self) -> None:
        self.pairs = [mix_pair(clean, noise, SNR_DB) for clean, noise in zip(self.speech, cycle(self.noises))]

    def enhance_waveform(self, waveform: np.ndarray) -> np.ndarray:
        """Enhance `waveform`, `[time]`."""
        return self.enhancer.enhance_waveform(waveform.astype(np.float32), SAMPLE_RATE)

    def score_pairs(self, pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
        """Return the mean SI-SDR of the enhanced end of each noisy waveform, which may be longer than its clean one."""
        outputs = ((clean, self.enhance_waveform(noisy)[-len(clean) :]) for noisy, clean in pairs)
        return float(np.mean([compute_si_sdr(clean, output, SAMPLE_RATE) for clean, output in outputs]))

    def score_improvement(self, pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
        """Return the mean gain in SI-SDR over the noisy input."""
        return self.score_pairs(pairs) - float(np.mean([compute_si_sdr(c, noisy, SAMPLE_RATE) for noisy, c in pairs]))

    def measure_clean_si_sdr(self) -> float:
        """Clean speech: SI-SDR above 100 Hz of the worst file."""
        pairs = (remove_rumble([clean, self.enhance_waveform(clean)]) for clean in self.speech)
        return min(compute_si_sdr(clean, output, SAMPLE_RATE) for clean, output in pairs)

    def measure_clean_level_change(self) -> float:
        """Clean speech: largest change of level above 100 Hz."""
        pairs = (remove_rumble([clean, self.enhance_waveform(clean)]) for clean in self.speech)
        return max(abs(compute_level_db(output) - compute_level_db(clean)) for clean, output in pairs)

    def measure_level_dependence(self) -> float:
        """Range of the mean SI-SDR over inputs at -50, -40, -30 and -20 dBFS."""
        pairs = [(noisy / np.sqrt(np.mean(noisy**2)), clean) for noisy, clean in self.pairs]
        scores = [self.score_pairs([(x * 10 ** (db / 20), clean) for x, clean in pairs]) for db in (-50, -40, -30, -20)]
        return max(scores) - min(scores)

    def measure_telephone_improvement(self) -> float:
        """Gain in SI-SDR with speech and noise limited to 300 to 3400 Hz."""
        sections = signal.butter(8, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos")
        filtered = (signal.sosfilt(sections, [clean, noisy - clean]).astype(np.float32) for noisy, clean in self.pairs)
        return self.score_improvement([mix_pair(clean, noise, SNR_DB) for clean, noise in filtered])

    def create_knock_pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Mix the speech with a burst of low-passed noise every 0.6 s."""
        seconds = np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
        bursts = np.random.default_rng(0).standard_normal(len(seconds)) * np.exp(-((seconds + 0.3) % 0.6) / 0.012)
        knocks = signal.sosfilt(signal.butter(2, 900, fs=SAMPLE_RATE, output="sos"), bursts).astype(np.float32)
        return [mix_pair(clean, knocks, SNR_DB) for clean in self.speech]

    def measure_knock_improvement(self) -> float:
        """Knocks: gain in SI-SDR."""
        return self.score_improvement(self.create_knock_pairs())

    def measure_knock_speech_loss(self) -> float:
        """Knocks: largest attenuation of the speech."""
        gains = (self.enhance_waveform(noisy) @ clean / (clean @ clean) for noisy, clean in self.create_knock_pairs())
        return float(-20 * np.log10(min(gains)))

    def measure_leading_silence_loss(self) -> float:
        """SI-SDR lost after 10 s of digital silence."""
        delayed = [(np.pad(noisy, (10 * SAMPLE_RATE, 0)), clean) for noisy, clean in self.pairs]
        return self.score_pairs(self.pairs) - self.score_pairs(delayed)

    def measure_drift(self) -> float:
        """SI-SDR lost between the first pass over the mixtures and a pass after an hour of them."""
        noisy, clean = map(np.concatenate, zip(*self.pairs, strict=True))
        stream, padding = self.enhancer.create_stream(SAMPLE_RATE), np.zeros(SAMPLE_RATE // 10, np.float32)
        for _ in range(3600 * SAMPLE_RATE // len(noisy) + 1):
            stream.process_chunk(noisy)
        output = np.concatenate([stream.process_chunk(np.concatenate([noisy, padding])), stream.flush_output()])
        late_score = compute_si_sdr(clean, output[-len(clean) - len(padding) : -len(padding)], SAMPLE_RATE)
        return self.score_pairs([(noisy, clean)]) - late_score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech_directory", type=Path)
    parser.add_argument("noise_directory", type=Path)
    parser.add_argument("--model", default="live", help="live, studio or a model directory")
    arguments = parser.parse_args()
    probe = BehaviorProbe(
        Enhancer.from_pretrained(arguments.model),
        read_waveforms(arguments.speech_directory, 40),
        read_waveforms(arguments.noise_directory, 40),
    )
    for name, method in vars(BehaviorProbe).items():
        # An offline model has no state that could drift.
        if name.startswith("measure_") and (name, probe.enhancer.kind) != ("measure_drift", "offline"):
            print(f"{method(probe):6.2f} dB  {method.__doc__}")
