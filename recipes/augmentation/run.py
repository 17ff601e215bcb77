"""Train with and without augmentation, and test on the training noise types and on unseen ones."""

from pathlib import Path

from dse_sb.evaluation import evaluate_mixtures
from recipes.runner import Row, Run, create_parser, create_test_mixtures, run_script, train_runs, write_table

EPOCH_COUNT, SEEDS = 28, (1, 2)
RECIPES = {"plain": "dae_logmel", "augmented": "dae_logmel_augmented"}
RUNS = [
    Run(f"{name}_seed{seed}", recipe, EPOCH_COUNT, {"seed": seed}) for seed in SEEDS for name, recipe in RECIPES.items()
]
TABLES = {"test": "results.md", "unseen": "results_unseen.md"}


def main() -> None:
    """Train the runs, and write `results.md` for the training noise types and `results_unseen.md`."""
    parser = create_parser(__doc__)
    parser.add_argument("--unseen-noise-directory", type=Path, required=True, help="other noise, for testing alone")
    arguments = parser.parse_args()
    output = arguments.output
    mixtures = create_test_mixtures(arguments.data_directory, arguments.unseen_noise_directory, output / "manifests")
    baselines = {f"augmented_seed{seed}": f"plain_seed{seed}" for seed in SEEDS}
    for run in train_runs(RUNS, arguments):
        evaluate_mixtures(mixtures, output / run.name / "model", output / run.name / "unseen")
        for test_name, table_name in TABLES.items():
            rows = [Row(name, output / name / test_name, baselines.get(name)) for name, *_ in RUNS]
            write_table(output / table_name, rows)


if __name__ == "__main__":
    run_script(main)
