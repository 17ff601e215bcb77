"""Test the claims of Lu et al. (2013): depth, width and pretraining help, and a DAE beats an MMSE enhancer."""

import threading
from pathlib import Path
from typing import Any

from dse_sb.data.mixtures import EvaluationMixtures
from dse_sb.evaluation.metrics import select_metrics
from dse_sb.evaluation.recordings import CLEAN, ENHANCED, NOISY, RecordingVersions
from dse_sb.evaluation.run import evaluate_recordings
from dse_sb.evaluation.waveforms import WaveformStore
from recipes.lu2013 import classical
from recipes.runner import (
    SAMPLE_RATE,
    Row,
    Run,
    create_parser,
    create_test_mixtures,
    run_script,
    train_runs,
    write_table,
)

EPOCH_COUNT, PRETRAINING_STEP_COUNT = 8, 300
GAIN_RULES = {"log_mmse": classical.compute_log_mmse_gain, "wiener": classical.compute_wiener_gain}
METRICS = ("pesq", "stoi", "si_sdr", "noise_reduction", "speech_distortion")
PATCHES = {"window_length": 512, "hop_length": 128, "n_mels": 40, "chunks_per_feature": 7}
COMMON_OVERRIDES = PATCHES | {"batch_size": 8, "lr": 0.002}
# The paper's network sees one patch alone and estimates the clean patch.
REGRESSION = {"prediction": "regression", "context_blocks": 0}
PRETRAINED = {"pretraining_steps": PRETRAINING_STEP_COUNT}
# The name, the hidden layers, further overrides, and the row that differs in one factor.
VARIANTS: list[tuple[str, list[int], dict[str, Any], str]] = [
    ("regression_3x500_pretrained", [500] * 3, REGRESSION | PRETRAINED, "regression_3x500"),
    ("regression_3x500_other_seed", [500] * 3, REGRESSION | {"seed": 2}, "regression_3x500"),
    ("regression_3x500", [500] * 3, REGRESSION, "regression_1x500"),
    ("regression_1x500", [500], REGRESSION, "regression_1x100"),
    ("regression_1x100", [100], REGRESSION, "log_mmse"),
    ("attenuation_3x500_pretrained", [500] * 3, PRETRAINED, "attenuation_3x500"),
    ("attenuation_3x500", [500] * 3, {}, "attenuation_1x500"),
    ("attenuation_1x500", [500], {}, "log_mmse"),
]
RUNS = [
    Run(name, "dae_logmel", EPOCH_COUNT, COMMON_OVERRIDES | {"hidden_sizes": sizes} | overrides)
    for name, sizes, overrides, _ in VARIANTS
]


def evaluate_gain_rule(mixtures: EvaluationMixtures, compute_gain: classical.GainRule, directory: Path) -> None:
    """Score a classical enhancer as a run's test stage scores its model."""
    lock = threading.Lock()

    def load_recording(index: int, _: WaveformStore) -> RecordingVersions:
        with lock:
            mixture = mixtures[index]
        enhanced = classical.enhance_waveform(mixture.noisy, SAMPLE_RATE, compute_gain)
        arrays = {CLEAN: mixture.clean, NOISY: mixture.noisy, ENHANCED: enhanced}
        return RecordingVersions.from_arrays(
            mixture.name, arrays, SAMPLE_RATE, snr_db=mixture.snr_db, noise_type=mixture.noise_type
        )

    evaluate_recordings(load_recording, list(map(str, range(len(mixtures)))), directory, select_metrics(["quick"]))


def main() -> None:
    """Score the classical enhancers, train the runs and write `results.md`."""
    arguments = create_parser(__doc__).parse_args()
    output = arguments.output
    rows = [Row(name, output / name / "test") for name in GAIN_RULES]
    rows += [Row(name, output / name / "test", baseline) for name, *_, baseline in reversed(VARIANTS)]
    mixtures = create_test_mixtures(arguments.data_directory, arguments.noise_directory, output / "manifests")
    for name, compute_gain in GAIN_RULES.items():
        evaluate_gain_rule(mixtures, compute_gain, output / name / "test")
    for _ in train_runs(RUNS, arguments):
        write_table(output / "results.md", rows, METRICS)


if __name__ == "__main__":
    run_script(main)
