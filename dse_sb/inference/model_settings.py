"""The layout of a model directory, and the reader of its settings. Needs no torch."""

import hashlib
import json
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real
from pathlib import Path
from typing import Any

from dse_sb.errors import ModelError, SettingError
from dse_sb.inference.hub import resolve_model_directory

FORMAT_VERSION = 2
SETTINGS_NAME, WEIGHTS_NAME, GRAPH_NAME = "model.json", "weights.safetensors", "model.onnx"
PRETRAINED_DIRECTORY = Path(__file__).parents[1] / "pretrained"
SHIPPED_MODELS = {
    "live": PRETRAINED_DIRECTORY / "live",
    "studio": PRETRAINED_DIRECTORY / "studio",
    "pretrained": PRETRAINED_DIRECTORY / "live",
}
DEFAULT_WINDOW_SECONDS = 12.0
GRAPH_SOURCE_FIELDS = ("config", "sample_rate", "block_samples", "delay_samples", "weights_checksum")
FIELD_TYPES: dict[str, Any] = {
    "config": dict,
    "kind": str | None,
    "sample_rate": int,
    "block_samples": int,
    "delay_samples": int,
    "window_seconds": int | float,
    "bin_count": int | None,
    "full_bin_count": int | None,
    "state_indices": dict,
    "batch_state_shapes": list | None,
    "weights_checksum": str,
    "graph_checksum": str | None,
}


class ModelKind(StrEnum):
    """How much of the future a model needs, which decides how it runs."""

    CAUSAL = "causal"
    LOOK_AHEAD = "look_ahead"
    OFFLINE = "offline"


@dataclass(frozen=True)
class ModelSettings:
    """The content of a model directory's `model.json`.

    Attributes:
        directory: The model directory.
        config: `{"extractor": SPEC, "model": SPEC}`. A SPEC is `{"class": "dotted.path", "arguments": {...}}` for an
            instance, or has "name" in place of "class" for the callable itself. An argument is JSON or another SPEC.
        kind: The kind of the model, or None if the file does not record it.
        sample_rate: The model's sample rate in Hz.
        block_samples: Samples per block at that rate.
        delay_samples: Samples by which the output of `process_blocks` lags its input, including any look-ahead.
        window_seconds: Duration of the windows in which an offline model runs.
        bin_count: Bins per frame if the extractor is a `ComplexSpectrumExtractor`, and otherwise None.
        full_bin_count: Bins per frame, at the same spacing and scale, of a model that also enhances the high band.
        state_indices: The indices of the named tensors, each `[1, batch, 1]`, in the state of its `Network`.
        batch_state_shapes: The state shapes of one stream, if streams can share a call by joining them on axis 1.
        weights_checksum: SHA-256 of the weights file.
        graph_checksum: Result of `compute_graph_checksum`, or None if the directory has no ONNX graph.
    """

    directory: Path
    config: dict[str, Any]
    kind: ModelKind | None
    sample_rate: int
    block_samples: int
    delay_samples: int
    window_seconds: float
    bin_count: int | None
    full_bin_count: int | None
    state_indices: dict[str, int]
    batch_state_shapes: list[list[int]] | None
    weights_checksum: str
    graph_checksum: str | None

    @property
    def is_spectral(self) -> bool:
        """Whether the model maps a complex spectrum to another, so that it runs at any rate without resampling."""
        return self.bin_count is not None

    @property
    def input_bin_count(self) -> int | None:
        """Bins per frame that inference passes to a spectral model."""
        return self.full_bin_count or self.bin_count

    def check_dereverb(self, amount: float | None) -> float:
        """Return `amount` as a float, or raise `SettingError` if it is out of range or the model cannot apply it."""
        if amount is not None and not (isinstance(amount, Real) and 0 <= amount <= 1):
            raise SettingError(f"dereverb must be a number from 0 to 1, not {amount!r}")
        if amount and "dereverb" not in self.state_indices:
            raise SettingError(
                f"dereverb is {amount}, but the model in {self.directory} has no such control: "
                "omit --dereverb, or use the model live or studio"
            )
        return float(amount or 0)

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
        source = json.dumps([getattr(self, name) for name in GRAPH_SOURCE_FIELDS], sort_keys=True)
        return hashlib.sha256(source.encode() + graph).hexdigest()


