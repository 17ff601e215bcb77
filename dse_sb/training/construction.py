"""From a recipe to its objects and its Brain. Whatever is wrong with a recipe is refused here, before any output."""

import inspect
import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from hyperpyyaml import load_hyperpyyaml

from dse_sb.errors import DseError, SettingError
from dse_sb.evaluation.metrics import resolve_metric, select_metrics
from dse_sb.inference.model_directory import load_denoiser
from dse_sb.inference.model_settings import read_model_settings
from dse_sb.training.brain import DenoisingBrain
from dse_sb.training.checkpoints import AtomicCheckpointer
from dse_sb.training.optimizer import create_optimizer
from dse_sb.training.overrides import find_similar_key
from dse_sb.training.recipe import Recipe, describe_differences, load_recipe
from dse_sb.training.schedules import create_schedule
from dse_sb.training.schema import KEYS, PATH_KEYS
from dse_sb.training.validation import LOSS, SI_SDR

logger = logging.getLogger(__name__)


def create_brain(
    recipe: Recipe, checkpointer: AtomicCheckpointer | None = None, trained_config: dict[str, Any] | None = None
) -> DenoisingBrain:
    """Construct the recipe's objects from its seed, load `init_from`, and run one batch through them.

    A module beside the recipe or in the working directory is importable by `!new:`. Raises `SettingError`.

    Args:
        recipe: With `init_from`, the extractor and the model are the source's, apart from overrides.
        checkpointer: By default, one that stores nothing.
        trained_config: The extractor and the model of the checkpoint that will be recovered, in place of the source's.
    """
    source = recipe.settings["init_from"]
    if source:
        source_config = trained_config or read_model_settings(source).config
        if source_config["extractor"]["class"] != recipe.settings["extractor"].get("class"):
            raise create_architecture_error(source, source_config, create_model_config(recipe))
        own_config = create_model_config(recipe)
        recipe = load_recipe(str(recipe.path), recipe.override_tokens, source_config)
        if differences := describe_differences(own_config, create_model_config(recipe)):
            logger.info("The architecture is that of %s (%s).", source, "; ".join(differences))
    hparams = build_hparams(recipe)
    with name_errors(recipe):
        brain = hparams["brain_class"](hparams=hparams, checkpointer=checkpointer)
        check_brain(brain)
    if source and not trained_config:
        try:
            # The recipe now names the source's classes, and a recipe is trusted.
            brain.denoiser.load_state_dict(load_denoiser(source, trust_model_code=True).state_dict())
        except RuntimeError as error:
            raise create_architecture_error(source, source_config, hparams["model_config"]) from error
    return brain


def create_architecture_error(source: str, source_config: dict[str, Any], config: dict[str, Any]) -> SettingError:
    """Return the error for weights that do not fit."""
    differences = "; ".join(describe_differences(source_config, config))
    return SettingError(
        f"init_from: {source} has another architecture than the recipe ({differences}). "
        "Use the recipe that trained it, such as dae_recurrent for a shipped model, without overriding its sizes."
    )


@contextmanager
def name_errors(recipe: Recipe) -> Iterator[None]:
    """Convert any exception to `SettingError`: a recipe names arbitrary classes, which raise what they like."""
    try:
        yield
    except Exception as error:
        keys = sorted(recipe.overridden_keys - PATH_KEYS)
        overrides = "".join(f" --{key} {recipe.settings[key]}" for key in keys)
        cause = str(error) if isinstance(error, DseError) else f"{type(error).__name__}: {error}"
        raise SettingError(f"cannot construct the objects of {recipe.path}{overrides}: {cause}") from error


def build_hparams(recipe: Recipe) -> dict[str, Any]:
    """Return every key of `recipe` with its objects constructed, and `model_config`, which a model directory stores."""
    settings = recipe.settings
    sys.path.extend(path for path in map(str, (recipe.path.resolve().parent, Path.cwd())) if path not in sys.path)
    sb.utils.seed_everything(settings["seed"], verbose=False)
    with name_errors(recipe):
        hparams = load_hyperpyyaml(recipe.text)
    # Plain values come from the checked settings, in which paths are absolute.
    hparams |= {key: value for key, value in settings.items() if not isinstance(value, dict | list)}
    hparams |= {key: settings[key] for key in ("speech_corpora", "noise_corpora")}
    brain_class = hparams["brain_class"] = hparams["brain_class"] or DenoisingBrain
    if not (isinstance(brain_class, type) and issubclass(brain_class, DenoisingBrain)):
        raise SettingError("brain_class must be `!name:`, without arguments, of a subclass of DenoisingBrain")
    check_unreferenced_keys(recipe, brain_class)
    if (extractor_rate := getattr(hparams["extractor"], "sampling_rate", None)) != settings["sample_rate"]:
        raise SettingError(
            f"sample_rate is {settings['sample_rate']}, but the extractor's sampling_rate is {extractor_rate}"
        )
    hparams["valid_metric"] = select_valid_metric(hparams["valid_metric"])
    select_metrics(hparams["test_metrics"])
    return hparams | {"model_config": create_model_config(recipe)}


