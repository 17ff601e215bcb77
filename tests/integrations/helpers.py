"""Shared by tests that also run in an environment of dse-sb-runtime, so nothing here imports torch."""

import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

from dse_sb import Enhancer

ROOT = Path(__file__).parents[2]


def read_example(heading):
    """Return the first code block under `heading` in docs/integrations.md."""
    section = (ROOT / "docs/integrations.md").read_text(encoding="utf-8").split(f"\n## {heading}\n")[1]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


def create_pair(sample_rate, channel_count=1):
    """Return 1 s of int16 noisy and clean speech, `[time, channels]`, at an SNR of 5 dB."""
    speech, speech_rate = soundfile.read(ROOT / "dse_sb/corpora/demo/speech/test/norman/norman_00.flac")
    clean = 2000 / speech.std() * speech[:speech_rate, None] * np.linspace(1, 0.5, channel_count)
    noisy = clean + clean.std(0) * 10 ** (-5 / 20) * np.random.default_rng(0).standard_normal(clean.shape)
    return [soxr.resample(samples, speech_rate, sample_rate).astype(np.int16) for samples in (noisy, clean)]


def delay_samples(samples, sample_count):
    return np.pad(samples, ((sample_count, 0), (0, 0)))[: len(samples)]


def measure_snr_db(estimate, clean):
    return 10 * np.log10(clean.var() / (estimate.astype(float) - clean).var())


def check_enhancement(output, noisy, clean, sample_rate, latency_samples):
    """Assert that `output` is the delayed result of `enhance_waveform`, and closer to `clean` than `noisy` is."""
    expected = delay_samples(Enhancer.from_pretrained().enhance_waveform(noisy, sample_rate), latency_samples)
    np.testing.assert_allclose(output, expected, atol=4)
    assert measure_snr_db(output, delay_samples(clean, latency_samples)) > measure_snr_db(noisy, clean) + 3
