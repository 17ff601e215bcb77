"""Infers IDs, noise types and predefined splits from the relative paths of a corpus."""

import re

import pandas as pd

SPLIT_PATTERN = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<valid>dev|val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))(?:set)?(?:[-_].*)?",
    re.IGNORECASE,
)
MIN_PREDEFINED_FRACTION = 0.9
MAX_NOISE_TYPE_COUNT = 50
UNKNOWN = "unknown"


def get_stem(name: str) -> str:
    """Return the last component of the POSIX path `name` without its suffix."""
    return name.rpartition("/")[2].rpartition(".")[0]


def sanitize_labels(labels: pd.Series) -> pd.Series:
    """Keep spreadsheets from reading `labels` as formulas, and SpeechBrain from reading them as variables."""
    replacements = {}
    for label in labels.unique():
        text = label.strip().replace("$", "_")
        replacements[label] = text if text and text[0] not in "=+-@" else f"_{text}"
    return labels.map(replacements)


def create_ids(rows: pd.DataFrame) -> pd.Series:
    """Return a unique ID for each row: the file's stem, with its directory, and then a number, where it repeats."""
    ids = rows["wav"].map(get_stem)
    is_ambiguous = ids.isin(ids[~rows["wav"].duplicated()].loc[lambda stems: stems.duplicated()])
    ids[is_ambiguous] = [name.rpartition(".")[0].replace("/", "_") for name in rows.loc[is_ambiguous, "wav"]]
    ids = sanitize_labels(ids)
    while (is_repeated := ids.duplicated(keep=False)).any():
        repeated_ids = ids[is_repeated]
        ids[is_repeated] = repeated_ids + "_" + repeated_ids.groupby(repeated_ids).cumcount().astype(str)
    return ids


def parse_directories(names: list[str]) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return the split that each file's directories name ("" if the corpus has none), and the other directories."""
    directories = [name.rpartition("/")[0] for name in names]
    parts = {directory: tuple(filter(None, directory.split("/"))) for directory in set(directories)}
    splits, other_parts = dict.fromkeys(parts, ""), dict(parts)
    for directory, components in parts.items():
        for index, component in enumerate(components):
            if match := SPLIT_PATTERN.fullmatch(component):
                splits[directory], other_parts[directory] = str(match.lastgroup), components[index + 1 :]
                break
    # A noise corpus may have one class named "train", so the directories have to cover the corpus.
    if sum(bool(splits[directory]) for directory in directories) < MIN_PREDEFINED_FRACTION * len(names):
        return [""] * len(names), [parts[directory] for directory in directories]
    return [splits[key] or "train" for key in directories], [other_parts[key] for key in directories]


def select_level(directories: list[tuple[str, ...]], min_count: int) -> list[str] | None:
    """Return each file's directory at the first level that has `min_count` distinct names, if there is one."""
    distinct_directories = set(directories)
    for depth in range(max(map(len, distinct_directories))):
        if len({parts[depth] for parts in distinct_directories if len(parts) > depth}) >= min_count:
            return [parts[: depth + 1][-1] if parts else UNKNOWN for parts in directories]
    return None


def label_noise(names: list[str]) -> pd.DataFrame:
    """Return `wav`, `noise_type` and `split`. The type is a directory, or the file name without a trailing number."""
    splits, directories = parse_directories(names)
    noise_types = select_level(directories, 2)
    if noise_types is None:
        noise_types = [get_stem(name).rstrip("0123456789-_ ") or UNKNOWN for name in names]
        if len(set(noise_types)) > MAX_NOISE_TYPE_COUNT:
            noise_types = [UNKNOWN] * len(names)
    return pd.DataFrame({"wav": names, "noise_type": noise_types, "split": splits})
