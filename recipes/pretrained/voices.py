"""Resynthesizes speech as the voices that corpora lack: high, held, sung, shouted, whispered and laughing."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib.machinery import PathFinder
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

SAMPLE_RATE, FRAME_RATE = 16000, 100
MAX_PITCH_HZ = 900


@cache
def import_world() -> Any:
    """Import pyworld's extension alone. Its `__init__` needs `pkg_resources`, which setuptools no longer has."""
    package = importlib.util.find_spec("pyworld")
    spec = package and PathFinder.find_spec("pyworld.pyworld", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise SystemExit("resynthesis needs pyworld: pip install pyworld")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True)
class Voice:
    """WORLD's parameters. `pitch_hz` is `[frames]`, and 0 where unvoiced; the others are `[frames, bins]`."""

    pitch_hz: np.ndarray
    envelope: np.ndarray
    aperiodicity: np.ndarray

    def select_frames(self, indices: np.ndarray) -> Voice:
        """Return the frames at `indices`."""
        return Voice(self.pitch_hz[indices], self.envelope[indices], self.aperiodicity[indices])

    def find_vowels(self) -> np.ndarray:
        """Return the indices of the loudest voiced frame of each syllable."""
        level = gaussian_filter1d(np.log(self.envelope[:, :200].sum(1)), 3)
        is_peak = (level > np.roll(level, 1)) & (level >= np.roll(level, -1)) & (level > level.max() - 3.5)
        return np.flatnonzero(is_peak & (self.pitch_hz > 0))

    def synthesize_waveform(self) -> np.ndarray:
        """Return the waveform at `SAMPLE_RATE`."""
        arrays = map(np.ascontiguousarray, (self.pitch_hz.clip(0, MAX_PITCH_HZ), self.envelope, self.aperiodicity))
        return import_world().synthesize(*arrays, SAMPLE_RATE, 1000 / FRAME_RATE).astype(np.float32)


def analyze_voice(waveform: np.ndarray) -> Voice:
    """Analyze `waveform`, `[time]` at `SAMPLE_RATE`."""
    world, samples = import_world(), waveform.astype(np.float64)
    pitch_hz, seconds = world.dio(samples, SAMPLE_RATE, frame_period=1000 / FRAME_RATE, speed=4)
    arguments = samples, pitch_hz, seconds, SAMPLE_RATE
    return Voice(pitch_hz, world.cheaptrick(*arguments), world.d4c(*arguments))


def draw_log_uniform(generator: np.random.Generator, low: float, high: float) -> float:
    """Draw a value whose logarithm is uniform."""
    return float(np.exp(generator.uniform(np.log(low), np.log(high))))


def draw_drift(generator: np.random.Generator, frame_count: int, smoothing_frames: float) -> np.ndarray:
    """Draw a smooth random curve with a standard deviation of about 1."""
    return gaussian_filter1d(generator.standard_normal(frame_count), smoothing_frames) * (3.5 * smoothing_frames) ** 0.5


def shift_voice(voice: Voice, generator: np.random.Generator, pitch_range_hz: tuple[float, float]) -> Voice:
    """Move the median pitch into `pitch_range_hz`, and the formants with it, as between an adult and a child."""
    median_hz, target_hz = np.median(voice.pitch_hz[voice.pitch_hz > 0]), draw_log_uniform(generator, *pitch_range_hz)
    pitch_hz = target_hz * (voice.pitch_hz / median_hz) ** generator.uniform(0.5, 1.3)
    bins = np.arange(voice.envelope.shape[1])
    warped = (bins / (target_hz / median_hz) ** generator.uniform(0, 0.22)).round().astype(int).clip(0, bins[-1])
    # A falsetto is nearly a sine, and a pressed voice is bright.
    tilt = (1 + bins / 40) ** generator.uniform(-3, 1)
    aperiodicity = voice.aperiodicity ** generator.uniform(0.5, 2)
    return Voice(pitch_hz, voice.envelope[:, warped] * tilt, aperiodicity)


def stretch_frames(voice: Voice, durations: np.ndarray) -> Voice:
    """Give frame `i` a duration of `durations[i]` frames."""
    ends = durations.cumsum()
    return voice.select_frames(np.searchsorted(ends, np.arange(int(ends[-1]))))


def add_vibrato(voice: Voice, generator: np.random.Generator, max_depth: float) -> Voice:
    """Add vibrato, jitter and slow drifts of the pitch and the level, without which a held frame is a machine's."""
    count = len(voice.pitch_hz)
    phase = 2 * np.pi * np.cumsum(generator.uniform(4, 7) + 0.4 * draw_drift(generator, count, 30)) / FRAME_RATE
    change = generator.uniform(0, max_depth) * np.sin(phase)
    change += generator.uniform(0.001, 0.02) * draw_drift(generator, count, 25)
    change += generator.uniform(0, 0.008) * draw_drift(generator, count, 1)
    level = np.exp(generator.uniform(0.03, 0.4) * draw_drift(generator, count, 20) + 3 * change)
    return replace(voice, pitch_hz=voice.pitch_hz * np.exp(change), envelope=voice.envelope * level[:, None])


