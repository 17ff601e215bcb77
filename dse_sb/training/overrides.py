"""Command-line overrides of a recipe's keys."""

import difflib
from collections.abc import Collection, Sequence
from typing import Any

from ruamel.yaml import YAML, YAMLError

from dse_sb.errors import SettingError
from dse_sb.training.keys import Rule

ALIASES = {"data_folder": "data_directory", "output_folder": "output_directory"}
BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def group_tokens(tokens: Sequence[str], known_keys: Collection[str]) -> dict[str, list[str]]:
    """Group `--key value ...` and `--key=value` by key. An unknown, abbreviated or repeated key is an error."""
    groups: dict[str, list[str]] = {}
    values = None
    for token in tokens:
        if token.startswith("--"):
            name, separator, value = token[2:].partition("=")
            key = ALIASES.get(name, name)
            if key not in known_keys:
                raise SettingError(f"--{name} is not a key of this recipe. {suggest_key(name, known_keys)}")
            if key in groups:
                raise SettingError(f"--{key} is given more than once")
            values = groups[key] = [value] if separator else []
        elif values is None:
            raise SettingError(f"unexpected argument {token!r}: an override has the form --key value")
        else:
            values.append(token)
    return groups


def suggest_key(name: str, known_keys: Collection[str]) -> str:
    """Return a sentence that names the known key nearest to `name`."""
    matches = difflib.get_close_matches(name, known_keys, 1) or [key for key in known_keys if name and name in key]
    return f"Did you mean --{matches[0]}?" if matches else "Add --help after the recipe to list its keys."


def parse_override(key: str, tokens: Sequence[str], rule: Rule | None) -> Any:
    """Convert the tokens after `--key` to a YAML node. The value of a string key is never interpreted as YAML."""
    value_type = rule.value_type if rule else None
    if not tokens:
        if value_type is bool:
            return True
        raise SettingError(f"--{key} needs a value")
    if value_type is list:
        is_sequence = tokens[0].lstrip().startswith(("[", "- "))
        return parse_yaml(key, " ".join(tokens)) if is_sequence else [parse_yaml(key, token) for token in tokens]
    if len(tokens) > 1:
        raise SettingError(f"--{key} takes one value, got {list(tokens)}; quote a value that contains spaces")
    if value_type is str:
        return None if tokens[0] == "null" else tokens[0]
    if value_type is bool:
        return BOOLEAN_WORDS.get(tokens[0].lower(), tokens[0])
    return parse_yaml(key, tokens[0])


def parse_yaml(key: str, text: str) -> Any:
    """Parse `text`, the value of `--key`, and keep its tags."""
    if not text.strip():
        raise SettingError(f"--{key} needs a value")
    try:
        return YAML().load(text)
    except (YAMLError, ValueError) as error:
        raise SettingError(f"--{key}: {text!r} is not a valid YAML value") from error
