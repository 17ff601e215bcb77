import numpy as np
import pytest
import torch

from benchmarks.librosa_baseline import compute_windows
from dse_sb.data import features


@pytest.mark.parametrize(
    "extractor",
    [
        features.LogMelPowerSpectrumExtractor(16000, 512, 128, 40, 7),
        features.PowerSpectrumExtractor(16000, 512, 256),
        features.LogMagnitudeSpectrumExtractor(16000, 512, 256),
        features.RawWaveformExtractor(16000, 16384),
    ],
    ids=lambda extractor: type(extractor).__name__,
)
def test_baseline_does_the_same_job_over_several_slices(extractor):
    waveform = 0.1 * np.random.default_rng(0).standard_normal(300_000, np.float32)
    actual = extractor.extract_windows(torch.from_numpy(waveform))
    np.testing.assert_allclose(actual, compute_windows(extractor, waveform), rtol=1e-3, atol=1e-3)
