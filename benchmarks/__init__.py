"""Every published speed figure, with its baseline. `python -m benchmarks --help` lists the areas."""