def create_high_voice(voice: Voice, generator: np.random.Generator) -> Voice:
    """Speak at 260 to 720 Hz, and up to 2.5 times slower."""
    durations = np.full(len(voice.pitch_hz), draw_log_uniform(generator, 0.85, 2.5))
    return add_vibrato(stretch_frames(shift_voice(voice, generator, (260, 720)), durations), generator, 0.01)


def create_held_voice(voice: Voice, generator: np.random.Generator) -> Voice:
    """Hold one vowel of the first second for 1.5 to 6 s."""
    vowel_index = generator.choice(voice.find_vowels())
    indices = np.arange(max(0, vowel_index - 50), min(len(voice.pitch_hz), vowel_index + 30))
    durations = 1 + (abs(indices - vowel_index) <= 1) * generator.uniform(50, 200)
    voice = shift_voice(voice, generator, (85, 700)).select_frames(indices)
    return add_vibrato(stretch_frames(voice, durations), generator, float(generator.choice([0.003, 0.04])))


def create_sung_voice(voice: Voice, generator: np.random.Generator) -> Voice:
    """Lengthen the vowels, and give each a note of a random melody."""
    weights = np.zeros(len(voice.pitch_hz))
    vowels = voice.find_vowels()
    weights[vowels] = generator.exponential(generator.uniform(15, 60), len(vowels))
    semitones = np.cumsum(generator.integers(-3, 4, len(vowels))).clip(-7, 7)
    note_indices = abs(np.arange(len(weights))[:, None] - vowels).argmin(1)
    voice = shift_voice(voice, generator, (110, 620))
    notes_hz = np.median(voice.pitch_hz[voice.pitch_hz > 0]) * 2 ** (semitones[note_indices] / 12)
    voice = replace(voice, pitch_hz=gaussian_filter1d(notes_hz, 2) * (voice.pitch_hz > 0))
    return add_vibrato(stretch_frames(voice, 1 + gaussian_filter1d(weights, 2)), generator, 0.06)


def create_shouted_voice(voice: Voice, generator: np.random.Generator) -> Voice:
    """Raise the pitch, lengthen the voiced frames, and make the source bright and rough."""
    voice = shift_voice(voice, generator, (200, 560))
    voice = stretch_frames(voice, 1 + (voice.pitch_hz > 0) * generator.uniform(0.2, 1.5))
    frequencies = np.linspace(0, SAMPLE_RATE / 2, voice.envelope.shape[1])
    emphasis = 1 + generator.uniform(5, 40) * np.exp(-(np.log((frequencies + 1) / generator.uniform(900, 2200)) ** 2))
    roughness = np.exp(generator.uniform(0, 0.04) * generator.standard_normal(len(voice.pitch_hz)))
    return replace(voice, pitch_hz=voice.pitch_hz * roughness, envelope=voice.envelope * emphasis)


def create_whispered_voice(voice: Voice, generator: np.random.Generator) -> Voice:
    """Excite every frame with noise, weaken the lowest formant, and narrow the range of levels."""
    frequencies = np.linspace(1, SAMPLE_RATE / 2, voice.envelope.shape[1])
    envelope = voice.envelope / (1 + (generator.uniform(400, 1300) / frequencies) ** generator.uniform(3, 6))
    level = envelope.sum(1, keepdims=True) / envelope.sum(1).max()
    envelope = envelope * (level + 0.02) ** -generator.uniform(0, 0.5)
    return Voice(np.zeros_like(voice.pitch_hz), envelope, np.ones_like(envelope))


def create_laughing_voice(voice: Voice, generator: np.random.Generator) -> Voice:
    """Repeat one vowel in breathy bursts, 4 to 7 a second, whose pitch and level fall."""
    vowel_index, count = generator.choice(voice.find_vowels()), int(generator.integers(90, 260))
    voice = shift_voice(voice, generator, (150, 650)).select_frames(np.full(count, vowel_index))
    phase = np.cumsum(generator.uniform(4, 7) * np.exp(0.15 * draw_drift(generator, count, 10))) / FRAME_RATE % 1
    burst = np.sin(np.pi * (phase / generator.uniform(0.4, 0.8)).clip(0, 1)) ** 2
    decline = np.linspace(0, 1, count)
    contour = generator.uniform(0, 0.3) * burst - generator.uniform(0, 0.5) * decline
    pitch_hz = voice.pitch_hz * np.exp(contour + 0.06 * draw_drift(generator, count, 3))
    level = (burst**2 + generator.uniform(0.002, 0.08)) * np.exp(-generator.uniform(0, 3) * decline)
    level[-15:] = 1e-6
    aperiodicity = voice.aperiodicity ** (burst[:, None] * generator.uniform(0.2, 1))
    return Voice(pitch_hz * (burst > generator.uniform(0.05, 0.5)), voice.envelope * level[:, None], aperiodicity)


VOICE_STYLES: dict[str, Callable[[Voice, np.random.Generator], Voice]] = {
    "high": create_high_voice,
    "held": create_held_voice,
    "sung": create_sung_voice,
    "shouted": create_shouted_voice,
    "whispered": create_whispered_voice,
    "laughing": create_laughing_voice,
}
