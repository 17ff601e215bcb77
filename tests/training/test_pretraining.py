from itertools import islice, repeat

import pytest
import torch

from dse_sb.data.batches import Batch
from dse_sb.data.features import LogMelPowerSpectrumExtractor
from dse_sb.errors import SettingError
from dse_sb.models.denoiser import Denoiser
from dse_sb.models.dense import DenseAutoencoder
from dse_sb.training.pretraining import pretrain_layers
from tests.training.helpers import read_model_weights, train_without_test

EXTRACTOR = LogMelPowerSpectrumExtractor(8000, 128, 64, 8, 2)


def create_denoiser():
    torch.manual_seed(0)
    return Denoiser(EXTRACTOR, DenseAutoencoder(8, 2, hidden_sizes=[32, 24], context_blocks=4))


def create_batches(target_gain=1):
    clean = torch.randn(2, 2112, generator=torch.Generator().manual_seed(0)) * torch.linspace(0, 1, 2112)
    noisy, clean = map(EXTRACTOR.extract_features, (clean + 0.1 * clean.flip(1), target_gain * clean))
    return repeat(Batch(noisy_features=noisy, clean_features=clean))


def list_changed_layers(denoiser):
    initial = create_denoiser().model.state_dict()
    weights = {name: tensor for name, tensor in denoiser.model.state_dict().items() if name.endswith("weight")}
    return [name.removesuffix(".weight") for name, tensor in weights.items() if not torch.equal(tensor, initial[name])]


def test_each_hidden_layer_learns_and_earlier_layers_stay_fixed(caplog):
    complete, partial = create_denoiser(), create_denoiser()
    layer_losses = pretrain_layers(complete, create_batches(), 60, lr=0.01)
    assert [losses[-1] < 0.3 * losses[0] for losses in layer_losses] == [True, True]
    assert list_changed_layers(complete) == ["hidden_layers.0", "hidden_layers.1"]
    create_denoiser()  # Restores the generator's state for the decoders.
    pretrain_layers(partial, islice(create_batches(), 60), 60, lr=0.01)
    assert list_changed_layers(partial) == ["hidden_layers.0"]
    assert torch.equal(partial.model.hidden_layers[0].weight, complete.model.hidden_layers[0].weight)
    assert "Layer 2 was pretrained for 0 of 60 steps" in caplog.text


def test_the_target_is_the_clean_side():
    losses = [pretrain_layers(create_denoiser(), create_batches(gain), 1)[0][0] for gain in (1, 1e-3)]
    assert losses[1] > 5 * losses[0]


@pytest.mark.parametrize(("step_count", "target_gain"), [(0, 1), (2, torch.nan)])
def test_zero_steps_and_non_finite_batches_change_nothing(step_count, target_gain):
    denoiser = create_denoiser()
    pretrain_layers(denoiser, create_batches(target_gain), step_count)
    assert list_changed_layers(denoiser) == []


def test_another_model_and_a_negative_count_are_refused():
    with pytest.raises(SettingError, match="Identity"):
        pretrain_layers(Denoiser(EXTRACTOR, torch.nn.Identity()), create_batches(), 1)
    with pytest.raises(SettingError, match="step_count"):
        pretrain_layers(create_denoiser(), create_batches(), -1)


def test_pretraining_steps_override_reaches_the_saved_model(corpus, tmp_path):
    weights = []
    for step_count in (0, 5):
        directory = tmp_path / str(step_count)
        assert train_without_test(corpus, directory, pretraining_steps=step_count, number_of_epochs=1, lr=1e-9) == 0
        weights.append(read_model_weights(directory)["model.hidden_layers.0.weight"])
    assert (weights[0] - weights[1]).abs().max() > 1e-3
