import numpy as np
import pytest
import soundfile
import torch

from dse_sb.data.batches import Batch
from dse_sb.models.recurrent import BidirectionalAutoencoder, RecurrentAutoencoder
from recipes.pretrained.band_variation import vary_band_powers
from recipes.pretrained.conversion import convert_causal_weights, scale_gain_contrast
from recipes.pretrained.device_corpus import DeviceCorpus
from recipes.pretrained.train_models import STAGES, train_stage

SMALL = ["--batch_size", "2", "--segment_seconds", "0.512", "--model.width", "8", "--device", "cpu"]


@pytest.fixture(scope="module")
def corpus_directory(tmp_path_factory):
    directory, generator = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    for name in ("speech/voicebank/a", "speech/laughter/a", "noise/esc50/a", "rooms/office/a"):
        (directory / name).parent.mkdir(parents=True)
        level = 0.01 if "laughter" in name else 0.1
        soundfile.write(directory / f"{name}.wav", level * generator.standard_normal(48000), 48000)
    return directory


@pytest.mark.parametrize(("voice_factor", "expected_fraction"), [(1, 1.5 / 26.5), (3, 4.5 / 29.5)])
def test_sources_are_drawn_by_weight_and_mixed_at_the_snr(corpus_directory, voice_factor, expected_fraction):
    torch.manual_seed(0)
    batch = DeviceCorpus(corpus_directory, 48000, "cpu", voice_factor).draw_batch(4000, 500, torch.tensor([6.0]))
    assert (batch.speech.std(1) < 0.03).float().mean() == pytest.approx(expected_fraction, abs=0.02)
    np.testing.assert_allclose(20 * (batch.speech.norm(dim=1) / batch.noise.norm(dim=1)).log10(), 6, atol=1e-3)


def test_converted_weights_give_the_causal_output():
    torch.manual_seed(0)
    sizes = {"width": 8, "context_width": 8, "summary_width": 2, "is_conditioned": True, "high_band_width": 4}
    causal, bidirectional = RecurrentAutoencoder(**sizes), BidirectionalAutoencoder(**sizes)
    torch.nn.init.normal_(causal.decoder.filter_head.weight, std=0.1)
    bidirectional.load_state_dict(convert_causal_weights(causal.state_dict(), bidirectional.state_dict()))
    spectrum = torch.randn(2, 6, 2, 768)
    expected, output = (model(spectrum, *model.create_state(2))[0] for model in (causal, bidirectional))
    torch.testing.assert_close(output, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("gain", "expected_gain"), [(1.0, 1.0), (0.55, 0.1), (0.1, 1.1 / 1001)])
def test_doubled_contrast_squares_the_odds_of_a_gain_against_those_of_unity(gain, expected_gain):
    model, spectrum = RecurrentAutoencoder(width=8), torch.randn(1, 3, 2, 256)
    for head in model.decoder.gain_heads:
        torch.nn.init.zeros_(head.weight)
        torch.nn.init.constant_(head.bias, np.log(gain / (1.1 - gain)) / 3)
    model.load_state_dict(scale_gain_contrast(model.state_dict(), 2))
    torch.testing.assert_close(model(spectrum, *model.create_state(1))[0], expected_gain * spectrum)


def test_varied_band_powers_are_those_of_some_pair_of_signals():
    torch.manual_seed(0)
    speech, noise = torch.randn(2, 200, 4, 32, 3)
    products = {"speech": speech * speech, "noise": noise * noise, "cross": speech * noise}
    batch = Batch({key: x.sum(3) for key, x in products.items()}, noisy_low=torch.ones(200, 4, 16))
    varied = vary_band_powers(Batch(batch, enhanced_low=batch.noisy_low / 2))
    speech_power, noise_power, cross_power = (varied[key].double() for key in products)
    assert (cross_power.square() <= 1.001 * speech_power * noise_power + 1e-40).all()
    torch.testing.assert_close(varied.enhanced_low, varied.noisy_low / 2)
    assert 0.3 < ((speech_power + noise_power)[..., -1].mean(1) < 1e-4).float().mean() < 0.6


@pytest.mark.parametrize(
    ("stage_name", "expected_parts"),
    [
        ("studio_low_band", {"encoder", "blocks", "decoder", "dereverb_embedding"}),
        ("live_high_band", {"high_band"}),
        ("live", {"speech_head"}),
    ],
)
def test_stage_trains_only_its_part(corpus_directory, monkeypatch, stage_name, expected_parts):
    monkeypatch.setattr("recipes.pretrained.train_models.retain_freed_memory", lambda: None)
    directories = dict.fromkeys((16000, 48000), corpus_directory)
    before, after = (train_stage(STAGES[stage_name], None, directories, scale, SMALL) for scale in (0, 0.015))
    assert {name.split(".")[1] for name in after if not torch.equal(before[name], after[name])} == expected_parts
