"""Measures the time from launch to the first step, and the peak memory, of training on a very large manifest."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from dse_sb.corpora import demo, read_manifest

LINK_COUNT = 3000
# Runs `dse-sb train` for a number of steps, then stops it with SIGTERM, which also writes a checkpoint.
PROBE = """
import json, resource, signal, sys, time
from dse_sb.cli import main
from dse_sb.training.brain import DenoisingBrain

fit_batch, step_count, result = DenoisingBrain.fit_batch, int(sys.argv[1]), {}

def time_batch(brain, batch):
    loss = fit_batch(brain, batch)
    result.setdefault("first_step_time", time.time())
    if brain.progress.step + 1 == step_count:
        signal.raise_signal(signal.SIGTERM)
    return loss

DenoisingBrain.fit_batch = time_batch
main(sys.argv[2:])
result["peak_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps(result))
"""


def repeat_training_rows(path: Path, row_count: int) -> None:
    """Repeat the rows of the manifest `path`, through enough distinct links to fill the cache of decoded audio."""
    rows = read_manifest(path)
    rows = rows.iloc[np.arange(LINK_COUNT) % len(rows)]
    link_paths = [path.with_name(f"link-{index}{Path(wav).suffix}") for index, wav in enumerate(rows["wav"])]
    for link_path, wav in zip(link_paths, rows["wav"], strict=True):
        link_path.symlink_to(wav)
    rows = rows.assign(wav=list(map(str, link_paths))).iloc[np.arange(row_count) % LINK_COUNT]
    rows.assign(ID=[f"utterance-{index}" for index in range(row_count)]).to_csv(path, index=False)


def main() -> None:
    """Print the measurements for each manifest size. Needs a POSIX system."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_manifest", description=__doc__)
    parser.add_argument("--speech-directory", type=Path, default=demo.SPEECH_DIRECTORY, help="default: the demo's")
    parser.add_argument("--noise-directory", type=Path, default=demo.NOISE_DIRECTORY, help="default: the demo's")
    parser.add_argument("--recipe", default="dae_logmel")
    parser.add_argument("--row-counts", type=int, nargs="+", default=[28_000, 280_000])
    parser.add_argument("--step-count", type=int, default=300)
    arguments = parser.parse_args()
    for row_count in arguments.row_counts:
        with tempfile.TemporaryDirectory() as directory:
            for role, root in (("speech", arguments.speech_directory), ("noise", arguments.noise_directory)):
                command = [sys.executable, "-m", "dse_sb", "prepare", role, str(root), "-o", directory]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            repeat_training_rows(Path(directory, "train.csv"), row_count)
            options = [f"--manifest_directory={directory}", f"--output_directory={directory}/run", "--worker_count=0"]
            command = [sys.executable, "-c", PROBE, str(arguments.step_count), "train", arguments.recipe, *options]
            launch_time = time.time()
            result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(
            f"{row_count:,} utterances: first step after {result['first_step_time'] - launch_time:.1f} s, "
            f"peak memory {result['peak_bytes'] / 1e9:.2f} GB over {arguments.step_count} steps"
        )


if __name__ == "__main__":
    main()
