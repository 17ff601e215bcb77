import numpy as np
import pytest
import torch
from scipy import signal

from dse_sb.data.rooms import Room
from dse_sb.errors import SettingError

SAMPLE_RATE = 16000


def create_impulses(batch_size, sample_count=SAMPLE_RATE):
    torch.manual_seed(0)
    return torch.eye(1, sample_count).expand(batch_size, -1)


def measure_decay_seconds(response):
    """Schroeder's backward integral, between -10 and -30 dB."""
    remaining = np.cumsum(response[::-1].astype(float) ** 2)[::-1]
    curve_db = 10 * np.log10(remaining / remaining[0] + 1e-30)
    return 3 * (np.argmax(curve_db < -30) - np.argmax(curve_db < -10)) / SAMPLE_RATE


@pytest.mark.parametrize("polarity", [1, -1])
def test_measured_response_equals_an_aligned_linear_convolution(polarity):
    generator = np.random.default_rng(0)
    speech = generator.standard_normal(4000).astype(np.float32)
    response = np.zeros(3000, np.float32)
    response[300], response[400:] = 0.5, 0.05 * generator.standard_normal(2600)
    room = Room(SAMPLE_RATE, 1, "dry")
    reverberant, target, amount = room(torch.tensor(speech)[None], polarity * torch.tensor(response)[None])
    expected = signal.fftconvolve(speech, response)[300:4300]
    gain = np.linalg.norm(speech) / np.linalg.norm(expected)
    np.testing.assert_allclose(reverberant[0], gain * expected, atol=1e-4)
    np.testing.assert_allclose(target[0], gain * 0.5 * speech, atol=1e-4)
    assert amount.item() == 1


def test_simulated_response_has_the_stated_decay_and_direct_ratio():
    room = Room(SAMPLE_RATE, 1, "shortened", decay_range_seconds=(0.6, 0.6), direct_ratio_range_db=(-5, -5))
    reverberant, target, _ = room(create_impulses(8), torch.zeros(8, 100))
    sections = signal.butter(4, (600, 1100), "bandpass", fs=SAMPLE_RATE, output="sos")
    decays = [[measure_decay_seconds(x) for x in signal.sosfilt(sections, side)] for side in (reverberant, target)]
    assert np.median(decays[0]) == pytest.approx(0.6, rel=0.15)
    assert np.median(decays[1]) < 0.15
    ratios_db = 10 * (reverberant[:, 0].square() / reverberant[:, 1:].square().sum(1)).log10()
    np.testing.assert_allclose(ratios_db, -5, atol=0.1)


def test_conditioned_target_keeps_the_late_sound_by_the_amount():
    reverberant, target, amount = Room(SAMPLE_RATE, 1, "conditioned", (1, 1))(create_impulses(64, 6000))
    assert amount.min() == 0 and amount.max() == 1 and len(amount.unique()) > 2
    torch.testing.assert_close(target[:, 4000:], (1 - amount) ** 2 * reverberant[:, 4000:], atol=1e-5, rtol=0)


def test_rows_without_a_room_and_silent_rows_are_unchanged():
    speech = torch.randn(2, 1000)
    assert all(torch.equal(side, speech) for side in Room(SAMPLE_RATE, 0, "dry")(speech)[:2])
    assert not any(side.any() for side in Room(SAMPLE_RATE, 1, "dry")(0 * speech)[:2])


def test_unknown_target_is_refused():
    with pytest.raises(SettingError, match="'wet'"):
        Room(SAMPLE_RATE, target="wet")
