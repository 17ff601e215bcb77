"""Measures how much of a voice a model removes between 150 Hz and 4 kHz, without noise and in noise at 10 dB."""

import argparse
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from scipy import signal

from dse_sb import Enhancer
from dse_sb.data.noise import mix_pair
from dse_sb.data.rooms import Room
from recipes.pretrained.measure_behavior import SAMPLE_RATE, compute_level_db, read_waveforms
from recipes.pretrained.voices import VOICE_STYLES, analyze_voice

VOICE_BAND = signal.butter(6, (150, 4000), "bandpass", fs=SAMPLE_RATE, output="sos")
SNR_DB, MAX_LOSS_DB, CLIP_COUNT = 10, 3, 40


def measure_voice_loss(enhancer: Enhancer, voice: np.ndarray) -> float:
    """Return the level in dB that the noiseless `voice` loses."""
    before, after = signal.sosfilt(VOICE_BAND, [voice, enhancer.enhance_waveform(voice, SAMPLE_RATE)])
    return compute_level_db(before) - compute_level_db(after)


def measure_voice_loss_in_noise(enhancer: Enhancer, voice: np.ndarray, noise: np.ndarray) -> float:
    """Return the attenuation in dB of the part of the output that is correlated with `voice`."""
    noisy, clean = mix_pair(voice, noise, SNR_DB)
    before, after = signal.sosfilt(VOICE_BAND, [clean, enhancer.enhance_waveform(noisy, SAMPLE_RATE)])
    return float(-20 * np.log10(max(after @ before / (before @ before), 1e-5)))


def add_hall(speech: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return `speech` in simulated rooms with a decay of 3 s."""
    torch.manual_seed(1)
    hall = Room(SAMPLE_RATE, 1, decay_range_seconds=(3, 3), direct_ratio_range_db=(-12, 0))
    return [hall(torch.from_numpy(waveform)[None])[0][0].numpy() for waveform in speech]


def create_voice_sets(speech: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
    """Return `speech` as it is, in a hall, and resynthesized in each of `VOICE_STYLES`."""
    generator = np.random.default_rng(1)
    voices = [analyze_voice(waveform[: 3 * SAMPLE_RATE]) for waveform in speech]
    return {"ordinary": list(speech), "hall": add_hall(speech)} | {
        style: [create(voice, generator).synthesize_waveform() for voice in voices if len(voice.find_vowels())]
        for style, create in VOICE_STYLES.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech_directory", type=Path, help="speakers that training has not heard")
    parser.add_argument("noise_directory", type=Path)
    parser.add_argument("--recordings", type=Path, nargs="*", default=[], help="one directory per kind of real voice")
    parser.add_argument("--model", nargs="+", default=["live", "studio"])
    arguments = parser.parse_args()
    voice_sets = create_voice_sets(read_waveforms(arguments.speech_directory, CLIP_COUNT // 2))
    voice_sets |= {directory.name: read_waveforms(directory, CLIP_COUNT) for directory in arguments.recordings}
    noises = read_waveforms(arguments.noise_directory, CLIP_COUNT)
    for model in arguments.model:
        enhancer = Enhancer.from_pretrained(model)
        print(f"{model}: clips, median and worst loss in dB, clips over {MAX_LOSS_DB} dB; the same in noise")
        for name, clips in voice_sets.items():
            clips = [clip * np.float32(min(0.05 / clip.std(), 0.9 / abs(clip).max())) for clip in clips]
            losses = np.array(
                [
                    (measure_voice_loss(enhancer, clip), measure_voice_loss_in_noise(enhancer, clip, noise))
                    for clip, noise in zip(clips, cycle(noises))
                ]
            )
            columns = (f"{np.median(x):6.1f} {x.max():6.1f} {(x > MAX_LOSS_DB).sum():3}" for x in losses.T)
            print(f"{name:12} {len(clips):3}", *columns)
