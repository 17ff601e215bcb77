"""A recipe with its defaults and overrides applied, its references resolved and its values checked."""

import copy
import hashlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hyperpyyaml import resolve_references
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import Comment, CommentedBase, CommentedMap, CommentedSeq
from ruamel.yaml.tag import Tag

from dse_sb.errors import SettingError
from dse_sb.inference.model_settings import SHIPPED_MODELS
from dse_sb.training.overrides import apply_override, convert_node, get_tag, group_tokens
from dse_sb.training.schema import (
    ALWAYS_HASHED_KEYS,
    EXECUTION_KEYS,
    KEYS,
    PATH_KEYS,
    REQUIRED,
    ROOM_KEYS,
    YamlText,
    check_value,
    get_defaults,
    read_recipe,
)

HASH_LENGTH = 8
RECORD_NAME = "run.json"
REFERENCE_PATTERN = re.compile(r"<(\w+)[^<>\n]*>")


@dataclass(frozen=True)
class Recipe:
    """The resolved settings of a run. No object has been constructed yet.

    Attributes:
        path: The YAML file.
        override_tokens: The command line after it.
        text: The YAML with the defaults and the overrides applied and the references resolved.
        settings: The same as JSON values. `!new:` is `{"class", "arguments"}`; other tags are `{"tag", "arguments"}`.
        overridden_keys: The top-level keys given on the command line.
        unreferenced_keys: Keys outside the schema to which nothing in the file refers. Only a Brain can use them.
    """

    path: Path
    override_tokens: tuple[str, ...]
    text: str
    settings: dict[str, Any]
    overridden_keys: frozenset[str]
    unreferenced_keys: tuple[str, ...]

    def get_output_directory(self, world_size: int = 1) -> Path:
        """Return `output_directory`, by default `results/<recipe>/<hash of the identity>`."""
        identity = select_identity(self.settings, world_size)
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return Path(self.settings["output_directory"] or Path("results", self.path.stem, digest[:HASH_LENGTH]))


def select_identity(settings: dict[str, Any], world_size: int) -> dict[str, Any]:
    """Return the settings that identify a run. `world_size`, the process count, multiplies the batch size."""
    return {
        name: value
        for name, value in settings.items()
        if name not in EXECUTION_KEYS
        and (name in ALWAYS_HASHED_KEYS or name not in KEYS or value != KEYS[name].default)
    } | {"world_size": world_size}


def load_recipe(
    name_or_path: str, override_tokens: Sequence[str] = (), model_config: dict[str, Any] | None = None
) -> Recipe:
    """Read a recipe and apply `override_tokens`, such as `["--lr", "0.001"]`. Raises `SettingError`.

    `model_config`, that of a model directory, replaces the recipe's extractor and model before the overrides apply.
    """
    path, source_text = read_recipe(name_or_path)
    try:
        tree = YAML().load(source_text)
        if not isinstance(tree, dict):
            raise SettingError(f"{path} is not a recipe: expected a YAML mapping of keys")
        remove_comments(tree)
        unreferenced_keys = list_unreferenced_keys(tree, path)
        add_defaults(tree)
        groups = group_tokens(override_tokens, [str(key) for key in tree])
        overridden_keys = frozenset(key.partition(".")[0] for key in groups)
        if model_config:
            adopt_model_config(tree, model_config, overridden_keys)
        for key, tokens in groups.items():
            apply_override(tree, key, tokens)
        if missing_keys := [name for name, key in KEYS.items() if key.default is REQUIRED and tree[name] is None]:
            raise SettingError(f"{path} lacks the keys {', '.join(missing_keys)}")
        select_fine_tuning_lr(tree, overridden_keys)
        remove_comments(tree)
        stream = io.StringIO(dump_tree(tree))
        stream.name = str(path)  # `!include:` is relative to this file.
        text = resolve_references(stream).getvalue()
    except SettingError:
        raise
    except (YAMLError, ValueError, ArithmeticError, RecursionError) as error:
        raise SettingError(f"{path} is not a valid recipe: {' '.join(str(error).split())}") from error
    if not REFERENCE_PATTERN.search(source_text):
        unreferenced_keys += [key for key in overridden_keys if key not in KEYS and key not in unreferenced_keys]
    settings = normalize_settings(convert_node(YAML().load(text)))
    return Recipe(path, tuple(override_tokens), text, settings, overridden_keys, tuple(unreferenced_keys))


def dump_tree(tree: dict[str, Any]) -> str:
    """Return `tree` as YAML text."""
    stream = io.StringIO()
    YAML().dump(tree, stream)
    return stream.getvalue()


def add_defaults(tree: dict[str, Any]) -> None:
    """Add the keys of the schema that `tree` lacks, at its start, because a reference cannot point forward."""
    for name, (default, *_) in reversed(KEYS.items()):
        if name not in tree:
            value = None if default is REQUIRED else YAML().load(default) if isinstance(default, YamlText) else default
            tree.insert(0, name, copy.deepcopy(value))  # type: ignore[attr-defined]


