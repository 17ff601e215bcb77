"""The keys that every recipe has, with the type and range of each."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from dse_sb.errors import SettingError


class Rule(NamedTuple):
    """The type of a key's value, a description of its range, and a predicate that tests the range."""

    value_type: type
    description: str
    is_in_range: Callable[[Any], bool] = lambda _: True
    is_optional: bool = False


def is_finite_number(value: Any) -> bool:
    """Return whether `value` is an integer or a finite float, and not a boolean."""
    return type(value) is int or (type(value) is float and math.isfinite(value))


def create_integer_rule(minimum: int, maximum: int, is_optional: bool = False) -> Rule:
    """Return the rule for an integer in a closed interval."""
    return Rule(int, f"an integer from {minimum} to {maximum}", lambda value: minimum <= value <= maximum, is_optional)


def create_choice_rule(*choices: str) -> Rule:
    """Return the rule for one of several strings."""
    return Rule(str, f"one of {', '.join(choices)}", lambda value: value in choices)


BOOLEAN = Rule(bool, "true or false")
PATH = Rule(str, "a path", lambda value: bool(value.strip()), is_optional=True)
POSITIVE_NUMBER = Rule(float, "a number above 0", lambda value: value > 0)
OBJECT = Rule(dict, "a `!new:` or `!name:` node", lambda value: "arguments" in value)
RULES = {
    "data_directory": PATH,
    "noise_directory": PATH,
    "manifest_directory": PATH,
    "output_directory": PATH,
    "download": BOOLEAN,
    "sample_rate": create_integer_rule(4000, 192_000),
    "snrs_db": Rule(
        list,
        "a list of numbers from -60 to 120, such as [0, 5, 10]",
        lambda values: bool(values) and all(is_finite_number(value) and -60 <= value <= 120 for value in values),
    ),
    "segment_seconds": Rule(float, "a number above 0 and at most 600", lambda value: 0 < value <= 600),
    "augmentations": Rule(list, "a list"),
    "remixer": OBJECT._replace(is_optional=True),
    "seed": create_integer_rule(0, 2**32 - 1),
    "number_of_epochs": create_integer_rule(1, 10**9),
    "time_limit_minutes": POSITIVE_NUMBER._replace(is_optional=True),
    "batch_size": create_integer_rule(1, 65_536),
    "lr": POSITIVE_NUMBER,
    "warmup_steps": create_integer_rule(0, 10**9),
    "max_grad_norm": POSITIVE_NUMBER,
    "state_carry_probability": Rule(float, "a number from 0 to 1", lambda value: 0 <= value <= 1),
    "precision": create_choice_rule("fp32", "bf16"),
    "init_from": PATH,
    "fine_tuning_lr": POSITIVE_NUMBER,
    "opt_class": OBJECT,
    "valid_metric": create_choice_rule("pesq", "stoi", "si_sdr"),
    "valid_utterance_limit": create_integer_rule(1, 10_000),
    "valid_interval_steps": create_integer_rule(0, 10**9),
    "device": Rule(str, "auto, cpu, cuda or cuda:N", lambda value: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", value))),
    "worker_count": create_integer_rule(0, 256, is_optional=True),
    "cuda_graph": BOOLEAN,
    "torch_compile": BOOLEAN,
    "ckpt_interval_minutes": POSITIVE_NUMBER,
    "tensorboard": BOOLEAN,
    "extractor": OBJECT,
    "model": OBJECT,
    "loss": OBJECT,
}
PATH_KEYS = frozenset(key for key, rule in RULES.items() if rule is PATH)
RULES_BY_DEFAULT_TYPE = {
    bool: BOOLEAN,
    int: Rule(int, "an integer"),
    float: Rule(float, "a number"),
    str: Rule(str, "a string"),
    list: Rule(list, "a list"),
    dict: Rule(dict, "a mapping"),
}
# These keys do not identify a run: they are not hashed, and may change when it continues.
EXECUTION_KEYS = frozenset(
    {
        "output_directory",
        "number_of_epochs",
        "time_limit_minutes",
        "device",
        "worker_count",
        "cuda_graph",
        "torch_compile",
        "ckpt_interval_minutes",
        "tensorboard",
    }
)


def get_rule(key: str, default: Any) -> Rule | None:
    """Return the rule of `key`. A recipe's own key has the type of its `default`, or any type if that is null."""
    return RULES.get(key) or RULES_BY_DEFAULT_TYPE.get(type(default))


def check_value(key: str, value: Any, rule: Rule | None) -> Any:
    """Return `value` as the type of `rule`, or raise `SettingError` if it has another type or is out of range."""
    if rule is None or (value is None and rule.is_optional):
        return value
    has_type = is_finite_number(value) if rule.value_type is float else type(value) is rule.value_type
    if not has_type or not rule.is_in_range(value):
        raise SettingError(f"{key} must be {rule.description}{', or null' * rule.is_optional}; got {value!r}")
    return rule.value_type(value)
