"""Selects and labels the files of each kind of corpus."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from dse_sb.corpora.demand import CHANNEL_PATTERN, RECORDING_PATTERN, select_recordings
from dse_sb.corpora.labels import label_noise
from dse_sb.corpora.librispeech import UTTERANCE_PATTERN, select_utterances
from dse_sb.corpora.pairs import match_pairs
from dse_sb.corpora.speakers import label_speech
from dse_sb.corpora.voicebank import find_subsets, label_voicebank
from dse_sb.errors import SettingError


@dataclass(frozen=True)
class Layout:
    """`rows` has `wav`, relative to the corpus, and labels. `skipped` has a reason for each file that lacks a pair."""

    rows: pd.DataFrame
    skipped: dict[str, str] = field(default_factory=dict)
    is_test_set: bool = False


def scan_librispeech(root: Path, names: list[str]) -> Layout:
    """Label the LibriSpeech utterances in `names`."""
    return Layout(label_speech(select_utterances(root, names)))


def scan_voicebank(root: Path, names: list[str]) -> Layout:
    """Label the VoiceBank-DEMAND pairs in `names`."""
    rows, skipped = label_voicebank(root, names)
    return Layout(rows.assign(group=rows["speaker"]), skipped, is_test_set=bool((rows["split"] == "test").all()))


def scan_pairs(names: list[str], clean_prefix: str, noisy_prefix: str, speaker_pattern: str | None) -> Layout:
    """Label the pairs of `names` that start with the two prefixes."""
    pairs, skipped = match_pairs(names, clean_prefix, noisy_prefix)
    rows = label_speech([name.removeprefix(clean_prefix) for name in pairs], speaker_pattern)
    return Layout(rows.assign(wav=list(pairs), noisy_wav=list(pairs.values())), skipped)


def scan_speech(root: Path, names: list[str], speaker_pattern: str | None = None) -> Layout:
    """Label any directory of speech. The known layouts are recognized, so that noisy files never become targets."""
    top_directories = {name.partition("/")[0] for name in names}
    if "LibriSpeech" in top_directories or all(UTTERANCE_PATTERN.fullmatch(name.rpartition("/")[2]) for name in names):
        return Layout(label_speech(select_utterances(root, names), speaker_pattern))
    if any("noisy_t" in name for name in names) and find_subsets(names):
        if speaker_pattern is not None:
            raise SettingError(f"--speaker-pattern has no effect on {root}: VoiceBank-DEMAND defines its speakers")
        return scan_voicebank(root, names)
    if {"clean", "noisy"} <= top_directories:
        return scan_pairs(names, "clean/", "noisy/", speaker_pattern)
    return Layout(label_speech(names, speaker_pattern))


def scan_demand(root: Path, names: list[str]) -> Layout:
    """Label the first channel of each DEMAND environment in `names`."""
    recordings = select_recordings(root, names)
    return Layout(pd.DataFrame({"wav": list(recordings.values()), "noise_type": list(recordings), "split": ""}))


def scan_noise(root: Path, names: list[str]) -> Layout:
    """Label any directory of noise. DEMAND environments in it contribute their first channels only."""
    demand_directories = {name.rpartition("/")[0] for name in names if RECORDING_PATTERN.search(f"{root.name}/{name}")}
    if not demand_directories:
        return Layout(label_noise(names))
    other_names = [
        name
        for name in names
        if not (name.rpartition("/")[0] in demand_directories and CHANNEL_PATTERN.fullmatch(name.rpartition("/")[2]))
    ]
    tables = [scan_demand(root, names).rows, *([label_noise(other_names)] if other_names else [])]
    return Layout(pd.concat(tables, ignore_index=True).assign(split=""))


def scan_rir(root: Path, names: list[str]) -> Layout:
    """Select every file as a room impulse response for training."""
    return Layout(pd.DataFrame({"wav": names, "split": "train"}))
