"""Scores `Stream.speech_probability` beside RNNoise's, against labels derived from the clean speech.

Each utterance gets a second of silence at either end, and noise at each SNR. Both systems receive 20 ms frames at
48 kHz, and what they report after a frame is compared with that frame's label.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_closing
from scipy.stats import mannwhitneyu

from benchmarks import rnnoise
from dse_sb import Enhancer
from dse_sb.audio import find_audio_files, read_audio, resample_audio

SAMPLE_RATE, FRAME_SAMPLES = 48000, 960
SNRS_DB = (0, 10, 20)
MAX_UTTERANCE_SECONDS = 8
# A frame is speech if it is within this range of the utterance's loudest, or in a gap of under this many frames.
SPEECH_RANGE_DB, MIN_PAUSE_FRAME_COUNT = 30, 5


def read_waveform(path: Path) -> np.ndarray:
    """Return the first channel of `path` at `SAMPLE_RATE`."""
    samples, sample_rate = read_audio(path)
    return resample_audio(samples[:, 0], sample_rate, SAMPLE_RATE)


def label_frames(clean_frames: np.ndarray) -> np.ndarray:
    """Return whether each of `clean_frames`, `[frames, samples]`, is speech."""
    power = np.square(clean_frames).mean(1)
    return binary_closing(power > power.max() * 10 ** (-SPEECH_RANGE_DB / 10), np.ones(MIN_PAUSE_FRAME_COUNT))


def predict_speech(enhancer: Enhancer, frames: np.ndarray) -> np.ndarray:
    """Return the probabilities after each of `frames`, `[frames, (enhancer, RNNoise)]`."""
    stream, baseline, rows = enhancer.create_stream(SAMPLE_RATE), rnnoise.RnnoiseStream(), []
    for frame in frames:
        stream.process_frame(frame)
        baseline.process_frames(rnnoise.FULL_SCALE * frame.reshape(-1, rnnoise.FRAME_SAMPLES))
        rows.append((stream.speech_probability, baseline.speech_probability))
    return np.array(rows)


def compute_scores(labels: np.ndarray, probabilities: np.ndarray) -> tuple[float, float, float, float]:
    """Return the area under the ROC curve, and the accuracy, miss rate and false alarm rate at a threshold of 0.5."""
    speech, other = probabilities[labels], probabilities[~labels]
    area = mannwhitneyu(speech, other).statistic / (len(speech) * len(other))
    return area, np.mean((probabilities > 0.5) == labels), np.mean(speech <= 0.5), np.mean(other > 0.5)


def print_scores(speech_directory: Path, noise_directory: Path, model: str, utterance_count: int) -> None:
    """Print a Markdown table with one row per SNR and system."""
    enhancer, generator = Enhancer.from_pretrained(model), np.random.default_rng(0)
    speech_paths, noise_paths = find_audio_files(speech_directory), find_audio_files(noise_directory)
    labels, probabilities = [], []
    for index in generator.permutation(len(speech_paths))[:utterance_count]:
        speech = read_waveform(speech_paths[index])[: MAX_UTTERANCE_SECONDS * SAMPLE_RATE]
        clean = np.pad(speech, (SAMPLE_RATE, SAMPLE_RATE + -len(speech) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)
        noise = read_waveform(noise_paths[generator.integers(len(noise_paths))])
        noise = np.resize(np.roll(noise, generator.integers(len(noise))), clean.shape)
        labels.append(label_frames(clean))
        noise *= clean[labels[-1]].std() / max(noise.std(), 1e-9)
        probabilities.append([predict_speech(enhancer, clean + noise * 10 ** (-snr_db / 20)) for snr_db in SNRS_DB])
    print("| SNR | System | Area under ROC | Accuracy | Misses | False alarms |\n|--:|---|--:|--:|--:|--:|")
    for snr_db, columns in zip(SNRS_DB, np.concatenate(probabilities, 1), strict=True):
        for name, column in zip((model, "RNNoise"), columns.T, strict=True):
            area, *rates = compute_scores(np.concatenate(labels), column)
            print(f"| {snr_db} dB | {name} | {area:.3f} |", *(f"{rate:.1%} |" for rate in rates))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech_directory", type=Path, help="clean speech")
    parser.add_argument("noise_directory", type=Path)
    parser.add_argument("--model", default="live", help="default: live")
    parser.add_argument("--utterance-count", type=int, default=40, help="default: 40")
    print_scores(**vars(parser.parse_args()))
