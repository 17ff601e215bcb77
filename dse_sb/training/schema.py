"""Every key of a recipe, with its default, its type and range, and its help text. Imports nothing heavy."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from dse_sb.errors import SettingError

PACKAGE_DIRECTORY = Path(__file__).parents[1]


class Rule(NamedTuple):
    """The type of a key's value, a description of its range, and a predicate that tests the range."""

    value_type: type
    description: str
    is_in_range: Callable[[Any], bool] = lambda _: True


class Key(NamedTuple):
    """A key whose `default` is None also accepts null. `REQUIRED` stands for no default."""

    default: Any
    rule: Rule
    description: str


class YamlText(str):
    """A default that constructs an object."""


def is_finite_number(value: Any) -> bool:
    """Return whether `value` is an integer or a finite float, and not a boolean."""
    return type(value) is int or (type(value) is float and math.isfinite(value))


def create_integer_rule(minimum: int, maximum: int = 10**9) -> Rule:
    """Return the rule for an integer in a closed interval."""
    return Rule(int, f"an integer from {minimum} to {maximum}", lambda value: minimum <= value <= maximum)


def create_choice_rule(*choices: str) -> Rule:
    """Return the rule for one of several strings."""
    return Rule(str, f"one of {', '.join(choices)}", lambda value: value in choices)


def create_mapping_rule(description: str, is_in_range: Callable[[float], bool]) -> Rule:
    """Return the rule for a mapping to numbers."""
    return Rule(dict, description, lambda value: all(is_finite_number(x) and is_in_range(x) for x in value.values()))


