"""A recipe with its overrides applied, its references resolved and its values checked."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hyperpyyaml import resolve_references
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import Comment, CommentedBase, TaggedScalar
from ruamel.yaml.scalarbool import ScalarBoolean

from dse_sb.errors import SettingError
from dse_sb.training.keys import EXECUTION_KEYS, PATH_KEYS, RULES, check_value, get_rule
from dse_sb.training.overrides import group_tokens, parse_override
from dse_sb.training.recipe_files import find_recipe, read_recipe_text

HASH_LENGTH = 8


@dataclass(frozen=True)
class Recipe:
    """The resolved settings of a run. No object has been constructed yet.

    Attributes:
        path: The YAML file.
        text: The YAML with the overrides applied and the references resolved.
        settings: The same as JSON values. `!new:` is `{"class", "arguments"}`; other tags are `{"tag", "arguments"}`.
        overridden_keys: The keys given on the command line.
    """

    path: Path
    text: str
    settings: dict[str, Any]
    overridden_keys: frozenset[str]

    def get_identity(self, world_size: int = 1) -> dict[str, Any]:
        """Return the settings that identify a run. `world_size`, the process count, multiplies the batch size."""
        identity = {key: value for key, value in self.settings.items() if key not in EXECUTION_KEYS}
        return identity | {"world_size": world_size}

    def get_output_directory(self, world_size: int = 1) -> Path:
        """Return `output_directory`, by default `results/<recipe>/<hash of the identity>`."""
        digest = hashlib.sha256(json.dumps(self.get_identity(world_size), sort_keys=True).encode()).hexdigest()
        return Path(self.settings["output_directory"] or Path("results", self.path.stem, digest[:HASH_LENGTH]))


def load_recipe(name_or_path: str, override_tokens: Sequence[str] = ()) -> Recipe:
    """Read a recipe and apply `override_tokens`, such as `["--lr", "0.001"]`. Raises `SettingError`."""
    path = find_recipe(name_or_path)
    try:
        tree = YAML().load(read_recipe_text(path))
        if not isinstance(tree, dict):
            raise SettingError(f"{path} is not a recipe: expected a YAML mapping of keys")
        if missing_keys := [key for key in RULES if key not in tree]:
            raise SettingError(f"{path} lacks the keys {', '.join(missing_keys)}; copy them from a shipped recipe")
        overridden_keys = apply_overrides(tree, override_tokens)
        select_fine_tuning_lr(tree, overridden_keys)
        remove_comments(tree)
        stream = io.StringIO()
        YAML().dump(tree, stream)
        stream.seek(0)
        stream.name = str(path)  # `!include:` is relative to this file.
        text = resolve_references(stream).getvalue()
    except SettingError:
        raise
    except (YAMLError, ValueError, ArithmeticError, RecursionError) as error:
        raise SettingError(f"{path} is not a valid recipe: {' '.join(str(error).split())}") from error
    settings = {key: check_value(key, value, RULES.get(key)) for key, value in convert_node(YAML().load(text)).items()}
    if "lr" in settings["opt_class"]["arguments"]:
        raise SettingError("opt_class must not have the argument lr, which the top-level key lr replaces")
    if settings["init_from"] and settings.get("pretraining_steps"):
        raise SettingError("pretraining_steps must be 0 with init_from, whose weights replace pretraining")
    settings["snrs_db"] = [float(snr_db) for snr_db in settings["snrs_db"]]
    for key in PATH_KEYS:
        if settings[key] is not None and (key, settings[key]) != ("init_from", "pretrained"):
            settings[key] = str(Path(settings[key]).expanduser().resolve())
    return Recipe(path, text, settings, overridden_keys)


def apply_overrides(tree: dict[str, Any], tokens: Sequence[str]) -> frozenset[str]:
    """Apply the overrides to `tree` and return their keys. An untagged mapping is merged into the existing one."""
    groups = group_tokens(tokens, [str(key) for key in tree])
    for key, value_tokens in groups.items():
        default = tree[key]
        # A tagged default, such as `!ref`, does not show the type of its value.
        rule = get_rule(key, None if get_tag(default) else convert_node(default))
        node = parse_override(key, value_tokens, rule)
        if isinstance(node, dict) and not get_tag(node) and isinstance(default, dict):
            default.update(node)
        elif isinstance(node, dict) and not get_tag(node) and get_tag(default).startswith(("!new:", "!name:")):
            node.yaml_set_ctag(default.tag)  # type: ignore[attr-defined]
            tree[key] = node
        elif get_tag(node):
            tree[key] = node
        else:
            value = check_value(key, convert_node(node), rule)
            tree[key] = node if isinstance(node, list | dict) else value
    return frozenset(groups)


def select_fine_tuning_lr(tree: dict[str, Any], overridden_keys: frozenset[str]) -> None:
    """Replace `lr` by `fine_tuning_lr` if the run fine-tunes and `--lr` is not given."""
    if tree["init_from"] is not None and "lr" not in overridden_keys:
        tree["lr"] = tree["fine_tuning_lr"]
    elif "fine_tuning_lr" in overridden_keys:
        raise SettingError("--fine_tuning_lr has an effect only with init_from and without --lr")


def remove_comments(node: Any) -> None:
    """Remove the comments under `node`. ruamel.yaml writes invalid YAML for a comment before a tagged list item."""
    if isinstance(node, CommentedBase):
        setattr(node, Comment.attrib, Comment())
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            remove_comments(child)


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


def describe_differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Return one `key: old -> new` string for each value that differs between two JSON mappings."""
    if isinstance(old, dict) and isinstance(new, dict) and old.get("class") == new.get("class"):
        return [
            difference
            for name in old | new
            for difference in describe_differences(
                old.get(name), new.get(name), key if name == "arguments" else f"{key}.{name}".lstrip(".")
            )
        ]
    old_text, new_text = (
        value.get("class", value) if isinstance(value, dict) else json.dumps(value, ensure_ascii=False)
        for value in (old, new)
    )
    return [] if old == new else [f"{key}: {old_text} -> {new_text}"]
