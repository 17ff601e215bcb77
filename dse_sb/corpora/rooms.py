"""Lists measured room impulse responses, and splits them by room."""

import logging
import re
from pathlib import Path

import pandas as pd

from dse_sb.corpora.grouping import identify_recordings, join_labels
from dse_sb.corpora.labels import UNKNOWN, get_stem, parse_directories, select_level
from dse_sb.corpora.layouts import Layout
from dse_sb.corpora.listing import list_corpus
from dse_sb.corpora.preparation import select_usable_files
from dse_sb.corpora.record import SPLITS
from dse_sb.corpora.splitting import hold_out_groups

logger = logging.getLogger(__name__)

NUMBERED_ROOM_PATTERN = re.compile(r"(?:^|.*/)room[-_ ]?\d+(?=/)", re.IGNORECASE)
# A number after one of these counts rooms. After any other word, it counts the positions in one room.
GENERIC_WORDS = ("", "h", "ir", "rir", "room", "impulse", "response", "reverb")


def infer_rooms_from_file_names(stems: list[str]) -> list[str]:
    """Return the first field in which `stems` differ, unless it numbers the positions in one room."""
    fields = [re.split(r"[-_ ]+", stem.casefold()) for stem in stems]
    for index in range(max(map(len, fields))):
        values = [row[index] if index < len(row) else "" for row in fields]
        if len(set(values)) > 1:
            word = fields[0][index - 1] if 0 < index <= len(fields[0]) else ""
            is_position = all(re.fullmatch(r"(?:pos|mic|src|ch)?\d*", value) for value in values)
            return [word] * len(stems) if is_position and word not in GENERIC_WORDS else values
    return [fields[0][0]] * len(stems)


def infer_rooms(names: list[str]) -> list[str]:
    """Return each path's room: a directory such as `Room007`, else the first one that varies, else its file name."""
    matches = list(map(NUMBERED_ROOM_PATTERN.match, names))
    levels = select_level(parse_directories(names)[1], 2) or [UNKNOWN] * len(names)
    rooms = [match[0] if match else level for match, level in zip(matches, levels, strict=True)]
    if indices := [index for index, room in enumerate(rooms) if room == UNKNOWN]:
        for index, room in zip(
            indices, infer_rooms_from_file_names([get_stem(names[i]) for i in indices]), strict=True
        ):
            rooms[index] = room
    return rooms


def split_responses(rir_directory: str | Path) -> dict[str, pd.DataFrame]:
    """Return the responses under `rir_directory` by split, with no room and no copy of a response in two of them.

    Each table has `wav` (absolute), `start`, `stop`, `sample_rate`, `channel_count` and `room`. With two rooms the
    validation table is empty, and with one the test table is too. Unusable files are named and skipped.
    """
    root = Path(rir_directory).absolute()
    names = list_corpus(root)
    rows, skipped = select_usable_files(root, Layout(pd.DataFrame({"wav": names, "room": infer_rooms(names)})))
    for name, reason in skipped.items():
        logger.warning("Skipped %s: %s", root / name, reason)
    rows = rows.assign(group=join_labels(rows["room"].tolist(), identify_recordings(rows)), is_trained=False)
    held_out_splits = SPLITS[1:][::-1][: rows["group"].nunique() - 1]
    splits = hold_out_groups(rows, "group", held_out_splits) if held_out_splits else pd.Series("train", rows.index)
    rows = rows.assign(wav=[str(root / name) for name in rows["wav"]])
    columns = ["wav", "start", "stop", "sample_rate", "channel_count", "room"]
    return {split: rows.loc[splits == split, columns].reset_index(drop=True) for split in SPLITS}
