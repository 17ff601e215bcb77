"""Compare the four extractors at about equal training time."""

from recipes.runner import Row, Run, create_parser, run_script, train_runs, write_table

# The epochs give each recipe about the same time on one core.
RUNS = [
    Run("dae_logmel", "dae_logmel", 28),
    Run("dae_power", "dae_power", 9),
    Run("dae_logmag", "dae_logmag", 9),
    Run("waveunet", "waveunet", 5),
]


def main() -> None:
    """Train the runs and write `results.md`."""
    arguments = create_parser(__doc__).parse_args()
    baseline = RUNS[0].name
    rows = [Row(name, arguments.output / name / "test", None if name == baseline else baseline) for name, *_ in RUNS]
    for _ in train_runs(RUNS, arguments):
        write_table(arguments.output / "results.md", rows, ("pesq", "stoi", "estoi", "si_sdr"))


if __name__ == "__main__":
    run_script(main)
