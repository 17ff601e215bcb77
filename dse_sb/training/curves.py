"""Learning curves: a log line for each epoch, `history.csv` and TensorBoard."""

import importlib.util
from pathlib import Path
from typing import Any

import pandas as pd

from dse_sb.errors import SettingError
from dse_sb.files import write_atomically

CURVE_PREFIXES = ("train_", "valid_")


def check_tensorboard() -> None:
    """Raise `SettingError` if TensorBoard is not installed."""
    if not importlib.util.find_spec("tensorboard"):
        raise SettingError("tensorboard is true, but that package is not installed; install dse-sb[tensorboard]")


def select_curve_values(row: dict[str, Any]) -> dict[str, float]:
    """Return the losses and metrics in a history row."""
    return {name: value for name, value in row.items() if name.startswith(CURVE_PREFIXES) and value is not None}


def format_row(row: dict[str, Any]) -> str:
    """Return the log line for a history row."""
    values = "".join(f", {name} {value:.4g}" for name, value in select_curve_values(row).items())
    skipped = f", {row['skipped_batch_count']} non-finite batches skipped so far" * bool(row["skipped_batch_count"])
    return f"epoch {row['epoch']}: step {row['step']}, {row['elapsed_seconds']:.0f} s{values}{skipped}"


def write_curves(directory: Path, history: list[dict[str, Any]], use_tensorboard: bool) -> None:
    """Write `history` to `directory/history.csv` and, on request, its last row to `directory/tensorboard`."""
    with write_atomically(directory / "history.csv") as temporary_path:
        pd.DataFrame(history).to_csv(temporary_path, index=False)
    if use_tensorboard:
        from torch.utils.tensorboard import SummaryWriter

        # purge_step hides the values that an interrupted run wrote for this epoch.
        with SummaryWriter(str(directory / "tensorboard"), purge_step=history[-1]["epoch"]) as writer:
            for name, value in select_curve_values(history[-1]).items():
                writer.add_scalar(name.replace("_", "/", 1), value, history[-1]["epoch"])
