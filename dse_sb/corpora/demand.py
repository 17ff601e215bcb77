"""The directory layout of DEMAND."""

import re
from pathlib import Path

from dse_sb.corpora.listing import list_corpus
from dse_sb.errors import EntryPointError

ENVIRONMENTS = (
    *("DKITCHEN", "DLIVING", "DWASHING", "NFIELD", "NPARK", "NRIVER", "OHALLWAY", "OMEETING", "OOFFICE"),
    *("PCAFETER", "PRESTO", "PSTATION", "SCAFE", "SPSQUARE", "STRAFFIC", "TBUS", "TCAR", "TMETRO"),
)
# The noise of the VoiceBank-DEMAND test set.
VOICEBANK_TEST_ENVIRONMENTS = ("DLIVING", "OOFFICE", "SCAFE", "SPSQUARE", "TBUS")
CHANNEL_PATTERN = re.compile(r"ch\d\d\.wav", re.IGNORECASE)
RECORDING_PATTERN = re.compile(rf"(?:^|/)({'|'.join(ENVIRONMENTS)})(?:_16k|_48k)?/ch01\.wav$", re.IGNORECASE)


def select_recordings(root: Path, names: list[str]) -> dict[str, str]:
    """Map each environment in `names`, relative to `root`, to its first channel, preferring the 16 kHz form."""
    recordings: dict[str, str] = {}
    for name in sorted(names, key=lambda name: "48k" in name.lower()):
        if match := RECORDING_PATTERN.search(f"{root.absolute().name}/{name}"):
            recordings.setdefault(match[1].upper(), name)
    if not recordings:
        raise EntryPointError(
            f"{root} is not a DEMAND directory: expected <environment>/ch01.wav, as DKITCHEN/ch01.wav"
        )
    return dict(sorted(recordings.items()))


def find_demand_recordings(entry_point: str | Path) -> dict[str, Path]:
    """Map each environment under `entry_point`, such as "DKITCHEN", to its `ch01.wav`.

    An environment's directory is `DKITCHEN`, `DKITCHEN_16k`, `DKITCHEN_48k`, or one of them inside another.
    """
    root = Path(entry_point)
    return {environment: root / name for environment, name in select_recordings(root, list_corpus(root)).items()}


def find_channel_files(wav: str) -> list[str]:
    """Return the files of all channels if `wav` is the first channel of a DEMAND recording, otherwise `[wav]`."""
    path = Path(wav)
    if not RECORDING_PATTERN.search(path.as_posix()) or not path.exists():
        return [wav]
    channels = [channel for channel in path.parent.iterdir() if CHANNEL_PATTERN.fullmatch(channel.name)]
    return sorted(map(str, channels), key=str.lower)
