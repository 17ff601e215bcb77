"""Fine-tune the shipped model on one noise type, and test it on that type and on general noise, before and after."""

from pathlib import Path

from dse_sb.evaluation import evaluate_mixtures
from dse_sb.inference.model_settings import read_model_settings
from recipes.runner import Row, Run, create_parser, create_test_mixtures, run_script, train_runs, write_table

RUN = Run("fine_tuned", "dae_recurrent", 1, {"init_from": "pretrained"})


def main() -> None:
    """Train, and write `results_target.md` and `results_general.md`."""
    parser = create_parser(__doc__)
    parser.add_argument("--general-noise-directory", type=Path, required=True, help="other noise, for testing alone")
    arguments = parser.parse_args()
    output = arguments.output
    (run,) = train_runs([RUN], arguments)
    models = {"shipped": read_model_settings("pretrained").directory, run.name: output / run.name / "model"}
    for test_name, directory in (("target", arguments.noise_directory), ("general", arguments.general_noise_directory)):
        mixtures = create_test_mixtures(arguments.data_directory, directory, output / f"manifests_{test_name}")
        for name, model_directory in models.items():
            evaluate_mixtures(mixtures, model_directory, output / name / test_name)
        rows = [Row(name, output / name / test_name, "shipped" if name == run.name else None) for name in models]
        write_table(output / f"results_{test_name}.md", rows)


if __name__ == "__main__":
    run_script(main)
