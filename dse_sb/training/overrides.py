"""The YAML tree of a recipe, and command-line overrides of its keys."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, TaggedScalar
from ruamel.yaml.scalarbool import ScalarBoolean

from dse_sb.errors import SettingError
from dse_sb.training.schema import KEYS, RULES_BY_TYPE, Rule, check_value

ALIASES = {"data_folder": "data_directory", "output_folder": "output_directory"}
BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def get_tag(node: Any) -> str:
    """Return the YAML tag of `node`, or an empty string."""
    return (node.tag.value or "") if hasattr(node, "tag") else ""


def convert_node(node: Any) -> Any:
    """Convert a round-trip YAML node to JSON values."""
    value: Any
    if isinstance(node, Mapping):
        value = {str(key): convert_node(child) for key, child in node.items()}
    elif isinstance(node, list):
        value = [convert_node(child) for child in node]
    elif isinstance(node, TaggedScalar):
        value = node.value or {}
    elif isinstance(node, bool | ScalarBoolean):
        value = bool(node)
    elif isinstance(node, int | float):
        value = int(node) if isinstance(node, int) else float(node)
    else:
        value = None if node is None else str(node)
    tag = get_tag(node)
    if tag.startswith("!new:"):
        return {"class": tag.removeprefix("!new:"), "arguments": value}
    return {"tag": tag, "arguments": value} if tag else value


def group_tokens(tokens: Sequence[str], known_keys: Collection[str]) -> dict[str, list[str]]:
    """Group `--key value ...` and `--key=value` by key. An unknown, abbreviated or repeated key is an error."""
    groups: dict[str, list[str]] = {}
    values = None
    for token in tokens:
        if token.startswith("--"):
            name, separator, value = token[2:].partition("=")
            key = ALIASES.get(name, name)
            if (top_key := key.partition(".")[0]) not in known_keys:
                suggestion = find_similar_key(top_key, known_keys)
                advice = f"Did you mean --{suggestion}?" if suggestion else "Add --help after the recipe for its keys."
                raise SettingError(f"--{top_key} is not a key of this recipe. {advice}")
            if key in groups:
                raise SettingError(f"--{key} is given more than once")
            values = groups[key] = [value] if separator else []
        elif values is None:
            raise SettingError(f"unexpected argument {token!r}: an override has the form --key value")
        else:
            values.append(token)
    return groups


def find_similar_key(name: str, known_keys: Collection[str]) -> str | None:
    """Return the known key nearest to `name`, if one is near."""
    matches = difflib.get_close_matches(name, known_keys, 1) or [key for key in known_keys if name and name in key]
    return ALIASES.get(name) or next(iter(matches), None)


def apply_override(tree: dict[str, Any], key: str, tokens: Sequence[str]) -> None:
    """Set `key`, which may be dotted, in `tree`. An untagged mapping is merged into the existing one."""
    parent: Any = tree
    *parent_names, last_name = key.split(".")
    for name in parent_names:
        parent = open_container(parent, convert_index(parent, name, key))
        if not isinstance(parent, dict | list):
            raise SettingError(f"--{key}: {name} is neither an object, a mapping nor a list")
    index = convert_index(parent, last_name, key, may_be_new=True)
    default = parent[index] if isinstance(parent, list) else parent.get(index)
    # A tagged default, such as `!ref`, does not show the type of its value. An argument's default may be any number.
    rule = (
        KEYS[key].rule if key in KEYS else None if get_tag(default) else RULES_BY_TYPE.get(type(convert_node(default)))
    )
    if parent_names and rule and rule.value_type in (int, float):
        rule = None
    node = parse_override(key, tokens, rule)
    is_merged = isinstance(node, dict) and not get_tag(node) and default is not None
    if is_merged and isinstance(container := open_container(parent, index), dict):
        container.update(node)
        return
    value = node if get_tag(node) else check_value(key, convert_node(node), rule)
    parent[index] = node if isinstance(node, list | dict) else value


def convert_index(parent: dict[str, Any] | list[Any], name: str, key: str, may_be_new: bool = False) -> Any:
    """Return `name`, a part of the dotted `key`, as an index of `parent`."""
    if isinstance(parent, list) and name.isdecimal() and int(name) < len(parent):
        return int(name)
    if isinstance(parent, dict) and name and (may_be_new or name in parent):
        return name
    raise SettingError(f"--{key}: there is no entry {name!r}")


def open_container(parent: Any, index: Any) -> Any:
    """Return `parent[index]`, after giving an object without arguments a mapping for them."""
    node = parent[index]
    if isinstance(node, TaggedScalar) and get_tag(node).startswith(("!new:", "!name:")):
        parent[index] = CommentedMap()
        parent[index].yaml_set_ctag(node.tag)
    return parent[index]


def parse_override(key: str, tokens: Sequence[str], rule: Rule | None) -> Any:
    """Convert the tokens after `--key` to a YAML node. The value of a string key is never interpreted as YAML."""
    value_type = rule.value_type if rule else None
    if not tokens:
        if value_type is bool:
            return True
        raise SettingError(f"--{key} needs a value")
    if value_type is list or (value_type is None and len(tokens) > 1 and "." in key):
        is_one_value = tokens[0].lstrip().startswith(("[", "- ")) or list(tokens) == ["null"]
        return parse_yaml(key, " ".join(tokens)) if is_one_value else [parse_yaml(key, token) for token in tokens]
    if len(tokens) > 1:
        raise SettingError(f"--{key} takes one value, got {list(tokens)}; quote a value that contains spaces")
    if value_type is str:
        return None if tokens[0] == "null" else tokens[0]
    if value_type is bool and tokens[0] != "null":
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
