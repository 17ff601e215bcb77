from collections import Counter

import numpy as np
import pytest

from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.reading import AudioReader
from tests.data.generated_corpus import SAMPLE_RATE, write_manifest


def create_source(directory, waveforms):
    return NoiseSource(write_manifest(directory, waveforms), AudioReader(SAMPLE_RATE))


def test_types_are_weighted_by_square_root_and_rows_by_duration(tmp_path):
    waveforms = {"a/0.wav": np.full(1000, 0.25), "b/1.wav": np.full(3000, 0.5), "b/2.wav": np.full(6000, 0.75)}
    source, generator = create_source(tmp_path, waveforms), np.random.default_rng(0)
    counts = Counter(source.draw_noise(10, generator)[0][0] for _ in range(4000))
    assert [counts[level] / 4000 for level in (0.25, 0.5, 0.75)] == pytest.approx([0.25, 0.25, 0.5], abs=0.025)


def test_short_clips_are_continued_within_their_type(tmp_path):
    waveforms = {"a/0.wav": np.full(100, 0.25), "a/1.wav": np.full(70, 0.5), "b/2.wav": np.full(90, 0.75)}
    noise, noise_type = create_source(tmp_path, waveforms).draw_noise(2000, np.random.default_rng(0), 0)
    assert (len(noise), set(noise), noise_type) == (2000, {0.25, 0.5}, "a")


def test_digital_silence_is_drawn_again_without_error(tmp_path):
    source = create_source(tmp_path, {"a/0.wav": np.concatenate([np.zeros(30000), np.full(10000, 0.5)])})
    assert all(source.draw_noise(500, np.random.default_rng(seed))[0].any() for seed in range(30))
    assert source.errors.pop_all() == []


def test_noise_stays_inside_its_row(tmp_path):
    manifest = write_manifest(tmp_path, {"a/0.wav": np.repeat([0.25, 0.5, 0.75], 1000)}).assign(start=1000, stop=2000)
    source = NoiseSource(manifest, AudioReader(SAMPLE_RATE))
    for sample_count in (900, 5000):
        assert set(source.draw_noise(sample_count, np.random.default_rng(0))[0]) == {0.5}
