"""The report that ends a preparation."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dse_sb.corpora.record import SPLITS, PreparationRecord, get_record_path

MAX_LISTED_FILE_COUNT = 20


@dataclass(frozen=True)
class PreparationSummary:
    """The result of a preparation. `rows` holds all splits, with a `split` column; `str` gives the report."""

    role: str
    root: Path
    output_directory: Path
    rows: pd.DataFrame
    split_method: str
    record: PreparationRecord
    unused_file_count: int

    def __str__(self) -> str:
        label, heading = ("noise_type", "noise types") if self.role == "noise" else ("speaker", "speakers")
        subsets = {split: self.rows[self.rows["split"] == split] for split in SPLITS} | {"total": self.rows}
        counts = {
            name: {"files": rows["wav"].nunique(), "rows": len(rows), "hours": rows["duration"].sum() / 3600}
            | ({heading: rows[label].nunique()} if label in rows else {})
            for name, rows in subsets.items()
            if len(rows)
        }
        skipped = self.record.skipped
        lines = [
            f"Prepared {self.root}: wrote {', '.join(self.record.checksums)} to {self.output_directory}",
            pd.DataFrame.from_dict(counts, orient="index").to_string(float_format="{:.3f}".format, col_space=7),
            f"Split: {self.split_method}",
            f"Skipped files: {len(skipped)}",
            *(f"  {name}: {reason}" for name, reason in itertools.islice(skipped.items(), MAX_LISTED_FILE_COUNT)),
        ]
        if len(skipped) > MAX_LISTED_FILE_COUNT:
            lines.append(f"  {get_record_path(self.output_directory, self.role)} lists all of them")
        if copy_count := self.rows["wav"].nunique() - self.rows["recording"].nunique():
            lines.append(f"Copies of other files: {copy_count} (each in the split of its original)")
        if self.unused_file_count:
            lines.append(f"Unused files: {self.unused_file_count} (further channels, copies, or outside the layout)")
        return "\n".join(lines).encode(errors="backslashreplace").decode()
