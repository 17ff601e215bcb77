"""Export of a model directory to ONNX and to SpeechBrain's inference format."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dse_sb.errors import ModelError, SettingError
from dse_sb.files import write_atomically
from dse_sb.inference.front_end import WaveformEnhancementModel, convert_sample_rate
from dse_sb.inference.model_directory import load_denoiser, update_directory, write_settings
from dse_sb.inference.model_settings import GRAPH_NAME, SETTINGS_NAME, is_spec, read_model_settings
from dse_sb.inference.onnx_network import OnnxNetwork
from dse_sb.inference.torch_network import TorchNetwork

EXAMPLE_BLOCK_COUNT = 5
MAX_RELATIVE_ERROR = 1e-3
SPEECHBRAIN_TEMPLATE = """\
# Load with speechbrain.inference.WaveformEnhancement.from_hparams. The dse-sb package must be installed.
sample_rate: {sample_rate}

audio_normalizer: !new:speechbrain.dataio.preprocess.AudioNormalizer
  sample_rate: !ref <sample_rate>

enhance_model: !new:dse_sb.inference.front_end.WaveformEnhancementModel
  extractor: {extractor}
  model: {model}

modules:
  enhance_model: !ref <enhance_model>

pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables:
    enhance_model: !ref <enhance_model>
"""


def build_graph(network: TorchNetwork) -> bytes:
    """Return `network` as an ONNX graph, after comparing the two if onnxruntime is installed."""
    from dse_sb.inference.graph import StatefulFunction, export_graph

    denoiser, state = network.denoiser, network.create_state(1)
    name, unit = ("spectrum", 1) if network.item_shape else ("waveform", denoiser.block_samples)
    metadata = {key: str(getattr(denoiser, key)) for key in ("sample_rate", "block_samples", "delay_samples")}
    example = torch.zeros(1, EXAMPLE_BLOCK_COUNT * unit, *network.item_shape)
    graph = export_graph(StatefulFunction(denoiser, network.function, state), example, state, name, unit, metadata)
    if find_spec("onnxruntime"):
        compare_networks(OnnxNetwork(graph), network, unit)
    return graph


def compare_networks(exported: OnnxNetwork, original: TorchNetwork, unit: int) -> None:
    """Raise `ModelError` unless both give the same result for digital silence and for noise of several lengths."""
    generator, run_exported, run_original = np.random.default_rng(0), exported.create_runner(), original.create_runner()
    for block_count, level in ((2, 0.0), (1, 0.1), (7, 0.1)):
        values = level * generator.standard_normal((1, block_count * unit, *original.item_shape), np.float32)
        expected = run_original(values)
        error = np.abs(run_exported(values) - expected).max()
        if not error <= MAX_RELATIVE_ERROR * max(np.abs(expected).max(), 0.1):
            raise ModelError(f"the ONNX graph differs from the torch model by {error:.3g} at an input level of {level}")


def write_model_graph(directory: str | Path, trust_model_code: bool = False) -> None:
    """Generate or regenerate the `model.onnx` of a model directory, with which `Enhancer` needs no torch."""
    settings = read_model_settings(directory)
    graph = build_graph(TorchNetwork(load_denoiser(directory, trust_model_code), settings.is_spectral))
    fields = json.loads(settings.read_file(SETTINGS_NAME)) | {"graph_checksum": settings.compute_graph_checksum(graph)}
    with update_directory(settings.directory) as staging_directory:
        (staging_directory / GRAPH_NAME).write_bytes(graph)
        write_settings(staging_directory, fields)


def export_onnx(
    source: str | Path, path: str | Path, *, sample_rate: int | None = None, trust_model_code: bool = False
) -> None:
    """Write `process_blocks` of the model `source` as one ONNX file, for audio at `sample_rate` Hz or the model's."""
    if Path(path).resolve().parent == read_model_settings(source).directory.resolve():
        raise SettingError(f"{path} is inside the model directory, whose files it could replace: choose another output")
    denoiser = convert_sample_rate(load_denoiser(source, trust_model_code), sample_rate)
    graph = build_graph(TorchNetwork(denoiser, is_spectral=False))
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(graph)


def export_speechbrain(source: str | Path, directory: str | Path, *, trust_model_code: bool = False) -> None:
    """Write the model `source` as a directory for SpeechBrain's `WaveformEnhancement.from_hparams`."""
    settings, denoiser = read_model_settings(source), load_denoiser(source, trust_model_code)
    parts = {name: format_yaml(settings.config[name]) for name in ("extractor", "model")}
    with (
        write_atomically(Path(directory, "hyperparams.yaml")) as yaml_path,
        write_atomically(Path(directory, "enhance_model.ckpt")) as weights_path,
    ):
        yaml_path.write_text(SPEECHBRAIN_TEMPLATE.format(sample_rate=settings.sample_rate, **parts), encoding="utf-8")
        torch.save(WaveformEnhancementModel(denoiser.extractor, denoiser.model).state_dict(), weights_path)


def format_yaml(value: Any) -> str:
    """Return the JSON `value` as one line of HyperPyYAML, with `!new:` for each SPEC."""
    if is_spec(value):
        return f"!new:{value['class']} {format_yaml(value['arguments'])}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)}: {format_yaml(child)}" for name, child in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_yaml, value)) + "]"
    # YAML 1.1 reads JSON's 1e-05 as a string.
    return np.format_float_positional(value, trim="0") if isinstance(value, float) else json.dumps(value)
