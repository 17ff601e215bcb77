"""Export and the SpeechBrain routes, through the examples of docs/export.md."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from scipy.special import log_expit

from dse_sb import Enhancer
from dse_sb.cli import main
from dse_sb.data.features import LogMagnitudeSpectrumExtractor
from dse_sb.errors import AudioError, ModelError
from dse_sb.inference.export import build_graph, compare_networks
from dse_sb.inference.front_end import EnhancementFrontEnd
from dse_sb.inference.graph_network import Buffers, GraphNetwork
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.inference.model_settings import ModelKind
from dse_sb.inference.network import find_backend
from dse_sb.inference.torch_network import TorchNetwork
from dse_sb.models.denoiser import Denoiser
from dse_sb.models.dense import DenseAutoencoder
from tests.inference.helpers import FIXTURE_DIRECTORY, read_code_blocks, read_noisy_speech
from tests.inference.models import RecurrentMask, save_model

ONNX_EXAMPLE, FRONT_END_EXAMPLE, INTERFACE_EXAMPLE = read_code_blocks("export.md", "python")
ONNX_COMMAND, SPEECHBRAIN_COMMAND = (
    shlex.split(line)[1:] for line in read_code_blocks("export.md", "sh")[0].splitlines()
)


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(code):
    exec(code, variables := {})
    return variables


def check_onnx_example(model_directory, sample_rate):
    assert main([*ONNX_COMMAND, "--model", str(model_directory), "--sample-rate", str(sample_rate)]) == 0
    pytest.importorskip("onnxruntime")
    assert {path.name for path in Path().iterdir()} == {"denoiser.onnx", "denoiser.json"}
    np.save("noisy.npy", noisy := np.pad(read_noisy_speech(sample_rate), (9000, 0)))
    expected = Enhancer.from_pretrained(model_directory).enhance_waveform(noisy, sample_rate)
    np.testing.assert_allclose(run_example(ONNX_EXAMPLE)["enhanced"], expected, atol=1e-4, rtol=0)


def test_onnx_example_for_each_recipe(recipe_directory):
    assert len(ONNX_EXAMPLE.splitlines()) <= 15
    check_onnx_example(recipe_directory, 16000)


def test_onnx_example_at_another_rate():
    check_onnx_example(FIXTURE_DIRECTORY, 44100)


@pytest.mark.parametrize(("name", "sample_rate", "kind"), [("live", 48000, "causal"), ("studio", 16000, "offline")])
def test_description_suffices_to_run_a_shipped_model(name, sample_rate, kind):
    assert main([*ONNX_COMMAND, "--model", name, "--sample-rate", str(sample_rate), "--dereverb", "0.5"]) == 0
    description, noisy = json.loads(Path("denoiser.json").read_text()), read_noisy_speech(sample_rate)
    assert (description["kind"], description["sample_rate"]) == (kind, sample_rate)
    graph, states, delay = onnx.load("denoiser.onnx").graph, description["states"], description["delay_samples"]
    for key, values in (("input", graph.input), ("output", graph.output)):
        assert [value.name for value in values] == [item[key] for item in (description, *states)]
    padded = np.pad(noisy, (0, delay + -(len(noisy) + delay) % description["block_samples"]))[None]
    inputs, outputs = (Buffers(padded.shape, [state["shape"] for state in states]) for _ in range(2))
    inputs.values[...] = padded
    find_backend()(Path("denoiser.onnx").read_bytes()).bind_buffers(inputs, outputs)()
    enhancer = Enhancer.from_pretrained(name, dereverb=0.5)
    expected = enhancer.enhance_waveform(noisy, sample_rate)
    np.testing.assert_allclose(outputs.values[0, delay : delay + len(noisy)], expected, atol=1e-4, rtol=0)
    if kind == "causal":
        (stream := enhancer.create_stream(sample_rate)).process_frame(padded[0])
        probability = outputs.tensors[description["state_indices"]["speech_probability"]].item()
        assert probability == pytest.approx(stream.speech_probability, abs=0.01)


def test_speechbrain_interface_for_an_offline_model_with_a_name_argument(tmp_path):
    directory = save_model(tmp_path / "model", RecurrentMask, activation={"name": "torch.nn.Tanh", "arguments": {}})
    assert main([*SPEECHBRAIN_COMMAND, "--model", str(directory), "--trust-model-code"]) == 0
    variables, enhancer = run_example(INTERFACE_EXAMPLE), Enhancer.from_pretrained(directory, trust_model_code=True)
    expected = enhancer.enhance_waveform(variables["noisy"][0], 16000)
    torch.testing.assert_close(variables["enhanced"][0], expected, atol=1e-5, rtol=0)


def test_export_keeps_a_model_directory_and_an_existing_description(capsys):
    shutil.copytree(FIXTURE_DIRECTORY, "model")
    Path("denoiser.json").write_text("content")
    for arguments, message in (
        ("-o model/model.onnx --overwrite", "inside a model"),
        ("-o denoiser.onnx", "json exists"),
    ):
        assert main(["export", *arguments.split()]) == 1
        assert message in capsys.readouterr().err


def test_dense_graph_has_one_stft_and_exact_gains_for_extreme_logits():
    extractor, model = LogMagnitudeSpectrumExtractor(16000, 512, 256), DenseAutoencoder(257, 1, "log_magnitude", [8])
    denoiser = Denoiser(extractor, model)
    nodes = onnx.load_from_string(build_graph(TorchNetwork(denoiser), ModelKind.CAUSAL)).graph.node
    # Two products each for the STFT, the layers and the inverse STFT.
    assert sum(node.op_type in ("MatMul", "Gemm") for node in nodes) == 6

    logits = np.linspace(-200, 200, 257, dtype=np.float32)
    model.output_layer.load_state_dict({"weight": torch.zeros(257, 8), "bias": torch.from_numpy(logits)})
    network = TorchNetwork(Denoiser(extractor, model))
    network.function, network.create_state = (
        lambda samples: [model(samples.unflatten(1, (-1, 257))).flatten(1)],
        lambda _: [],
    )
    network.denoiser.block_samples = 257
    run_graph = GraphNetwork(find_backend(), build_graph(network, ModelKind.CAUSAL)).create_runner()
    np.testing.assert_allclose(run_graph(np.zeros((1, 257), np.float32))[0], log_expit(logits), 1e-6, 1e-6)


def test_graph_of_other_weights_fails_the_comparison():
    denoiser = load_denoiser(FIXTURE_DIRECTORY)
    denoiser.model.decoder.gain_heads[0].bias.data += 0.1
    with pytest.raises(ModelError, match="differs from the torch model"):
        compare_networks(Enhancer.from_pretrained(FIXTURE_DIRECTORY).network, TorchNetwork(denoiser, 256), (2, 7), 1)


def test_speechbrain_interface_for_each_recipe(recipe_directory):
    assert main([*SPEECHBRAIN_COMMAND, "--model", str(recipe_directory)]) == 0
    variables, enhancer = run_example(INTERFACE_EXAMPLE), Enhancer.from_pretrained(recipe_directory)
    expected = torch.stack([enhancer.enhance_waveform(row, 16000) for row in variables["noisy"]])
    torch.testing.assert_close(variables["enhanced"], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o existing", "--overwrite"),
        ("-o existing --format speechbrain --overwrite", "is a directory"),
        ("-o new --format speechbrain --sample-rate 8000", "only to --format onnx"),
        ("-o new --model missing", "no such directory"),
    ],
)
def test_invalid_export_is_refused(capsys, arguments, message):
    Path("existing").write_text("content")
    assert main(["export", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"existing": "content"}


def test_front_end_example(enhancer):
    Path("hparams.yaml").write_text(read_code_blocks("export.md", "yaml")[0])
    variables = run_example(FRONT_END_EXAMPLE)
    for noisy, enhanced, length in zip(variables["waveforms"], variables["enhanced"], (16000, 9001), strict=True):
        torch.testing.assert_close(
            enhanced[:length], enhancer.enhance_waveform(noisy[:length], 16000), atol=2e-5, rtol=0
        )
        assert not enhanced[length:].any()
    parameters = dict(variables["hparams"]["modules"]["enhancer"].denoiser.model.named_parameters())
    assert all(parameter.grad.isfinite().all() for parameter in parameters.values() if parameter.requires_grad)
    assert all(parameter.grad.any() for name, parameter in parameters.items() if name.startswith("blocks"))


@pytest.mark.parametrize("sample_rate", [8000, 16000, 48000])
def test_frozen_front_end_passes_finite_gradients_to_its_input(sample_rate):
    front_end = EnhancementFrontEnd(sample_rate=sample_rate, freeze=True)
    noisy = torch.from_numpy(read_noisy_speech(sample_rate)).repeat(2, 1).requires_grad_()
    front_end(noisy, torch.tensor([1, 0.4])).square().sum().backward()
    assert noisy.grad.isfinite().all() and noisy.grad[1].any() and not noisy.grad[1, noisy.shape[1] // 2 :].any()
    assert all(parameter.grad is None for parameter in front_end.parameters())


def test_front_end_refuses_absolute_lengths():
    with pytest.raises(AudioError, match="relative_lengths"):
        EnhancementFrontEnd()(torch.zeros(2, 900), torch.tensor([900, 500]))
