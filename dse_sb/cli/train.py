"""Train a recipe, continue an interrupted run, or fine-tune a model."""

import argparse
import sys

from dse_sb.training.schema import format_recipe_help, list_shipped_recipes, read_recipe

EXAMPLES = """examples:
  dse-sb train dae_logmel
  dse-sb train dae_logmel --data_directory LibriSpeech --noise_directory DEMAND --time_limit_minutes 10
  dse-sb train dae_recurrent --init_from pretrained --data_directory speech/ --noise_directory noise/
  dse-sb train dae_recurrent --model.width 64 --debug
  dse-sb train dae_logmel --help"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("recipe", metavar="RECIPE", help=f"a YAML file, or one of: {', '.join(list_shipped_recipes())}")
    parser.add_argument(
        "overrides",
        nargs=argparse.REMAINDER,
        metavar="--key value",
        help="overrides of the recipe's keys; --help after RECIPE lists them",
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
    if {"--help", "-h"} & set(arguments.overrides):
        keys = format_recipe_help(read_recipe(arguments.recipe)[1])
        print(f"usage: dse-sb train {arguments.recipe} [--key value ...]\n\n{keys}\n{EXAMPLES}")
        return 0
    from dse_sb.training.recipe import load_recipe

    recipe = load_recipe(arguments.recipe, arguments.overrides)
    # An invalid override is refused before torch is imported.
    from dse_sb.training.clock import TrainingInterruptedError
    from dse_sb.training.run import run_training

    try:
        run_training(recipe)
    except TrainingInterruptedError as interruption:
        print(interruption, file=sys.stderr)
        return interruption.exit_status
    return 0
