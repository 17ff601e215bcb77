"""Export of a model directory to ONNX and to SpeechBrain's inference format."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dse_sb.errors import ModelError, SettingError
from dse_sb.files import write_atomically
from dse_sb.inference.front_end import ConfiguredDenoiser, WaveformEnhancementModel
from dse_sb.inference.graph_network import GraphNetwork
from dse_sb.inference.model_directory import (
    TIMING_FIELDS,
    copy_denoiser,
    describe_model,
    find_model_kind,
    load_denoiser,
    write_model_files,
)
from dse_sb.inference.model_probes import create_probe_values
from dse_sb.inference.model_settings import WEIGHTS_NAME, ModelKind, is_spec, read_model_settings
from dse_sb.inference.network import Network, find_backend
from dse_sb.inference.torch_network import TorchNetwork
from dse_sb.inference.windowed_model import count_window_blocks
from dse_sb.models.denoiser import Denoiser

MAX_RELATIVE_ERROR = 1e-3
SPEECHBRAIN_TEMPLATE = """\
# Load with speechbrain.inference.WaveformEnhancement.from_hparams. The dse-sb package must be installed.
sample_rate: {sample_rate}

audio_normalizer: !new:speechbrain.dataio.preprocess.AudioNormalizer
  sample_rate: !ref <sample_rate>

enhance_model: !new:dse_sb.inference.front_end.WaveformEnhancementModel
  extractor: {extractor}
  model: {model}
  dereverb: {dereverb}

modules:
  enhance_model: !ref <enhance_model>

pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables:
    enhance_model: !ref <enhance_model>
