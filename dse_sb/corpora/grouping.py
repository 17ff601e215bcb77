"""Joins labels into the groups that must stay in one split."""

from collections.abc import Hashable, Iterable, Sequence

import pandas as pd


def join_labels(labels: Sequence[str], *key_columns: Iterable[Hashable]) -> list[str]:
    """Return a group for each of `labels`. Labels whose rows share a key, in any of `key_columns`, have one group.

    A group is named after the least of its labels. Empty keys join nothing.

    Example:
        >>> join_labels(["bob", "ann", "bob copy"], ["x", "y", "x"])
        ['bob', 'ann', 'bob']
    """
    parents = {label: label for label in labels}

    def find_root(label: str) -> str:
        while parents[label] != label:
            parents[label] = parents[parents[label]]
            label = parents[label]
        return label

    for keys in key_columns:
        first_labels: dict[Hashable, str] = {}
        for label, key in zip(labels, keys, strict=True):
            if key and (first_label := first_labels.setdefault(key, label)) != label:
                roots = find_root(first_label), find_root(label)
                parents[max(roots)] = min(roots)
    groups = {label: find_root(label) for label in parents}
    return [groups[label] for label in labels]


def identify_recordings(rows: pd.DataFrame) -> list[str]:
    """Return one name for the files of `rows` that hold the same audio, or differ only in their suffixes."""
    names = rows["wav"].tolist()
    return join_labels(names, rows["signature"].tolist(), (name.rpartition(".")[0] for name in names))
