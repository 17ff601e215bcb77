"""Corpora that come as clean and noisy files with the same names."""

import pandas as pd

from dse_sb.corpora.inspection import inspect_files
from dse_sb.corpora.matching import match_names
from dse_sb.errors import CorpusError


def match_pairs(names: list[str], clean_prefix: str, noisy_prefix: str) -> tuple[dict[str, str], dict[str, str]]:
    """Pair the `names` that start with the two prefixes, by the rules of `match_names`.

    Return the noisy file of each clean file, and a reason for each file that is in no pair.
    """
    sides: dict[str, list[str]] = {clean_prefix: [], noisy_prefix: []}
    # One directory may lie inside the other, so the longer prefix takes precedence.
    prefixes = sorted(sides, key=len, reverse=True)
    for name in names:
        if (prefix := next((prefix for prefix in prefixes if name.startswith(prefix)), None)) is not None:
            sides[prefix].append(name.removeprefix(prefix))
    groups, unmatched = match_names(sides)
    reasons = {clean_prefix: "no noisy file has this name", noisy_prefix: "no clean file has this name"}
    skipped = {prefix + name: reasons[prefix] for prefix, name in unmatched}
    pairs = {clean_prefix + group[clean_prefix]: noisy_prefix + group[noisy_prefix] for group in groups}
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
