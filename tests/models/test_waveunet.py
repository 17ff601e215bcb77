import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.data.features import RawWaveformExtractor
from dse_sb.errors import SettingError
from dse_sb.models.denoiser import Denoiser
from dse_sb.models.waveunet import WaveUNet


@given(window_length=st.integers(1, 300), stride=st.integers(1, 16))
def test_open_gates_reconstruct_a_window_of_any_length(window_length, stride):
    torch.manual_seed(0)
    model, windows = WaveUNet(stride, [4, 6, 8]), torch.randn(2, 3, window_length)
    torch.nn.init.constant_(model.gate_layer.bias, 100)
    torch.testing.assert_close(model(windows), windows, atol=1e-4, rtol=0)


def test_output_is_proportional_to_the_level():
    torch.manual_seed(0)
    model, windows = WaveUNet(8, [4, 4]), torch.randn(1, 2, 256)
    torch.testing.assert_close(model(1e-3 * windows) * 1e3, model(windows), atol=1e-4, rtol=0)


def test_windows_with_different_gains_join_without_a_click():
    class AlternatingGain(torch.nn.Module):
        def forward(self, windows):
            return windows * (torch.arange(windows.shape[1]) % 2)[:, None]

    output = Denoiser(RawWaveformExtractor(16000, 1024), AlternatingGain())(torch.ones(1, 8192))
    assert output.max() - output.min() > 0.99
    # The steepest slope of a squared sine that spans the window.
    assert output.diff().abs().max() < 1.01 * torch.pi / 1024


@pytest.mark.parametrize("argument", [{"stride": 0}, {"channel_counts": []}, {"kernel_size": 4}])
def test_invalid_argument_is_refused_by_name(argument):
    with pytest.raises(SettingError, match=next(iter(argument))):
        WaveUNet(**argument)