def check_unreferenced_keys(recipe: Recipe, brain_class: type) -> None:
    """Refuse a key that is not in the schema, has no `!ref` to it, and is not named in a module of `brain_class`."""
    source = ""
    for subclass in brain_class.__mro__[: brain_class.__mro__.index(DenoisingBrain)]:
        with suppress(OSError, TypeError):
            source += inspect.getsource(sys.modules[subclass.__module__])
    for key in recipe.unreferenced_keys:
        if not re.search(rf"[.'\"]{re.escape(key)}\b", source):
            advice = f"Did you mean {match}?" if (match := find_similar_key(key, KEYS)) else "Remove it."
            raise SettingError(
                f"{recipe.path}: nothing uses the key {key}: it is not a setting, no `!ref` names it, "
                f"and no brain_class reads it. {advice}"
            )


def select_valid_metric(valid_metric: Any) -> Any:
    """Return `valid_metric` if it can be computed. For the default, pesq, SI-SDR stands in."""
    if valid_metric == LOSS or not (reason := resolve_metric(valid_metric).get_unavailable_reason()):
        return valid_metric
    if valid_metric != KEYS["valid_metric"].default:
        raise SettingError(f"valid_metric {valid_metric} cannot be computed: {reason}")
    logger.warning("pesq is not installed, so SI-SDR selects the best checkpoint.")
    return SI_SDR


def check_brain(brain: DenoisingBrain) -> None:
    """Run one batch through the pipeline, the model and the loss, and create a trial optimizer and schedule."""
    hparams, denoiser = brain.hparams, brain.denoiser
    if hparams.state_carry_probability and not denoiser.create_model_state(1):
        raise SettingError("state_carry_probability must be 0 for a model that has no state")
    speech, noise = 0.01 * torch.randn(2, 2, brain.segment_samples, generator=torch.Generator().manual_seed(0))
    sources = {"speech": speech, "noise": noise, "lengths": torch.full((2,), brain.segment_samples)}
    brain.set_training_mode(False)
    with torch.no_grad():
        batch = brain.prepare_batch(sources)
        features = batch.noisy_features
        enhanced, *_ = denoiser.enhance_features(features, *denoiser.create_model_state(len(features)))
        if enhanced.shape != features.shape:
            raise SettingError(f"model maps features of shape {list(features.shape)} to {list(enhanced.shape)}")
        denoiser(batch.noisy[:, : denoiser.block_samples])
        # The hooks of a subclass may need what its `on_fit_start` creates.
        if type(brain) is DenoisingBrain:
            check_item_usage(brain)
            brain.evaluate_batch(batch, sb.Stage.VALID)
    brain.set_training_mode(True)
    if type(brain).init_optimizers is DenoisingBrain.init_optimizers:
        optimizer = create_optimizer(brain.opt_class, brain.get_trained_modules(), hparams.lr, hparams.lr_factors)
        create_schedule([optimizer], hparams, total_steps=100, uses_cuda_graph=False)


def check_item_usage(brain: DenoisingBrain) -> None:
    """Refuse an entry of `dynamic_items` none of whose keys reaches another item, the model or the loss."""
    if keys := brain.pipeline.list_unused_keys({"noisy_features", "clean_features", "dereverb", *brain.loss_keys}):
        raise SettingError(f"dynamic_items: nothing takes {', '.join(keys)}; name it as a parameter of the loss")


def create_model_config(recipe: Recipe) -> dict[str, Any]:
    """Return the recipe's extractor and model as a model directory stores them."""
    return {key: convert_to_spec(recipe.settings[key], key) for key in ("extractor", "model")}


def convert_to_spec(value: Any, key: str) -> Any:
    """Convert a setting to what a model directory can store: JSON values, `!new:` and `!name:`."""
    if isinstance(value, list):
        return [convert_to_spec(child, key) for child in value]
    if isinstance(value, str) and value.startswith("(") and value.endswith(")"):
        return json.loads(json.dumps(load_hyperpyyaml(f"value: {value}")["value"]))  # HyperPyYAML's tuple syntax
    if not isinstance(value, dict):
        return value
    if value.keys() == {"tag", "arguments"}:
        if not value["tag"].startswith("!name:"):
            raise SettingError(
                f"{key}: a model directory cannot store {value['tag']}; use a value, `!new:` or `!name:`"
            )
        value = {"name": value["tag"].removeprefix("!name:"), "arguments": value["arguments"]}
    return {name: convert_to_spec(child, key) for name, child in value.items()}
