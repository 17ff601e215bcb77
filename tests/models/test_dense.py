import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.errors import SettingError
from dse_sb.models.dense import DenseAutoencoder
from dse_sb.models.running_spectra import RunningSpectra


@given(stage_count=st.integers(1, 4), block_count=st.integers(1, 40))
def test_running_spectra_are_power_means_of_a_causal_window(stage_count, block_count):
    power = np.random.default_rng(block_count).lognormal(-4, 2, (block_count, 3))
    spectra = RunningSpectra(3, stage_count)
    actual = spectra(torch.tensor(power).float().log()[None], *spectra.create_state(1, "cpu"))
    windows = [power[max(0, stop - 2**stage_count) : stop] for stop in range(1, block_count + 1)]
    for estimate, exponent in zip(actual, (-0.5, 0.25), strict=False):
        expected = [np.mean(window**exponent, 0) ** (1 / exponent) for window in windows]
        np.testing.assert_allclose(estimate[0].exp(), expected, rtol=1e-4)


def test_leading_digital_silence_does_not_lower_the_noise_floor():
    torch.manual_seed(0)
    model, features = DenseAutoencoder(5, 2, hidden_sizes=[8], context_blocks=16), torch.randn(1, 9, 10)
    with_silence = torch.cat([torch.full((1, 4, 10), np.log(1e-8)), features], 1)
    torch.testing.assert_close(model(with_silence)[:, 4:], model(features), atol=1e-4, rtol=0)


def test_every_feature_scale_gives_the_same_attenuation():
    log_power, outputs = torch.randn(2, 9, 6), {}
    for scale, features in (("log_power", log_power), ("log_magnitude", log_power / 2), ("power", log_power.exp())):
        torch.manual_seed(0)
        model = DenseAutoencoder(6, 1, scale, [8, 8], context_blocks=4)
        model.fit_normalization(features)
        outputs[scale] = model(features)
    assert (outputs["log_power"] < log_power).all()
    torch.testing.assert_close(2 * outputs["log_magnitude"], outputs["log_power"])
    torch.testing.assert_close(outputs["power"].log(), outputs["log_power"])


def test_regression_can_exceed_its_input():
    model = DenseAutoencoder(4, hidden_sizes=[8], prediction="regression")
    model.fit_normalization(torch.full((1, 3, 4), 5.0))
    assert (model(torch.zeros(1, 1, 4)) > 4).all()


def test_network_without_context_has_the_given_layer_sizes():
    model = DenseAutoencoder(40, 7, hidden_sizes=[500, 500, 500])
    shapes = [tuple(parameter.shape) for parameter in model.parameters() if parameter.ndim == 2]
    assert shapes == [(500, 280), (500, 500), (500, 500), (280, 500)]
    assert model.create_state(1) == ()


@pytest.mark.parametrize(
    "argument",
    [
        {"hidden_sizes": []},
        {"hidden_sizes": [8, 0]},
        {"prediction": "mask"},
        {"feature_scale": "db"},
        {"context_blocks": 3},
        {"context_blocks": -2},
        {"context_blocks": 2**30},
    ],
)
def test_invalid_argument_is_refused_by_name(argument):
    with pytest.raises(SettingError, match=next(iter(argument))):
        DenseAutoencoder(4, **argument)
