"""Write a recipe's first batch of training pairs as audio, to listen to its mixing and augmentation."""

import argparse
from pathlib import Path

from dse_sb.errors import SettingError

EXAMPLES = """examples:
  dse-sb preview dae_logmel_augmented -o pairs/
  dse-sb preview my_recipe.yaml -o pairs/ --data_directory LibriSpeech --noise_directory DEMAND --batch_size 20"""


def add_output_argument(parser: argparse.ArgumentParser) -> None:
    """Declare `--output`, which may precede or follow the recipe."""
    parser.add_argument("-o", "--output", type=Path, metavar="DIRECTORY", help="a new or empty directory (required)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("recipe", metavar="RECIPE", help="a YAML file or the name of a shipped recipe")
    add_output_argument(parser)
    parser.add_argument("overrides", nargs=argparse.REMAINDER, metavar="--key value", help="as for `dse-sb train`")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
    from dse_sb.training.recipe import load_recipe

    parser = argparse.ArgumentParser(prog="dse-sb preview RECIPE", description=__doc__, allow_abbrev=False)
    add_output_argument(parser)
    _, overrides = parser.parse_known_args(arguments.overrides, arguments)
    if arguments.output is None:
        raise SettingError("preview needs an output directory: add -o DIRECTORY")
    recipe = load_recipe(arguments.recipe, overrides)
    from dse_sb.training.run import write_preview

    pair_count = write_preview(recipe, arguments.output)
    print(f"Wrote {pair_count} noisy/clean pairs to {arguments.output}")
    return 0
