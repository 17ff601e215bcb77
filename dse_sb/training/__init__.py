"""Recipes, their settings, the Brain and its checkpoints. `run.run_training` is the entry point."""
