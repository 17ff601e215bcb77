"""Results stored under a digest of everything that they depend on."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from dse_sb.files import write_atomically


def compute_digest(*inputs: str | np.ndarray) -> str:
    """Return a hexadecimal digest of the texts and arrays in `inputs`."""
    parts = (value.encode() if isinstance(value, str) else value.tobytes() for value in inputs)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:24]


def read_json(path: Path) -> Any:
    """Return the value stored at `path`, or None if there is none."""
    return json.loads(path.read_bytes()) if path.exists() else None


def write_json(path: Path, value: Any) -> None:
    """Store `value` at `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=2) + "\n")
