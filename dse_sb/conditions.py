"""The table of each file's noise type and SNR, of which VoiceBank-DEMAND's `log_*.txt` files are an instance."""

import csv
import math
import re
from pathlib import Path

from dse_sb.errors import CorpusError

HEADER_PATTERN = re.compile(r"[\t;|, \"]snr(?:[ _-]*\(?db\)?)?\W*$", re.IGNORECASE)
DELIMITERS = "\t;|,"


def split_fields(line: str) -> list[str]:
    """Split `line` at the first delimiter that yields three fields, or else at its last two runs of white space."""
    for delimiter in DELIMITERS:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        fields = list(filter(None, map(str.strip, cells)))
        # White space in the last field means that the delimiters are part of a name.
        if len(fields) == 3 and len(fields[2].split()) == 1:
            return fields
    return line.strip().rsplit(maxsplit=2)


def read_conditions(path: Path) -> dict[str, tuple[str, float]]:
    """Read rows of `name noise_type snr_db` as `{name: (noise_type, snr_db)}`. A header may follow a title."""
    lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    conditions: dict[str, tuple[str, float]] = {}
    header_number = next((number for number, line in enumerate(lines, 1) if HEADER_PATTERN.search(line)), 0)
    for number, line in enumerate(lines, 1):
        if not re.search(r"\w", line) or HEADER_PATTERN.search(line):
            continue
        try:
            name, noise_type, snr_text = split_fields(line)
            snr_db = float(snr_text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            if not math.isfinite(snr_db):
                raise ValueError(snr_text)
        except (ValueError, csv.Error) as error:
            if number < header_number and not conditions:
                continue
            raise CorpusError(
                f"{path}, line {number}: expected 'name noise_type snr_db', not {line[:200]!r}"
            ) from error
        conditions[name] = noise_type, snr_db
    return conditions
