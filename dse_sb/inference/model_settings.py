"""The layout of a model directory, and the reader of its settings. Needs no torch."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dse_sb.errors import ModelError

FORMAT_VERSION = 1
SETTINGS_NAME, WEIGHTS_NAME, GRAPH_NAME = "model.json", "weights.safetensors", "model.onnx"
PRETRAINED_DIRECTORY = Path(__file__).parents[1] / "pretrained"
SPECTRAL_EXTRACTOR = "dse_sb.data.complex_spectrum.ComplexSpectrumExtractor"
FIELD_TYPES = {"config": dict, "sample_rate": int, "block_samples": int, "delay_samples": int, "weights_checksum": str}


@dataclass(frozen=True)
class ModelSettings:
    """The content of a model directory's `model.json`.

    Attributes:
        directory: The model directory.
        config: `{"extractor": SPEC, "model": SPEC}`, where a SPEC is `{"class": "dotted.path", "arguments": {...}}`
            and an argument is a JSON value or another SPEC.
        sample_rate: The model's sample rate in Hz.
        block_samples: Samples per block at that rate.
        delay_samples: Samples by which the output of `process_blocks` lags its input.
        weights_checksum: SHA-256 of the weights file.
        graph_checksum: Result of `compute_graph_checksum`, or None if the directory has no ONNX graph.
    """

    directory: Path
    config: dict[str, Any]
    sample_rate: int
    block_samples: int
    delay_samples: int
    weights_checksum: str
    graph_checksum: str | None = None

    @property
    def is_spectral(self) -> bool:
        """Whether the model maps a complex spectrum to another, so that it runs at any rate without resampling."""
        return self.config["extractor"]["class"] == SPECTRAL_EXTRACTOR

    def read_file(self, name: str) -> bytes:
        """Return the content of the directory's file `name`."""
        if not (path := self.directory / name).is_file():
            raise ModelError(f"{path} is missing: the model directory is incomplete")
        return path.read_bytes()

    def read_weights(self) -> bytes:
        """Return the safetensors file, after checking its checksum."""
        weights = self.read_file(WEIGHTS_NAME)
        if hashlib.sha256(weights).hexdigest() != self.weights_checksum:
            raise ModelError(
                f"{self.directory / WEIGHTS_NAME} is damaged or belongs to another model: "
                f"its checksum differs from weights_checksum in {SETTINGS_NAME}"
            )
        return weights

    def read_graph(self) -> bytes:
        """Return the ONNX file, after checking that it was generated from this configuration and these weights."""
        self.read_weights()
        graph = self.read_file(GRAPH_NAME)
        if self.compute_graph_checksum(graph) != self.graph_checksum:
            raise ModelError(
                f"{self.directory / GRAPH_NAME} is damaged, or was not generated from this {SETTINGS_NAME} and "
                f"{WEIGHTS_NAME}: its checksum differs from graph_checksum"
            )
        return graph

    def compute_graph_checksum(self, graph: bytes) -> str:
        """Return the SHA-256 of `graph` together with the settings that it was generated from."""
        source = json.dumps([getattr(self, name) for name in FIELD_TYPES], sort_keys=True)
        return hashlib.sha256(source.encode() + graph).hexdigest()


def is_spec(value: Any) -> bool:
    """Return whether `value` has the form `{"class": "dotted.path", "arguments": {...}}`."""
    return isinstance(value, dict) and isinstance(value.get("class"), str) and isinstance(value.get("arguments"), dict)


def has_external_class(value: Any) -> bool:
    """Return whether the JSON `value` names a class from outside `dse_sb`."""
    if is_spec(value) and not value["class"].startswith("dse_sb."):
        return True
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(map(has_external_class, children))


def read_model_settings(source: str | Path) -> ModelSettings:
    """Read the settings of the model directory `source`, or of the shipped model if `source` is "pretrained"."""
    directory = PRETRAINED_DIRECTORY if source == "pretrained" else Path(source)
    path = directory / SETTINGS_NAME
    if not path.is_file():
        if (directory / "model" / SETTINGS_NAME).is_file():
            raise ModelError(f"{directory} is a run's output directory; its model directory is {directory / 'model'}")
        cause = f"it has no {SETTINGS_NAME}" if directory.is_dir() else "no such directory"
        raise ModelError(f"{directory} is not a model directory: {cause}")
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is damaged: {error}") from error
    if not isinstance(fields, dict) or not isinstance(fields.get("format_version"), int):
        raise ModelError(f"{path} is damaged: format_version is missing or not an integer")
    if fields["format_version"] > FORMAT_VERSION:
        raise ModelError(
            f"{path} has format_version {fields['format_version']}, but this release reads at most {FORMAT_VERSION}: "
            "upgrade dse-sb"
        )
    for name, expected_type in FIELD_TYPES.items():
        if not isinstance(fields.get(name), expected_type):
            raise ModelError(f"{path} is damaged: {name} is missing or not of type {expected_type.__name__}")
    for name in ("extractor", "model"):
        if not is_spec(fields["config"].get(name)):
            raise ModelError(f"{path} is damaged: config.{name} needs a class and its arguments")
    values = {name: fields[name] for name in FIELD_TYPES}
    return ModelSettings(directory, **values, graph_checksum=fields.get("graph_checksum"))