REQUIRED = YamlText("(required)")
BOOLEAN, LIST, MAPPING = Rule(bool, "true or false"), Rule(list, "a list"), Rule(dict, "a mapping")
PATH = Rule(str, "a path", lambda value: bool(value.strip()))
POSITIVE_NUMBER = Rule(float, "a number above 0", lambda value: value > 0)
NONNEGATIVE_NUMBER = Rule(float, "a number of at least 0", lambda value: value >= 0)
FRACTION = Rule(float, "a number from 0 to 1", lambda value: 0 <= value <= 1)
OBJECT = Rule(dict, "a `!new:` or `!name:` node", lambda value: "arguments" in value)
METRIC = Rule(object, "a metric's name or a `!name:` node", lambda value: isinstance(value, str | dict))
CORPORA = create_mapping_rule("a mapping from directories to weights above 0", lambda weight: weight > 0)
LR_FACTORS = create_mapping_rule("a mapping from names to factors of at least 0", lambda factor: factor >= 0)
SNRS = Rule(
    list,
    "a list of numbers from -60 to 120, such as [0, 5, 10]",
    lambda values: bool(values) and all(is_finite_number(value) and -60 <= value <= 120 for value in values),
)
SEGMENT_SECONDS = Rule(float, "a number above 0 and at most 600", lambda value: 0 < value <= 600)
DECAY = Rule(float, "a number above 0 and below 1", lambda value: 0 < value < 1)
DEVICE = Rule(str, "auto, cpu, cuda or cuda:N", lambda value: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", value)))
ROOM_TARGETS = create_choice_rule("reverberant", "dry", "shortened", "conditioned")
PRECISIONS = create_choice_rule("fp32", "tf32", "bf16", "fp16")

SECTIONS = {
    "Method": {
        "extractor": Key(REQUIRED, OBJECT, "maps waveforms to features and back"),
        "model": Key(REQUIRED, OBJECT, "maps noisy features to enhanced ones"),
        "loss": Key(REQUIRED, OBJECT, "takes enhanced and clean features, and further keys of the batch by name"),
        "pretraining": Key(None, OBJECT, "called with the denoiser and training batches before a new run"),
        "brain_class": Key(None, OBJECT, "`!name:` of a subclass of dse_sb.training.brain.DenoisingBrain"),
        "modules": Key({}, MAPPING, "further modules of a brain_class, by name"),
    },
    "Corpus": {
        "data_directory": Key(None, PATH, "LibriSpeech or any directory of speech; null selects the demo corpus"),
        "noise_directory": Key(None, PATH, "DEMAND or any directory of noise"),
        "speech_corpora": Key({}, CORPORA, "further speech, as {DIRECTORY: weight}; data_directory has the weight 1"),
        "noise_corpora": Key({}, CORPORA, "further noise, in the same form"),
        "manifest_directory": Key(None, PATH, "output of `dse-sb prepare`; null prepares manifests for the run"),
        "download": Key(False, BOOLEAN, "download Mini LibriSpeech and DEMAND where no directory is given"),
        "sample_rate": Key(16000, create_integer_rule(4000, 192_000), "Hz; files at other rates are resampled"),
    },
    "Training pairs": {
        "snrs_db": Key([0, 5, 10], SNRS, "each mixture has one of these signal-to-noise ratios"),
        "segment_seconds": Key(2.0, SEGMENT_SECONDS, "duration of a training example, rounded to whole blocks"),
        "augmentations": Key([], LIST, "transforms of single segments, each with a stage and a probability"),
        "remixer": Key(None, OBJECT, "a dse_sb.data.remixing.Remixer, which varies each batch on the device"),
        "dynamic_items": Key([], LIST, "your own items, which add or replace keys of each batch"),
        "rir_directory": Key(None, PATH, "measured room impulse responses, which are split by room"),
        "room_probability": Key(None, FRACTION, "null is 0.5 with another room key, else the remixer's or 0"),
        "room_target": Key(None, ROOM_TARGETS, "reverberant, dry, shortened, conditioned; null suits the model"),
        "measured_room_fraction": Key(0.5, FRACTION, "fraction of the rooms that come from rir_directory"),
        "room_options": Key({}, MAPPING, "further arguments of dse_sb.data.rooms.Room"),
    },
    "Optimization": {
        "seed": Key(1234, create_integer_rule(0, 2**32 - 1), "determines the initial weights and all draws"),
        "batch_size": Key(16, create_integer_rule(1, 65_536), "segments per step and process"),
        "grad_accumulation_factor": Key(1, create_integer_rule(1), "steps per update of the weights"),
        "opt_class": Key(YamlText("!name:torch.optim.AdamW {fused: true}"), OBJECT, "called with parameters and lr"),
        "lr": Key(0.005, POSITIVE_NUMBER, "peak learning rate"),
        "lr_factors": Key({}, LR_FACTORS, "{TEXT: factor} multiplies lr for the parameters whose name contains TEXT"),
        "lr_annealing": Key(None, OBJECT, "a scheduler of SpeechBrain or torch; null decays linearly to 0"),
        "lr_annealing_interval": Key(None, create_choice_rule("step", "epoch"), "when a scheduler of torch advances"),
        "warmup_steps": Key(50, create_integer_rule(0), "updates of linear warm-up, without lr_annealing"),
        "max_grad_norm": Key(5.0, POSITIVE_NUMBER, "the gradient is clipped to this norm"),
        "ema_decay": Key(None, DECAY, "validate and save a moving average of the weights, such as 0.999"),
        "state_carry_probability": Key(0.0, FRACTION, "a batch starts from the state in which the last one ended"),
        "precision": Key("fp32", PRECISIONS, "of the model alone: fp32, bf16, or on a GPU also tf32 or fp16"),
    },
    "Fine-tuning": {
        "init_from": Key(None, PATH, "a model directory, `live` (also `pretrained`) or `studio`"),
        "fine_tuning_lr": Key(0.0005, POSITIVE_NUMBER, "replaces lr unless --lr is given"),
        "generated_noise_probability": Key(
            None, FRACTION, "generated noise replaces a row's; null is 0.5 here, else 0"
        ),
        "source_weight_decay": Key(30.0, NONNEGATIVE_NUMBER, "each update moves lr times this toward the source"),
    },
    "Validation": {
        "valid_metric": Key("pesq", METRIC, "selects the best checkpoint: loss, or any metric of `dse-sb evaluate`"),
        "valid_utterance_limit": Key(24, create_integer_rule(1, 10_000), "validate on at most this many utterances"),
        "valid_interval_steps": Key(4000, create_integer_rule(0), "minimum steps between scores of a slow metric"),
        "evaluate_degradations": Key(
            None, BOOLEAN, "also in rooms and the stage `mixture`; null: if a room key is set"
        ),
    },
    "Execution: these keys may change when a run continues": {
        "output_directory": Key(None, PATH, "null selects results/<recipe>/<hash of the other sections>"),
        "number_of_epochs": Key(100, create_integer_rule(1), "training ends after this many epochs"),
        "time_limit_minutes": Key(None, POSITIVE_NUMBER, "or after this time"),
        "early_stopping_epochs": Key(None, create_integer_rule(1), "or after this many epochs without a new best"),
        "device": Key("auto", DEVICE, "auto, cpu, cuda or cuda:N"),
        "worker_count": Key(None, create_integer_rule(0, 256), "loader processes; null selects a count"),
        "cuda_graph": Key(False, BOOLEAN, "on a GPU, replay the training step as CUDA graphs"),
        "torch_compile": Key(False, BOOLEAN, "compile the model and the loss, which needs a C++ compiler"),
        "ckpt_interval_minutes": Key(10.0, POSITIVE_NUMBER, "time between checkpoints within an epoch"),
        "tensorboard": Key(False, BOOLEAN, "also write the learning curves to <output_directory>/tensorboard"),
        "noprogressbar": Key(False, BOOLEAN, "show no progress bar"),
        "debug": Key(False, BOOLEAN, "run a few batches of each stage, in a temporary directory"),
        "test_only": Key(False, BOOLEAN, "run only the test stage of the run that the same command trained"),
        "test_metrics": Key(None, LIST, "metrics of the test stage; null selects the quick ones"),
        "other_noise_directory": Key(None, PATH, "noise of a fine-tuned model's second test; null is the demo noise"),
        "write_test_audio": Key(False, BOOLEAN, "write the test mixtures to test/audio/{noisy,clean,enhanced}"),
    },
}
KEYS = {name: key for section in SECTIONS.values() for name, key in section.items()}
PATH_KEYS = frozenset(name for name, key in KEYS.items() if key.rule is PATH)
EXECUTION_KEYS = frozenset([*SECTIONS.values()][-1])
ROOM_KEYS = ("rir_directory", "room_target", "room_options")
# The hash of a run covers these always, and any other key only if it is not at its default. So a new key changes the
# directory of no existing run. Never extend this list.
ALWAYS_HASHED_KEYS = frozenset(
    {
        *("data_directory", "noise_directory", "manifest_directory", "download", "sample_rate", "snrs_db"),
        *("segment_seconds", "augmentations", "remixer", "seed", "batch_size", "lr", "warmup_steps", "max_grad_norm"),
        *("state_carry_probability", "precision", "init_from", "fine_tuning_lr", "opt_class", "valid_metric"),
        *("valid_utterance_limit", "valid_interval_steps", "extractor", "model", "loss"),
    }
)
RULES_BY_TYPE = {
    bool: BOOLEAN,
    int: Rule(int, "an integer"),
    float: Rule(float, "a number"),
    str: Rule(str, "a string"),
    list: LIST,
    dict: MAPPING,
}


def get_defaults() -> dict[str, Any]:
    """Return the defaults that are plain values."""
    return {name: key.default for name, key in KEYS.items() if not isinstance(key.default, YamlText)}


def check_value(name: str, value: Any, rule: Rule | None) -> Any:
    """Return `value` as the type of `rule`, or raise `SettingError` if it has another type or is out of range."""
    is_optional = name in KEYS and KEYS[name].default is None
    if rule is None or (value is None and is_optional):
        return value
    has_type = is_finite_number(value) if rule.value_type is float else rule.value_type in (type(value), object)
    if not has_type or not rule.is_in_range(value):
        raise SettingError(f"{name} must be {rule.description}{', or null' * is_optional}; got {value!r}")
    return float(value) if rule.value_type is float else value


def list_shipped_recipes() -> dict[str, Path]:
    """Return the shipped recipes by name. They are inside the package in a wheel, and beside it in a checkout."""
    directory = PACKAGE_DIRECTORY / "hparams"
    if not directory.is_dir():
        directory = PACKAGE_DIRECTORY.parent / "hparams"
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def read_recipe(name_or_path: str) -> tuple[Path, str]:
    """Return the path and the text of a YAML file, or of the shipped recipe with that name."""
    recipes = list_shipped_recipes()
    path = Path(name_or_path) if Path(name_or_path).is_file() else recipes.get(name_or_path)
    if path is None:
        raise SettingError(f"{name_or_path} is neither a YAML file nor a shipped recipe ({', '.join(recipes)})")
    try:
        return path, path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SettingError(f"{path} is not a UTF-8 YAML file") from error


def format_recipe_help(text: str) -> str:
    """Return a recipe's `text` and then the keys that it leaves at their defaults, each as `--key value`."""
    present_names = set(re.findall(r"^(\w+):", text, re.MULTILINE))
    lines = [re.sub(r"^(\w+):", r"--\1", text, flags=re.MULTILINE), "# Further keys, with their defaults"]
    for title, keys in SECTIONS.items():
        lines.append(f"\n# {title}")
        for name, (default, _, description) in keys.items():
            if name not in present_names:
                lines.append(
                    f"--{name} {default if isinstance(default, str) else json.dumps(default)}  # {description}"
                )
    return "\n".join(lines) + "\n"
