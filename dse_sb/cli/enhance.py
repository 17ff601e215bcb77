"""enhance"""

import argparse

EXAMPLES = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
    raise NotImplementedError
