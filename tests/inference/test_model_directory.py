import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from dse_sb import Enhancer
from dse_sb.errors import ModelError
from dse_sb.inference.export import write_model_graph
from dse_sb.inference.model_directory import load_denoiser, save_model_directory
from dse_sb.inference.model_settings import SHIPPED_MODELS, read_model_settings
from dse_sb.models.denoiser import Denoiser
from tests.inference.helpers import FIXTURE_DIRECTORY, read_noisy_speech


class DecayingGain(nn.Module):
    """A user's model, whose initial state is not zero and which has a tiny additive constant."""

    def create_state(self, batch_size):
        return (torch.ones(batch_size, 1, 1, 1),)

    def forward(self, spectrum, gain):
        gains = gain * torch.cumsum(torch.full_like(spectrum[:, :, :1, :1], -0.01), 1).exp()
        return gains * spectrum / (spectrum.abs() + 1e-12) ** 0.1, gains[:, -1:]


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "model")


def edit_settings(directory, edit):
    fields = json.loads((directory / "model.json").read_text())
    edit(fields)
    (directory / "model.json").write_text(json.dumps(fields))


def test_format_1_fixture_gives_its_stored_output():
    noisy, expected = np.load(FIXTURE_DIRECTORY.with_suffix(".npy"))
    np.testing.assert_allclose(
        Enhancer.from_pretrained(FIXTURE_DIRECTORY).enhance_waveform(noisy, 16000), expected, atol=1e-5
    )
    np.testing.assert_allclose(
        load_denoiser(FIXTURE_DIRECTORY)(torch.tensor(noisy)[None])[0].detach(), expected, atol=1e-5
    )


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_graph_holds_no_path_of_the_exporting_machine(name):
    assert b"site-packages" not in read_model_settings(name).read_graph()


def test_saving_replaces_the_model_and_keeps_other_files(directory):
    denoiser, config = load_denoiser(directory), read_model_settings(directory).config
    (directory / "notes.txt").touch()
    next(denoiser.parameters()).data += 1
    save_model_directory(directory, denoiser, config)
    assert {path.name for path in directory.parent.rglob("*")} == {
        "model",
        "model.json",
        "weights.safetensors",
        "notes.txt",
    }
    torch.testing.assert_close(load_denoiser(directory).state_dict(), denoiser.state_dict(), atol=0, rtol=0)


def test_failed_save_keeps_the_old_model(directory):
    denoiser, config = load_denoiser(directory), read_model_settings(directory).config
    next(denoiser.parameters()).data += 1
    with pytest.raises(TypeError):
        save_model_directory(directory, denoiser, config | {"unserializable": object()})
    next(denoiser.parameters()).data[0] = torch.nan
    with pytest.raises(ModelError, match="NaN"):
        save_model_directory(directory, denoiser, config)
    assert read_model_settings(directory).read_graph() == (FIXTURE_DIRECTORY / "model.onnx").read_bytes()
    assert list(directory.parent.iterdir()) == [directory]


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "model.onnx"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_damaged_file_is_refused_by_name(directory, name, is_deleted):
    (directory / name).write_bytes((directory / name).read_bytes()[:-9] + bytes(9))
    if is_deleted:
        (directory / name).unlink()
    with pytest.raises(ModelError, match=name):
        Enhancer.from_pretrained(directory)


@pytest.mark.parametrize("load", [load_denoiser, Enhancer.from_pretrained])
@pytest.mark.parametrize(
    "edit",
    [
        lambda fields: fields.update(format_version=3),
        lambda fields: fields.update(sample_rate=8000),
        lambda fields: fields.pop("block_samples"),
        lambda fields: fields["config"].pop("model"),
        lambda fields: fields["config"]["model"]["arguments"].update(width=8),
        lambda fields: fields["config"]["model"]["arguments"].update(block_count=2),
        lambda fields: fields["config"]["model"]["arguments"].update(unknown=1),
        lambda fields: fields["config"]["model"].update({"class": "dse_sb.models.missing.Model"}),
    ],
)
def test_mismatched_or_newer_settings_are_refused(directory, load, edit):
    edit_settings(directory, edit)
    with pytest.raises(ModelError, match=r"model\.json"):
        load(directory)


@pytest.mark.parametrize(
    "fields", [{"kind": "other"}, {"window_seconds": 0}, {"state_indices": None}, {"bin_count": "256"}]
)
def test_invalid_format_2_field_is_refused(directory, fields):
    save_model_directory(directory, load_denoiser(directory), read_model_settings(directory).config)
    edit_settings(directory, lambda stored: stored.update(fields))
    with pytest.raises(ModelError, match=r"model\.json is damaged"):
        Enhancer.from_pretrained(directory)


def test_weights_of_another_model_are_refused(directory):
    tensors = safetensors.torch.load((directory / "weights.safetensors").read_bytes())
    safetensors.torch.save_file({name: -tensor for name, tensor in tensors.items()}, directory / "weights.safetensors")
    with pytest.raises(ModelError, match="belongs to another model"):
        load_denoiser(directory)


def test_wrong_directory_is_explained(directory):
    for source, message in ((directory.parent, "its model directory is"), (directory / "typo", "no such directory")):
        with pytest.raises(ModelError, match=message):
            Enhancer.from_pretrained(source)


@pytest.mark.parametrize("class_path", ["torch.nn.Identity", "dse_sb.files.Path", "dse_sb.files.write_atomically"])
def test_only_model_classes_of_the_package_load_by_default(directory, class_path):
    edit_settings(directory, lambda fields: fields["config"].update(model={"class": class_path, "arguments": {}}))
    with pytest.raises(ModelError, match="--trust-model-code"):
        load_denoiser(directory)


def test_external_class_needs_trust_with_and_without_a_graph(directory):
    config = read_model_settings(directory).config | {"model": {"class": f"{__name__}.DecayingGain", "arguments": {}}}
    denoiser, noisy = Denoiser(load_denoiser(directory).extractor, DecayingGain()), np.pad(read_noisy_speech(), 999)
    save_model_directory(directory, denoiser, config)
    for _ in range(2):
        with pytest.raises(ModelError, match="--trust-model-code"):
            Enhancer.from_pretrained(directory)
        enhanced = Enhancer.from_pretrained(directory, trust_model_code=True).enhance_waveform(noisy, 16000)
        np.testing.assert_allclose(enhanced, denoiser(torch.from_numpy(noisy)[None])[0], atol=1e-5)
        write_model_graph(directory, trust_model_code=True)