"""

logger = logging.getLogger(__name__)


def build_graph(network: TorchNetwork, kind: ModelKind, batch_state_shapes: list[list[int]] | None = None) -> bytes:
    """Return `network` as an ONNX graph, after comparing the two. `batch_state_shapes` adds a batch axis."""
    from dse_sb.inference.graph import export_graph

    graph = export_graph(network, batch_state_shapes is not None)
    if backend := find_backend():
        try:
            exported = GraphNetwork(backend, graph, network.bin_count, batch_state_shapes)
            # An offline model may need a minimum length.
            compare_networks(exported, network, (31, 40, 47) if kind == ModelKind.OFFLINE else (2, 1, 7), 1)
            if batch_state_shapes is not None:
                compare_networks(exported, network, (3, 1, 2), 2)
        except ModelError:
            raise
        except Exception as error:
            # The back ends' exceptions share no base class.
            raise ModelError(f"the ONNX graph does not run: {' '.join(str(error).split())}") from error
    return graph


def compare_networks(exported: Network, original: TorchNetwork, block_counts: Sequence[int], batch_size: int) -> None:
    """Raise `ModelError` unless both give the same results for calls of `block_counts`, the first of them silent."""
    networks: list[Network] = [exported, original]
    runners = [[network.create_runner() for _ in range(batch_size)] for network in networks]
    for index, block_count in enumerate(block_counts):
        values = create_probe_values(batch_size, block_count, original.denoiser.block_samples, original.bin_count)
        actual, expected = (
            network.run_batch(batch, values * bool(index)) for network, batch in zip(networks, runners, strict=True)
        )
        if not (error := np.abs(actual - expected).max()) <= MAX_RELATIVE_ERROR * max(np.abs(expected).max(), 0.1):
            raise ModelError(
                f"the ONNX graph differs from the torch model by {error:.3g} on {'noise' if index else 'silence'}"
            )


def save_model_with_graph(directory: str | Path, denoiser: Denoiser, config: dict[str, Any]) -> None:
    """Do what `save_model_directory` does, and also write `model.onnx`, with which `Enhancer` needs no torch."""
    settings, weights = describe_model(Path(directory), denoiser, config)
    assert settings.kind is not None
    network = TorchNetwork(copy_denoiser(denoiser), settings.input_bin_count)
    try:
        graph = build_graph(network, settings.kind, settings.batch_state_shapes)
    except ModelError as error:
        if settings.batch_state_shapes is None:
            raise
        logger.warning("Streams of this model will not share network calls, because with a batch axis %s", error)
        graph = build_graph(network, settings.kind)
        settings = replace(settings, batch_state_shapes=None)
    write_model_files(settings, weights, graph)


def write_model_graph(directory: str | Path, trust_model_code: bool = False) -> None:
    """Generate or regenerate the `model.onnx` of a model directory, which is then in the current format."""
    settings = read_model_settings(directory)
    save_model_with_graph(settings.directory, load_denoiser(settings.directory, trust_model_code), settings.config)


def get_description_path(path: str | Path) -> Path:
    """Return the path of the JSON file that accompanies the ONNX file `path`."""
    path = Path(path)
    return path.with_suffix(".json") if path.suffix.lower() == ".onnx" else path.with_name(f"{path.name}.json")


def describe_graph(network: TorchNetwork, kind: ModelKind, window_seconds: float) -> dict[str, Any]:
    """Return what a program in another language needs to run the graph of `network`."""
    denoiser = network.denoiser
    description = {
        "kind": kind,
        **{name: getattr(denoiser, name) for name in TIMING_FIELDS},
        "input": "waveform",
        "output": "enhanced",
        "states": [
            {"input": f"state_{index}", "output": f"next_state_{index}", "shape": list(tensor.shape)}
            for index, tensor in enumerate(network.create_state(1))
        ],
        "state_indices": network.get_state_indices(),
    }
    if kind == ModelKind.OFFLINE:
        counts = count_window_blocks(window_seconds, denoiser.block_samples / denoiser.sample_rate)
        description["window_samples"], description["overlap_samples"] = (n * denoiser.block_samples for n in counts)
    return description


def export_onnx(
    source: str | Path,
    path: str | Path,
    *,
    sample_rate: int | None = None,
    dereverb: float | None = 0.0,
    trust_model_code: bool = False,
) -> None:
    """Write `process_blocks` of the model `source` as an ONNX file and its description as a JSON file beside it.

    The graph takes audio at `sample_rate` Hz, by default the model's, and applies the amount `dereverb`.
    """
    settings, description_path = read_model_settings(source), get_description_path(path)
    if (Path(path).resolve().parent / WEIGHTS_NAME).exists():
        raise SettingError(f"{path} is inside a model directory, whose files it could replace: choose another output")
    amount, denoiser = settings.check_dereverb(dereverb), load_denoiser(settings.directory, trust_model_code)
    kind = settings.kind or find_model_kind(denoiser)
    network = TorchNetwork(ConfiguredDenoiser(denoiser.extractor, denoiser.model, sample_rate, amount).eval())
    graph, description = build_graph(network, kind), describe_graph(network, kind, settings.window_seconds)
    with write_atomically(Path(path)) as graph_path, write_atomically(description_path) as json_path:
        graph_path.write_bytes(graph)
        json_path.write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")


def export_speechbrain(
    source: str | Path, directory: str | Path, *, dereverb: float | None = 0.0, trust_model_code: bool = False
) -> None:
    """Write the model `source` as a directory for SpeechBrain's `WaveformEnhancement.from_hparams`."""
    settings = read_model_settings(source)
    amount, denoiser = settings.check_dereverb(dereverb), load_denoiser(settings.directory, trust_model_code)
    values = {name: format_yaml(value) for name, value in (settings.config | {"dereverb": amount}).items()}
    with (
        write_atomically(Path(directory, "hyperparams.yaml")) as yaml_path,
        write_atomically(Path(directory, "enhance_model.ckpt")) as weights_path,
    ):
        yaml_path.write_text(SPEECHBRAIN_TEMPLATE.format(sample_rate=settings.sample_rate, **values), encoding="utf-8")
        torch.save(WaveformEnhancementModel(denoiser.extractor, denoiser.model).state_dict(), weights_path)


def format_yaml(value: Any) -> str:
    """Return the JSON `value` as one line of HyperPyYAML, with `!new:` or `!name:` for each SPEC."""
    if is_spec(value):
        return f"!new:{value['class']} {format_yaml(value['arguments'])}"
    if is_spec(value, "name"):
        return f"!name:{value['name']} {format_yaml(value['arguments'])}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)}: {format_yaml(child)}" for name, child in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_yaml, value)) + "]"
    # YAML 1.1 reads JSON's 1e-05 as a string.
    return np.format_float_positional(value, trim="0") if isinstance(value, float) else json.dumps(value)
