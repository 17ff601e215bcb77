"""Construction of the objects that a recipe names."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from hyperpyyaml import load_hyperpyyaml

from dse_sb.corpora import Corpus
from dse_sb.data.augmentation import parse_augmentations
from dse_sb.data.loader import TrainingLoader, create_training_loader
from dse_sb.errors import DseError, SettingError
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.inference.model_settings import read_model_settings
from dse_sb.models.denoiser import Denoiser
from dse_sb.training.keys import PATH_KEYS
from dse_sb.training.recipe import Recipe, describe_differences
from dse_sb.training.step import Objective


@dataclass(frozen=True)
class Components:
    """What a recipe constructs.

    Attributes:
        hparams: Every key of the recipe, with its objects constructed.
        objective: The denoiser and its loss.
        model_config: The classes and arguments that a model directory stores.
        segment_samples: `segment_seconds` as a length that the extractor accepts.
    """

    hparams: dict[str, Any]
    objective: Objective
    model_config: dict[str, Any]
    segment_samples: int

    def create_loader(self, corpus: Corpus, **options: Any) -> TrainingLoader:
        """Return the recipe's training loader. `options` are the execution arguments of `create_training_loader`."""
        keys = ("sample_rate", "snrs_db", "batch_size", "seed", "augmentations")
        segment_seconds = self.segment_samples / self.hparams["sample_rate"]
        return create_training_loader(
            corpus, segment_seconds=segment_seconds, **{key: self.hparams[key] for key in keys}, **options
        )


def build_components(recipe: Recipe) -> Components:
    """Construct the recipe's objects from its seed, load `init_from`, and run one segment through them.

    A module beside the recipe or in the working directory is importable by `!new:`. Raises `SettingError`.
    """
    settings = recipe.settings
    sys.path.extend(path for path in map(str, (recipe.path.resolve().parent, Path.cwd())) if path not in sys.path)
    sb.utils.seed_everything(settings["seed"], verbose=False)
    try:
        hparams = load_hyperpyyaml(recipe.text)
        # Plain values come from the checked settings, in which paths are absolute.
        hparams |= {key: value for key, value in settings.items() if not isinstance(value, dict | list)}
        parse_augmentations(hparams["augmentations"])
        denoiser = Denoiser(hparams["extractor"], hparams["model"])
        keys = ("loss", "remixer", "state_carry_probability", "precision", "torch_compile")
        objective = Objective(denoiser, *(hparams[key] for key in keys))
        segment_samples = round_to_blocks(denoiser, round(settings["segment_seconds"] * settings["sample_rate"]))
        with torch.no_grad():
            objective.eval()(torch.zeros(1, segment_samples), torch.zeros(1, segment_samples))
            denoiser(torch.zeros(1, denoiser.block_samples))
        hparams["opt_class"](objective.named_parameters(), lr=settings["lr"])
    except Exception as error:
        # The recipe names arbitrary classes, which may raise any exception for an invalid argument.
        overrides = "".join(f" --{key} {settings[key]}" for key in sorted(recipe.overridden_keys - PATH_KEYS))
        cause = str(error) if isinstance(error, DseError) else f"{type(error).__name__}: {error}"
        raise SettingError(f"cannot construct the objects of {recipe.path}{overrides}: {cause}") from error
    if denoiser.sample_rate != settings["sample_rate"]:
        raise SettingError(
            f"sample_rate is {settings['sample_rate']}, but the extractor's sampling_rate is {denoiser.sample_rate}"
        )
    if settings["state_carry_probability"] and not denoiser.create_model_state(1):
        raise SettingError("state_carry_probability must be 0 for a model that has no state")
    model_config = {key: convert_to_spec(settings[key], key) for key in ("extractor", "model")}
    if settings["init_from"]:
        load_source_model(denoiser, model_config, settings["init_from"])
    return Components(hparams, objective, model_config, segment_samples)


def round_to_blocks(denoiser: Denoiser, sample_count: int) -> int:
    """Return the length nearest to `sample_count` that is `delay_samples` plus at least one whole block."""
    block_count = max(1, round((sample_count - denoiser.delay_samples) / denoiser.block_samples))
    return denoiser.delay_samples + block_count * denoiser.block_samples


def convert_to_spec(value: Any, key: str) -> Any:
    """Convert a setting to what a model directory can store: JSON values and `!new:` with keyword arguments."""
    if isinstance(value, list):
        return [convert_to_spec(child, key) for child in value]
    if isinstance(value, str) and value.startswith("(") and value.endswith(")"):
        return json.loads(json.dumps(load_hyperpyyaml(f"value: {value}")["value"]))  # HyperPyYAML's tuple syntax
    if not isinstance(value, dict):
        return value
    if value.keys() == {"tag", "arguments"}:
        raise SettingError(f"{key}: a model directory cannot store {value['tag']}; use a plain value or `!new:`")
    if value.keys() == {"class", "arguments"} and not isinstance(value["arguments"], dict):
        raise SettingError(f"{key}: give the arguments of !new:{value['class']} by keyword, not by position")
    return {name: convert_to_spec(child, key) for name, child in value.items()}


def load_source_model(denoiser: Denoiser, model_config: dict[str, Any], source: str) -> None:
    """Copy the weights of the model directory `source` into `denoiser`, which must have the same architecture."""
    if differences := describe_differences(read_model_settings(source).config, model_config):
        raise SettingError(
            f"init_from: {source} has another architecture than the recipe ({'; '.join(differences)}). "
            f"Use the recipe and the overrides that trained it{' (dae_recurrent)' * (source == 'pretrained')}."
        )
    # The classes are those that the recipe itself names, so they need no further trust.
    denoiser.load_state_dict(load_denoiser(source, trust_model_code=True).state_dict())