def list_unreferenced_keys(tree: dict[str, Any], path: Path) -> list[str]:
    """Return the keys outside the schema that no reference or alias uses. HyperPyYAML discards `__` keys."""
    text = dump_tree(tree)
    references = set(REFERENCE_PATTERN.findall(text))
    keys = [
        str(key)
        for key, node in tree.items()
        if key not in KEYS and key not in references and not str(key).startswith("__")
        if not (getattr(node, "anchor", None) and f"*{node.anchor.value}" in text)
    ]
    if references or not ALWAYS_HASHED_KEYS.issubset(tree):
        return keys
    # A run's `hyperparams.yaml` has values in place of its references.
    record_path = path.with_name(RECORD_NAME)
    record_text = record_path.read_text(encoding="utf-8") if record_path.is_file() else ""
    values = list(iterate_arguments(convert_node({key: node for key, node in tree.items() if key in KEYS})))
    return [key for key in keys if f'"{key}":' not in record_text and convert_node(tree[key]) not in values]


def iterate_arguments(value: Any) -> Iterator[Any]:
    """Yield each keyword argument of the objects in the JSON `value`."""
    if isinstance(value, dict) and isinstance(value.get("arguments"), dict):
        yield from value["arguments"].values()
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iterate_arguments(child)


def adopt_model_config(tree: dict[str, Any], model_config: dict[str, Any], overridden_keys: frozenset[str]) -> None:
    """Replace the extractor and the model of `tree`, except for arguments that refer to `overridden_keys`."""
    for part in ("extractor", "model"):
        old, new = tree[part], create_node(model_config[part])
        if isinstance(old, dict) and get_tag(old) == get_tag(new):
            for name, argument in old.items():
                expression = argument.value if get_tag(argument) == "!ref" else ""
                if overridden_keys.intersection(REFERENCE_PATTERN.findall(expression)):
                    new[name] = argument
                elif name in new and expression[1:-1] in tree:
                    # The loss may refer to the same key.
                    tree[expression[1:-1]] = copy.deepcopy(new[name])
        tree[part] = new


def create_node(value: Any) -> Any:
    """Convert a value of a model directory's `config` to a YAML node."""
    if isinstance(value, list):
        return CommentedSeq(map(create_node, value))
    if not isinstance(value, dict):
        return value
    for field, prefix in (("class", "!new:"), ("name", "!name:")):
        if value.keys() == {field, "arguments"}:
            node = create_node(value["arguments"])
            node.yaml_set_ctag(Tag(suffix=prefix + value[field]))
            return node
    return CommentedMap({name: create_node(child) for name, child in value.items()})


def select_fine_tuning_lr(tree: dict[str, Any], overridden_keys: frozenset[str]) -> None:
    """Replace `lr` by `fine_tuning_lr` if the run fine-tunes and `--lr` is not given."""
    if tree["init_from"] is not None and "lr" not in overridden_keys:
        tree["lr"] = tree["fine_tuning_lr"]
    elif "fine_tuning_lr" in overridden_keys:
        raise SettingError("--fine_tuning_lr has an effect only with init_from and without --lr")


def normalize_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with checked types and absolute paths. Refuse a key that the other keys leave without effect."""
    settings = {name: check_value(name, x, KEYS[name].rule if name in KEYS else None) for name, x in values.items()}
    if "lr" in settings["opt_class"]["arguments"]:
        raise SettingError("opt_class must not have the argument lr, which the top-level key lr replaces")
    if settings["init_from"] and settings.get("pretraining_steps"):
        raise SettingError("pretraining_steps must be 0 with init_from, whose weights replace pretraining")
    if settings["debug"] and settings["test_only"]:
        raise SettingError("debug trains in a temporary directory, so test_only has no run to test")
    defaults = get_defaults()
    for name, condition, is_met in (
        ("modules", "with brain_class", settings["brain_class"]),
        ("measured_room_fraction", "with rir_directory", settings["rir_directory"]),
        ("rir_directory", "if measured_room_fraction is above 0", settings["measured_room_fraction"]),
        ("other_noise_directory", "with init_from", settings["init_from"]),
        ("source_weight_decay", "with init_from", settings["init_from"] or not settings["source_weight_decay"]),
        ("lr_annealing_interval", "with a `!name:` node as lr_annealing", "tag" in (settings["lr_annealing"] or {})),
        ("warmup_steps", "without lr_annealing", not settings["lr_annealing"] or not settings["warmup_steps"]),
        *((name, "if room_probability is above 0", settings["room_probability"] != 0) for name in ROOM_KEYS),
    ):
        if settings[name] != defaults[name] and not is_met:
            raise SettingError(f"{name} has an effect only {condition}")
    settings["snrs_db"] = [float(snr_db) for snr_db in settings["snrs_db"]]
    for name in PATH_KEYS:
        if settings[name] is not None and not (name == "init_from" and settings[name] in SHIPPED_MODELS):
            settings[name] = resolve_path(settings[name])
    for name in ("speech_corpora", "noise_corpora"):
        settings[name] = {resolve_path(path): float(weight) for path, weight in settings[name].items()}
    return settings


def resolve_path(path: str) -> str:
    """Return `path` as an absolute path."""
    return str(Path(path).expanduser().resolve())


def remove_comments(node: Any) -> None:
    """Remove the comments under `node`. ruamel.yaml writes invalid YAML for a comment before a tagged list item."""
    if isinstance(node, CommentedBase):
        setattr(node, Comment.attrib, Comment())
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            remove_comments(child)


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
