"""The directory layout of VoiceBank-DEMAND."""

import re
from pathlib import Path

import pandas as pd

from dse_sb.corpora.conditions import Condition, read_conditions
from dse_sb.corpora.labels import get_stem
from dse_sb.corpora.pairs import match_pairs
from dse_sb.errors import EntryPointError

CLEAN_DIRECTORY_PATTERN = re.compile(r"(?:.*/)?clean_(?P<subset>trainset(?:_28spk|_56spk)?|testset)_wav[^/]*/")
# The corpus defines no validation set. These two training speakers are the customary choice.
VALID_SPEAKERS = ("p226", "p287")


def find_subsets(names: list[str]) -> dict[str, str]:
    """Map each subset in `names`, such as "testset", to the prefix of its clean files."""
    matches = map(CLEAN_DIRECTORY_PATTERN.match, sorted({name.rpartition("/")[0] + "/" for name in names}))
    subsets = {match["subset"]: match[0] for match in matches if match}
    if "trainset_28spk" in subsets:
        subsets.pop("trainset_56spk", None)
    return subsets


def read_subset_log(root: Path, subset: str, names: list[str]) -> dict[str, Condition]:
    """Return the condition of each of the file `names` in the subset's log, if the corpus includes that."""
    path = min(root.glob(f"**/log_{subset}.txt"), default=None)
    return read_conditions(path, names) if path else {}


def label_voicebank(root: Path, names: list[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the pairs in `names` with their speaker, split and noise, and a reason for each file in no pair."""
    subsets = find_subsets(names)
    if not subsets:
        raise EntryPointError(
            f"{root} is not a VoiceBank-DEMAND directory: expected clean_trainset_28spk_wav or clean_testset_wav"
        )
    records = []
    skipped: dict[str, str] = {}
    for subset, clean_prefix in subsets.items():
        pairs, unmatched = match_pairs(names, clean_prefix, clean_prefix.replace(f"clean_{subset}", f"noisy_{subset}"))
        skipped |= unmatched
        conditions = read_subset_log(root, subset, list(pairs))
        for wav, noisy_wav in pairs.items():
            speaker = get_stem(wav).partition("_")[0]
            split = "test" if subset == "testset" else "valid" if speaker in VALID_SPEAKERS else "train"
            records.append((wav, noisy_wav, speaker, split, *conditions.get(wav, ("unknown", None))))
    rows = pd.DataFrame(records, columns=["wav", "noisy_wav", "speaker", "split", "noise_type", "snr_db"])
    return rows.drop(columns=["noise_type", "snr_db"]) if rows["snr_db"].isna().all() else rows, skipped
