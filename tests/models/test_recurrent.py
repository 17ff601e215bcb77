import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.data.complex_spectrum import ComplexSpectrumExtractor
from dse_sb.models.denoiser import Denoiser
from dse_sb.models.recurrent import BidirectionalAutoencoder, RecurrentAutoencoder


def create_denoiser(sample_rate=16000):
    torch.manual_seed(0)
    model = RecurrentAutoencoder(width=8, context_width=8, summary_width=2)
    torch.nn.init.normal_(model.decoder.filter_head.weight, std=0.1)
    return Denoiser(ComplexSpectrumExtractor(sample_rate), model).requires_grad_(False)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_output_does_not_depend_on_block_split(block_counts):
    denoiser = create_denoiser()
    waveform = 0.1 * torch.randn(2, 256 * sum(block_counts))
    state, outputs = denoiser.create_state(2), []
    expected = denoiser.process_blocks(waveform, *state)[0]
    for chunk in waveform.split([256 * count for count in block_counts], 1):
        output, *state = denoiser.process_blocks(chunk, *state)
        outputs.append(output)
    torch.testing.assert_close(torch.cat(outputs, 1), expected, atol=1e-5, rtol=0)


def test_output_looks_ahead_less_than_one_frame():
    denoiser = create_denoiser()
    waveform = 0.1 * torch.randn(1, 4096)
    changed = torch.cat([waveform[:, :3000], torch.randn(1, 1096)], 1)
    difference = (denoiser(waveform) - denoiser(changed)).abs()[0]
    assert difference[: 3000 - 512].max() < 1e-6
    assert difference[3000:].max() > 0.01


def test_padded_rows_equal_separate_calls():
    denoiser = create_denoiser()
    batch = 0.1 * torch.randn(2, 3001)
    output = denoiser(batch, torch.tensor([1, 1234 / 3001]))
    torch.testing.assert_close(output[:1], denoiser(batch[:1]), atol=1e-5, rtol=0)
    torch.testing.assert_close(output[1:, :1234], denoiser(batch[1:, :1234]), atol=1e-5, rtol=0)
    assert not output[1, 1234:].any()


def test_gradient_of_silence_is_finite():
    silence = torch.zeros(1, 2000, requires_grad=True)
    create_denoiser()(silence).sum().backward()
    assert silence.grad.isfinite().all()


@pytest.mark.parametrize("sample_rate", [8000, 16000, 22050, 48000])
def test_constant_gain_applies_to_the_whole_band(sample_rate):
    class HalfGain(torch.nn.Module):
        def forward(self, features):
            return 0.5 * features

    seconds = torch.arange(sample_rate // 2) / sample_rate
    frequencies = sample_rate * torch.tensor([0.01, 0.15, 0.3, 0.4])[:, None]
    waveform = torch.sin(2 * torch.pi * frequencies * seconds).mean(0, keepdim=True) * torch.hann_window(len(seconds))
    output = Denoiser(ComplexSpectrumExtractor(sample_rate), HalfGain())(waveform)
    torch.testing.assert_close(output, 0.5 * waveform, atol=2e-3, rtol=0)


@pytest.mark.parametrize("sample_rate", [8000, 16000, 48000])
def test_tone_has_the_same_bin_and_magnitude_at_every_rate(sample_rate):
    tone = torch.sin(2 * torch.pi * 1000 * torch.arange(sample_rate // 5) / sample_rate)
    magnitudes = ComplexSpectrumExtractor(sample_rate).extract_features(tone[None])[0, 2].norm(dim=0)
    assert magnitudes.argmax() == 32
    assert magnitudes.max() == pytest.approx(512 / torch.pi, rel=1e-3)


def create_full_model(model_class):
    torch.manual_seed(0)
    return model_class(width=8, context_width=8, summary_width=2, is_conditioned=True, high_band_width=4)


@pytest.mark.parametrize("model_class", [RecurrentAutoencoder, BidirectionalAutoencoder])
def test_high_band_is_attenuated_and_leaves_the_low_band_unchanged(model_class):
    model, spectrum = create_full_model(model_class), torch.randn(2, 5, 2, 768)
    full_band, low_band = (model(x, *model.create_state(2))[0] for x in (spectrum, spectrum[..., :256]))
    torch.testing.assert_close(full_band[..., :256], low_band)
    gains = full_band[..., 256:] / spectrum[..., 256:]
    assert gains.min() > 0 and gains.max() < 1


@pytest.mark.parametrize("model_class", [RecurrentAutoencoder, BidirectionalAutoencoder])
def test_dereverb_changes_only_its_own_row_and_is_passed_on(model_class):
    model, spectrum = create_full_model(model_class), torch.randn(2, 5, 2, 768)
    state = model.create_state(2)
    plain = model(spectrum, *state)[0]
    state[model.state_indices["dereverb"]][0, 1] = 1
    output, *new_state = model(spectrum, *state)
    torch.testing.assert_close(output[0], plain[0])
    assert (output[1] - plain[1]).abs().max() > 0.01
    assert new_state[model.state_indices["dereverb"]].flatten().tolist() == [0, 1]


def test_full_band_output_and_state_do_not_depend_on_block_split():
    model, spectrum = create_full_model(RecurrentAutoencoder), torch.randn(2, 7, 2, 768)
    expected, *expected_state = model(spectrum, *model.create_state(2))
    first, *state = model(spectrum[:, :3], *model.create_state(2))
    second, *state = model(spectrum[:, 3:], *state)
    torch.testing.assert_close([torch.cat([first, second], 1), *state], [expected, *expected_state], atol=1e-5, rtol=0)


def test_bidirectional_output_depends_on_later_frames():
    model, spectrum = create_full_model(BidirectionalAutoencoder), torch.randn(1, 6, 2, 256)
    changed = torch.cat([spectrum[:, :3], 100 * spectrum[:, 3:]], 1)
    first, second = (model(x, *model.create_state(1))[0][:, 0] for x in (spectrum, changed))
    assert (first - second).abs().max() > 1e-4
