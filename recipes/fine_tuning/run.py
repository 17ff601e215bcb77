"""Fine-tune the shipped model on one noise type, and test it on that type and on other noise, before and after."""

import json
from pathlib import Path
from typing import Any

from dse_sb.evaluation.metrics import METRICS
from dse_sb.evaluation.tables import format_score
from recipes.runner import MAIN_METRICS, Run, create_parser, run_script, train_runs

# The second run has neither of the two defaults that keep a fine-tuned model general.
OVERRIDES = {"default": {}, "specialized": {"generated_noise_probability": 0, "source_weight_decay": 0}}
TEST_DIRECTORIES = {"New": "test", "Other": "test/other_noise"}


def format_table(output_directory: Path) -> str:
    """Return the means of the finished runs in `output_directory`, with those of their input and their source."""
    names = [name for name in OVERRIDES if (output_directory / name / "test/other_noise/summary.json").exists()]
    lines = ["| Test noise | Model | PESQ | STOI | SI-SDR (dB) |", "|---|---|--:|--:|--:|"]
    for label, directory in TEST_DIRECTORIES.items():
        rows: dict[str, dict[str, Any]] = {}
        for name in names:
            systems = json.loads((output_directory / name / directory / "summary.json").read_text())["systems"]
            rows |= {"noisy": systems["noisy"], "source": systems["source"], name: systems["enhanced"]}
        for name, scores in rows.items():
            means = {metric: (scores.get(metric) or {}).get("mean") for metric in MAIN_METRICS}
            cells = (format_score(mean, METRICS[metric].decimal_count) for metric, mean in means.items())
            lines.append(f"| {' | '.join([label, name, *cells])} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    """Train, and write `results.md`."""
    parser = create_parser(__doc__)
    parser.add_argument("--general-noise-directory", type=Path, required=True, help="other noise, for testing alone")
    arguments = parser.parse_args()
    common = {"init_from": "live", "other_noise_directory": arguments.general_noise_directory}
    common |= {"valid_utterance_limit": 12, "test_metrics": f"[{', '.join(MAIN_METRICS)}]"}
    runs = [Run(name, "dae_recurrent", 1, common | overrides) for name, overrides in OVERRIDES.items()]
    for _ in train_runs(runs, arguments):
        (arguments.output / "results.md").write_text(format_table(arguments.output))


if __name__ == "__main__":
    run_script(main)
