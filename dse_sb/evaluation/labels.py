"""Attaches the conditions and the transcripts that come with a test set to its files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dse_sb.corpora.conditions import read_conditions
from dse_sb.errors import CorpusError
from dse_sb.evaluation.file_groups import FileGroup
from dse_sb.evaluation.recordings import CLEAN
from dse_sb.evaluation.transcripts import read_transcripts

VOICEBANK_DIRECTORY_NAME, VOICEBANK_LOG_NAME = "noisy_testset_wav", "log_testset.txt"
VOICEBANK_TRANSCRIPTS_NAME = "testset_txt"


def add_conditions(
    groups: Sequence[FileGroup], skipped_names: Iterable[str], path: Path | None, noisy_directory: Path | None
) -> None:
    """Set the conditions of `groups` from `path`, by default from VoiceBank-DEMAND's log beside `noisy_directory`."""
    if path is None and noisy_directory and noisy_directory.name == VOICEBANK_DIRECTORY_NAME:
        path = next(noisy_directory.parent.glob(VOICEBANK_LOG_NAME), None)
    if path is None:
        return
    conditions = read_conditions(path, [*(group.name for group in groups), *skipped_names])
    if not any(group.name in conditions for group in groups):
        raise CorpusError(f"{path} names none of the evaluated files, such as {groups[0].name}")
    for group in groups:
        if group.name in conditions:
            group.conditions["noise_type"], group.conditions["snr_db"] = conditions[group.name]


def add_transcripts(groups: Sequence[FileGroup], path: Path | None, directories: Mapping[str, Path]) -> bool:
    """Set the transcripts of `groups` from `path`, by default from the files beside the audio in `directories`.

    Return False if there is none, so that the words recognized in the clean references take their place.
    """
    sources = [path] if path else list(directories.values())
    sources += [item.with_name(VOICEBANK_TRANSCRIPTS_NAME) for item in sources if item.name == VOICEBANK_DIRECTORY_NAME]
    transcripts: dict[str, str] = {}
    for source in sources:
        if source == path or source.is_dir():
            transcripts = read_transcripts(source, [group.name for group in groups]) | transcripts
    if path and not transcripts:
        raise CorpusError(f"{path} has no transcript of any evaluated file, such as {groups[0].name}")
    if not transcripts and not any(group.transcript for group in groups):
        if CLEAN not in groups[0].paths:
            raise CorpusError(f"wer needs --transcripts or --clean: {groups[0].name} has no transcript beside it")
        return False
    for group in groups:
        group.transcript = transcripts.get(group.name, group.transcript or "")
    return True
