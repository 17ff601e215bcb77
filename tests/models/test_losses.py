import math

import pytest
import torch

from dse_sb.data import features
from dse_sb.errors import SettingError
from dse_sb.models.losses import SpectralLoss, WaveformLoss

SPECTRAL_EXTRACTORS = [
    features.LogMelPowerSpectrumExtractor(16000, 512, 256, 70, 4),
    features.PowerSpectrumExtractor(8000, 256, 128),
    features.LogMagnitudeSpectrumExtractor(96000, 3072, 1536),
]
CASES = [(extractor, SpectralLoss(extractor, "attenuation", 0.03, 0.1, 0.5)) for extractor in SPECTRAL_EXTRACTORS]
CASES.append((features.RawWaveformExtractor(16000, 2048), WaveformLoss(16000)))


def draw_waveform(extractor):
    return 0.1 * torch.randn(4, extractor.delay_samples + 30 * extractor.block_samples)


@pytest.mark.parametrize("extractor", SPECTRAL_EXTRACTORS)
def test_a_constant_gain_has_the_closed_form_loss(extractor):
    torch.manual_seed(0)
    waveform = draw_waveform(extractor)
    pair = extractor.extract_features(0.5 * waveform), extractor.extract_features(waveform)
    assert SpectralLoss(extractor)(*pair) == pytest.approx((1 - 0.5**0.3) ** 2, rel=1e-3)
    assert SpectralLoss(extractor, "regression")(*pair) == pytest.approx(math.log(0.25) ** 2, rel=1e-3)


@pytest.mark.parametrize(("extractor", "loss"), CASES)
def test_loss_grows_with_the_noise_and_ignores_the_level(extractor, loss):
    torch.manual_seed(0)
    clean, noise = draw_waveform(extractor), draw_waveform(extractor)

    def compute_loss(noise_gain, level=1):
        return loss(*(extractor.extract_features(level * x) for x in (clean + noise_gain * noise, clean))).item()

    assert compute_loss(0) < 0.1 * compute_loss(0.5) < 0.1 * compute_loss(2)
    assert compute_loss(1, level=0.1) == pytest.approx(compute_loss(1), rel=1e-2)


@pytest.mark.parametrize("noise_gain", [0, 1])
@pytest.mark.parametrize(("extractor", "loss"), CASES)
def test_gradient_is_finite_for_a_silent_target(extractor, loss, noise_gain):
    noise = draw_waveform(extractor)
    enhanced = extractor.extract_features(noise_gain * noise).clone().requires_grad_()
    loss(enhanced, extractor.extract_features(0 * noise)).backward()
    assert enhanced.grad.isfinite().all()


@pytest.mark.parametrize("argument", [{"prediction": "mask"}, {"envelope_weight": -1}, {"perceptual_share": 0}])
def test_invalid_argument_is_refused_by_name(argument):
    with pytest.raises(SettingError, match=next(iter(argument))):
        SpectralLoss(SPECTRAL_EXTRACTORS[0], **argument)
