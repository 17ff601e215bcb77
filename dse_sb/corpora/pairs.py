"""Corpora that come as clean and noisy files with the same names."""

import pandas as pd

from dse_sb.corpora.inspection import inspect_files
from dse_sb.errors import CorpusError


def match_pairs(names: list[str], clean_prefix: str, noisy_prefix: str) -> tuple[dict[str, str], dict[str, str]]:
    """Pair the `names` that differ only in the two prefixes and in their suffixes.

    Return the noisy file of each clean file, and a reason for each file that is in no pair.
    """
    sides: dict[str, dict[str, str]] = {clean_prefix: {}, noisy_prefix: {}}
    skipped = {}
    # One directory may lie inside the other, so the longer prefix takes precedence.
    prefixes = sorted(sides, key=len, reverse=True)
    for name in names:
        prefix = next((prefix for prefix in prefixes if name.startswith(prefix)), None)
        if prefix is not None:
            first_name = sides[prefix].setdefault(name.removeprefix(prefix).rpartition(".")[0], name)
            if first_name != name:
                skipped[name] = f"differs from {first_name} only in its suffix"
    clean, noisy = sides[clean_prefix], sides[noisy_prefix]
    skipped |= {name: "no noisy file has this name" for key, name in clean.items() if key not in noisy}
    skipped |= {name: "no clean file has this name" for key, name in noisy.items() if key not in clean}
    pairs = {name: noisy[key] for key, name in clean.items() if key in noisy}
    if not pairs:
        raise CorpusError(f"no audio file in {clean_prefix or './'} has the name of one in {noisy_prefix or './'}")
    return pairs, skipped


def check_noisy_files(prefix: str, rows: pd.DataFrame) -> list[str]:
    """Return each row's `error`, or else the reason why its noisy file, after `prefix`, does not fit its clean one."""
    noisy_properties = inspect_files([prefix + name for name in rows["noisy_wav"]])
    errors = []
    for clean, noisy in zip(rows.itertuples(), noisy_properties.itertuples(), strict=True):
        error = str(clean.error) or (noisy.error and f"{clean.noisy_wav!s} is {noisy.error!s}")
        if not error and (clean.sample_rate, clean.frame_count) != (noisy.sample_rate, noisy.frame_count):
            error = (
                f"{clean.frame_count!s} samples at {clean.sample_rate!s} Hz, "
                f"but {clean.noisy_wav!s} has {noisy.frame_count!s} at {noisy.sample_rate!s} Hz"
            )
        errors.append(str(error))
    return errors
