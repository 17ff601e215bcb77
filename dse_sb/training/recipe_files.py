"""Finding a recipe's YAML file, and its help text."""

import re
from pathlib import Path

from dse_sb.errors import SettingError

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def list_shipped_recipes() -> dict[str, Path]:
    """Return the shipped recipes by name. They are inside the package in a wheel, and beside it in a checkout."""
    directory = PACKAGE_DIRECTORY / "hparams"
    if not directory.is_dir():
        directory = PACKAGE_DIRECTORY.parent / "hparams"
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def find_recipe(name_or_path: str) -> Path:
    """Return the YAML file for a path or for the name of a shipped recipe."""
    if Path(name_or_path).is_file():
        return Path(name_or_path)
    recipes = list_shipped_recipes()
    if name_or_path not in recipes:
        raise SettingError(f"{name_or_path} is neither a YAML file nor a shipped recipe ({', '.join(recipes)})")
    return recipes[name_or_path]


def read_recipe_text(path: Path) -> str:
    """Return the text of the recipe at `path`."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SettingError(f"{path} is not a UTF-8 YAML file") from error


def format_recipe_help(path: Path) -> str:
    """Return the recipe's text, comments included, with each top-level `key: default` as `--key default`."""
    return re.sub(r"^(\w+):", r"--\1", read_recipe_text(path), flags=re.MULTILINE)
