"""Synthesizes the demo corpus. Needs `pip install piper-tts`, and downloads five Piper voices from Hugging Face."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import signal

from dse_sb.audio import resample_audio, write_audio

SAMPLE_RATE = 16000
SPEECH_RMS, NOISE_RMS = 0.05, 0.01
MIN_UTTERANCE_SECONDS, MAX_UTTERANCE_SECONDS = 3.0, 5.0
# Voice: split, utterance count, and the range of resampling factors, which shift pitch and formants.
VOICES = {
    "en_US-ljspeech-medium": ("train", 13, (0.85, 1.15)),
    "en_US-john-medium": ("train", 20, (0.85, 1.15)),
    "en_US-kristin-medium": ("train", 13, (0.85, 1.15)),
    "en_GB-cori-high": ("valid", 8, (1.0, 1.0)),
    "en_US-norman-medium": ("test", 10, (1.0, 1.0)),
}
NOISE_SECONDS = {"train": 10, "valid": 4, "test": 4}
BABBLE_TALKER_COUNT = 8
SENTENCE_PARTS = [
    "The young judge|A cheerful zoologist|Our neighbour's daughter|Five thirsty sailors|The chef from Oslo|"
    "My oldest brother|Those quiet children|A famous physician|Both of the pilots|The village baker|Her shy cousin",
    "measured|borrowed|painted|photographed|quickly wrapped|never found|chose|exchanged|washed|thought about|enjoyed",
    "a huge wooden box|six yellow jackets|the smooth beige vase|some fresh oysters|an unusual machine|"
    "three heavy books|the purple cushions|a jar of honey|eight sharp knives",
    "before the storm|near the old bridge|on Thursday evening|without much noise|during the long voyage|"
    "behind the garage|just after lunch|at the southern gate",
]


def normalize_level(waveform: np.ndarray, rms: float) -> np.ndarray:
    """Scale `waveform` to `rms`, or lower if it would clip."""
    return (waveform * min(rms / waveform.std(), 0.95 / np.abs(waveform).max())).astype(np.float32)


def synthesize_utterances(name: str, factors: tuple[float, float], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield random sentences in the Piper voice `name`. Piper's own sampling is not seeded."""
    from huggingface_hub import hf_hub_download
    from piper_tts import PiperVoice

    stem = f"en/{name.replace('-', '/')}/{name}"
    model, config = (hf_hub_download("rhasspy/piper-voices", stem + suffix) for suffix in (".onnx", ".onnx.json"))
    voice = PiperVoice.load(model, config)
    while True:
        (chunk,) = voice.synthesize(" ".join(rng.choice(part.split("|")) for part in SENTENCE_PARTS) + ".")
        source_rate = round(chunk.sample_rate * rng.uniform(*factors))
        waveform = np.pad(resample_audio(chunk.audio_float_array, source_rate, SAMPLE_RATE), SAMPLE_RATE // 10)
        if MIN_UTTERANCE_SECONDS <= len(waveform) / SAMPLE_RATE <= MAX_UTTERANCE_SECONDS:
            # A noise floor 60 dB down stands in for a microphone's, so that no frame is digital silence.
            yield normalize_level(waveform + rng.normal(0, 1e-3 * waveform.std(), len(waveform)), SPEECH_RMS)


def synthesize_noises(
    sample_count: int, utterances: list[np.ndarray], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return `sample_count` samples of each noise type. The babble consists of reversed `utterances`."""
    times, frequencies = np.arange(sample_count) / SAMPLE_RATE, np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE)

    def shape_noise(get_gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        highpass = frequencies**2 / (frequencies**2 + 60**2)
        noise = np.fft.irfft(np.fft.rfft(rng.normal(size=sample_count)) * get_gain(frequencies) * highpass)
        return noise / noise.std()

    def draw_envelope(rate_hz: float, depth: float) -> np.ndarray:
        return np.exp(depth * signal.resample(rng.normal(size=round(times[-1] * rate_hz)), sample_count))

    def sum_harmonics(fundamental_hz: np.ndarray, count: int) -> np.ndarray:
        phase = 2 * np.pi * np.cumsum(fundamental_hz) / SAMPLE_RATE
        return np.sum([np.sin(k * phase + rng.uniform(0, 7)) / k**0.7 for k in range(1, count + 1)], axis=0)

    def draw_impacts(rate_hz: float, decay_seconds: float, band_hz: tuple[float, float]) -> np.ndarray:
        impacts, impact_times = np.zeros(sample_count), times[: round(6 * decay_seconds * SAMPLE_RATE)]
        for start in rng.integers(sample_count - len(impact_times), size=round(rate_hz * times[-1])):
            modes = np.sin(2 * np.pi * rng.uniform(*band_hz, (4, 1)) * impact_times).sum(0)
            impact = (modes + rng.normal(size=len(modes))) * np.exp(-impact_times / decay_seconds)
            impacts[start : start + len(impact)] += rng.uniform(0.2, 1) * impact
        return impacts / impacts.std()

    def draw_talker() -> np.ndarray:
        speech = np.concatenate([utterances[index] for index in rng.permutation(len(utterances))])[::-1]
        speech = resample_audio(speech.copy(), round(SAMPLE_RATE * rng.uniform(0.75, 1.3)), SAMPLE_RATE)
        return speech[rng.integers(len(speech) - sample_count) :][:sample_count]

    return {
        "babble": np.sum([draw_talker() for _ in range(BABBLE_TALKER_COUNT)], axis=0),
        "clatter": draw_impacts(7, 0.03, (400, 5000)) + 0.4 * shape_noise(lambda f: (f + 100) ** -0.7),
        "engine": sum_harmonics(45 * draw_envelope(1, 0.15), 40) + shape_noise(lambda f: 1 / (f + 150)),
        "fan": shape_noise(lambda f: (f + 200) ** -0.6) + 0.4 * sum_harmonics(np.full(sample_count, 100.0), 12),
        "rain": draw_impacts(150, 0.002, (1500, 7000)) + shape_noise(lambda f: (f + 1000) ** -0.5),
        "traffic": shape_noise(lambda f: 1 / (1 + (f / 900) ** 2)) * draw_envelope(1, 0.4),
        "wind": shape_noise(lambda f: (f + 80) ** -1.2) * draw_envelope(4, 0.5),
    }


def write_clip(path: Path, waveform: np.ndarray) -> None:
    """Write `waveform` with a resolution of 14 bits, which makes a FLAC file a fifth smaller than 16 do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_audio(path, np.round(waveform * 2**13) / 2**13, SAMPLE_RATE, "PCM_16")


def generate_corpus(output_directory: Path) -> None:
    """Write `speech/<split>/<voice>/<voice>_<index>.flac` and `noise/<split>/<type>.flac`."""
    rng = np.random.default_rng(0)
    utterances: dict[str, list[np.ndarray]] = {split: [] for split in NOISE_SECONDS}
    for name, (split, count, factors) in VOICES.items():
        speaker = name.split("-")[1]
        for index, waveform in enumerate(itertools.islice(synthesize_utterances(name, factors, rng), count)):
            write_clip(output_directory / "speech" / split / speaker / f"{speaker}_{index:02}.flac", waveform)
            utterances[split].append(waveform)
    for split, seconds in NOISE_SECONDS.items():
        for noise_type, noise in synthesize_noises(seconds * SAMPLE_RATE, utterances[split], rng).items():
            write_clip(output_directory / "noise" / split / f"{noise_type}.flac", normalize_level(noise, NOISE_RMS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True, help="dse_sb/corpora/demo in this repository")
    generate_corpus(parser.parse_args().output)