def is_spec(value: Any, key: str = "class") -> bool:
    """Return whether `value` has the form `{key: "dotted.path", "arguments": {...} or [...]}`."""
    if not isinstance(value, dict):
        return False
    return isinstance(value.get(key), str) and isinstance(value.get("arguments"), dict | list)


def has_external_class(value: Any) -> bool:
    """Return whether the JSON `value` names a class from outside `dse_sb`, or any other callable."""
    if is_spec(value, "name") or (is_spec(value) and not value["class"].startswith("dse_sb.")):
        return True
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(map(has_external_class, children))


def migrate_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 form of `fields`. The kind stays unknown, since only running the model shows it."""
    extractor = fields["config"]["extractor"]
    is_spectral = extractor["class"] == "dse_sb.data.complex_spectrum.ComplexSpectrumExtractor"
    bin_count = dict(extractor["arguments"]).get("bin_count", 256) if is_spectral else None
    return fields | {"window_seconds": DEFAULT_WINDOW_SECONDS, "bin_count": bin_count, "state_indices": {}}


def read_model_settings(source: str | Path) -> ModelSettings:
    """Read the settings of `source`: the name of a shipped model, a model directory or a Hugging Face repository."""
    if isinstance(source, str) and source in SHIPPED_MODELS:
        directory = SHIPPED_MODELS[source]
    else:
        directory = resolve_model_directory(source, [SETTINGS_NAME, WEIGHTS_NAME, GRAPH_NAME])
    path = directory / SETTINGS_NAME
    if not path.is_file():
        if (directory / "model" / SETTINGS_NAME).is_file():
            raise ModelError(f"{directory} is a run's output directory; its model directory is {directory / 'model'}")
        cause = f"it has no {SETTINGS_NAME}" if directory.is_dir() else "no such directory"
        raise ModelError(f"{directory} is not a model directory: {cause}. The shipped models are live and studio")
    try:
        return parse_fields(directory, json.loads(path.read_bytes()))
    except ValueError as error:
        raise ModelError(f"{path} is damaged: {error}") from error


def parse_fields(directory: Path, fields: Any) -> ModelSettings:
    """Return the settings in the parsed `model.json` of `directory`. Raises `ValueError` for an invalid field."""
    if not isinstance(fields, dict) or not isinstance(fields.get("format_version"), int):
        raise ValueError("format_version is missing or not an integer")
    if fields["format_version"] > FORMAT_VERSION:
        raise ModelError(
            f"{directory / SETTINGS_NAME} has format_version {fields['format_version']}, but this release reads at "
            f"most {FORMAT_VERSION}: upgrade dse-sb"
        )
    for name in ("extractor", "model"):
        if not isinstance(fields.get("config"), dict) or not is_spec(fields["config"].get(name)):
            raise ValueError(f"config.{name} needs a class and its arguments")
    if fields["format_version"] == 1:
        fields = migrate_format_1(fields)
    values: dict[str, Any] = {name: fields.get(name) for name in FIELD_TYPES}
    for name, expected_type in FIELD_TYPES.items():
        if not isinstance(values[name], expected_type):
            raise ValueError(f"{name} is missing or not of type {getattr(expected_type, '__name__', expected_type)}")
    if not values["window_seconds"] > 0:
        raise ValueError(f"window_seconds must be positive, not {values['window_seconds']}")
    values["kind"] = None if values["kind"] is None else ModelKind(values["kind"])
    return ModelSettings(directory, **values)
