"""Train on the recorded pairs of VoiceBank-DEMAND, in its official layout, and score its test set."""

from dse_sb import cli
from dse_sb.errors import CorpusError
from recipes.runner import Row, Run, create_parser, run_script, train_runs, write_table

RUNS = [Run("dae_logmel", "dae_logmel", 20), Run("dae_recurrent", "dae_recurrent", 2)]


def main() -> None:
    """Prepare the manifests, train the runs and write `results.md`."""
    arguments = create_parser(__doc__, has_noise_directory=False).parse_args()
    arguments.manifest_directory = arguments.output / "manifests"
    if cli.main(["prepare", "voicebank", str(arguments.data_directory), "-o", str(arguments.manifest_directory)]):
        raise CorpusError(f"{arguments.data_directory} cannot be prepared as VoiceBank-DEMAND")
    rows = [Row(run.name, arguments.output / run.name / "test") for run in RUNS]
    for _ in train_runs(RUNS, arguments, ["manifest_directory"]):
        write_table(arguments.output / "results.md", rows, ("pesq", "stoi", "estoi", "si_sdr"))


if __name__ == "__main__":
    run_script(main)
