"""Matches the versions of a recording, such as its clean and its noisy file, by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

# The DNS Challenge pairs `clean_fileid_7.wav` with `book_..._snr5_fileid_7.wav`.
FILE_ID_PATTERN = re.compile(r"(?:^|(?<=/))[^/]*_(fileid_\d+)$")


def get_matching_stem(name: str) -> str:
    """Return the relative path `name` without its suffix. macOS decomposes accented letters, so they are composed."""
    return unicodedata.normalize("NFC", name.rpartition(".")[0])


def match_names(
    listings: Mapping[str, Sequence[str]],
) -> tuple[list[dict[str, str]], dict[tuple[str, str], list[str]]]:
    """Group the relative POSIX paths in `listings`, which maps a role such as "clean" to the files of its directory.

    Files match by their whole path, else without the suffix, else by the DNS Challenge's `fileid_N`. A looser rule
    applies only where it selects one file of each role.

    Returns:
        The groups that have every role, as `{role: name}` in the order of the first listing, and for each other
        file, as `(role, name)`, the roles that lack it.

    Example:
        >>> match_names({"clean": ["a.flac", "b.flac"], "noisy": ["a.wav"]})
        ([{'clean': 'a.flac', 'noisy': 'a.wav'}], {('clean', 'b.flac'): ['noisy']})
    """
    stems = {role: list(map(get_matching_stem, names)) for role, names in listings.items()}
    file_ids = {
        role: [FILE_ID_PATTERN.sub(r"\1", stem) if "_fileid_" in stem else stem for stem in role_stems]
        for role, role_stems in stems.items()
    }
    ambiguous_stems, ambiguous_ids = (
        {key for keys in table.values() for key, count in Counter(keys).items() if count > 1}
        for table in (stems, file_ids)
    )
    candidates: dict[tuple[str, str], dict[str, str]] = {}
    for role, names in listings.items():
        for name, stem, file_id in zip(names, stems[role], file_ids[role], strict=True):
            key = stem if file_id in ambiguous_ids else file_id, name if stem in ambiguous_stems else ""
            candidates.setdefault(key, {})[role] = name
    groups = [group for group in candidates.values() if len(group) == len(listings)]
    unmatched = {
        member: [role for role in listings if role not in group]
        for group in candidates.values()
        if len(group) < len(listings)
        for member in group.items()
    }
    return groups, unmatched
