"""Infers the speaker of each file from its relative path, and refuses paths that allow conflicting readings."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from dse_sb.corpora.grouping import join_labels
from dse_sb.corpora.labels import UNKNOWN, get_stem, parse_directories
from dse_sb.corpora.librispeech import UTTERANCE_PATTERN
from dse_sb.errors import CorpusError, SettingError

MIN_SPEAKER_COUNT, MAX_FIELD_COUNT = 3, 4
SPEAKER_WORDS = "spk|speaker|actor|talker|subject|voice"
SPEAKER_ID_PATTERN = re.compile(rf"(?:p|id|{SPEAKER_WORDS})[-_ ]?\d+", re.IGNORECASE)
DATE_PATTERN = re.compile(r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d")
OCCASION_PATTERN = re.compile(
    r"(?:session|sess?|take|day|week|mic|channel|ch|chapter|book|part|batch|disc|cd|utt|sentence|clip|rec|recording)"
    r"[-_ ]?\d+|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|" + DATE_PATTERN.pattern,
    re.IGNORECASE,
)
FIELD_PATTERN = re.compile(rf"{DATE_PATTERN.pattern}(?!\d)|(?:{SPEAKER_WORDS})[-_ ]\d+|[^-_ ]+", re.IGNORECASE)
# What file managers append to the name of a copy.
COPY_PATTERN = re.compile(r"(?:[-_ ]+copy(?: ?\(?\d+\)?)?| ?\(\d+\))$")


class Candidate(NamedTuple):
    """A part of the path that may be the speaker. `values` has it for each file, or "" for a file that lacks it."""

    source: str
    values: list[str]
    distinct_values: set[str]

    def matches_pattern(self, pattern: re.Pattern[str]) -> bool:
        """Return whether every value matches `pattern`."""
        return all(map(pattern.fullmatch, self.distinct_values))

    def is_counter(self) -> bool:
        """Return whether the values count from 0 or 1, as the numbers of takes do."""
        if not all(value.isdecimal() and len(value) < 10 for value in self.distinct_values):
            return False
        numbers = set(map(int, self.distinct_values))
        return min(numbers) <= 1 and max(numbers) - min(numbers) < 2 * len(numbers)

    def describe_values(self) -> str:
        """Return the source and some values, as text."""
        return f"{self.source} ({', '.join(sorted(self.distinct_values)[:3])})"


def list_candidates(names: list[str], directories: list[tuple[str, ...]]) -> Iterator[Candidate]:
    """Yield each directory level, and then the first fields of the file names, of which the last is never a speaker."""

    def select_column(source: str, rows: list[tuple[str, ...]] | list[list[str]], index: int) -> Candidate:
        values = [row[index] if index < len(row) else "" for row in rows]
        return Candidate(f"{source} {index + 1}", values, set(values) - {""})

    for depth in range(max(map(len, directories))):
        yield select_column("directory level", directories, depth)
    stems = list(map(get_stem, names))
    # A name of one field may be a speaker and a number, as `alice01` is.
    fields = [
        FIELD_PATTERN.findall(stem)[:-1] or ([] if parts else re.findall(r"^(\D+)\d+$", stem))
        for stem, parts in zip(stems, directories, strict=True)
    ]
    for index in range(min(MAX_FIELD_COUNT, max(map(len, fields)))):
        candidate = select_column("file name field", fields, index)
        is_number = index > 0 and all(value.isdecimal() for value in candidate.distinct_values)
        if not is_number and len(candidate.distinct_values) < len(names):
            yield candidate


def get_labels(candidate: Candidate, directories: list[tuple[str, ...]]) -> list[str]:
    """Return the values of `candidate`. A file that lacks one has its directory's name, if it has a directory."""
    pairs = zip(candidate.values, directories, strict=True)
    return [value or (parts[-1] if parts else UNKNOWN) for value, parts in pairs]


def infer_speakers(names: list[str], directories: list[tuple[str, ...]]) -> tuple[list[str], list[str]]:
    """Return each file's speaker and group. No other plausible reading of the paths has a speaker in two groups."""
    candidates, unknown = list(list_candidates(names, directories)), [UNKNOWN] * len(names)
    plausible = [
        candidate
        for candidate in candidates
        if candidate.matches_pattern(SPEAKER_ID_PATTERN)
        or (len(candidate.distinct_values) > 1 and not candidate.matches_pattern(OCCASION_PATTERN))
    ]
    first = next((candidate for candidate in candidates if len(candidate.distinct_values) >= MIN_SPEAKER_COUNT), None)
    chosen = next((candidate for candidate in plausible if len(candidate.distinct_values) >= MIN_SPEAKER_COUNT), first)
    if chosen is None:
        speakers = get_labels(plausible[0], directories) if plausible else unknown
        return speakers, speakers
    labels, is_speaker = get_labels(chosen, directories), chosen in plausible
    is_certain = chosen.matches_pattern(SPEAKER_ID_PATTERN)
    rivals = [
        candidate
        for candidate in plausible
        if candidate is not chosen
        and (
            candidate.matches_pattern(SPEAKER_ID_PATTERN)
            or not is_speaker
            or (not is_certain and len(candidate.distinct_values) >= MIN_SPEAKER_COUNT and not candidate.is_counter())
        )
    ]
    # A directory and a file name that agree confirm each other.
    if is_speaker and any(candidate.values == chosen.values for candidate in rivals):
        rivals = []
    for rival in rivals:
        if len(set(join_labels(labels, rival.values))) < MIN_SPEAKER_COUNT:
            raise create_ambiguity_error(names, chosen, rival)
    return labels if is_speaker else unknown, join_labels(labels, *(rival.values for rival in rivals))


def create_ambiguity_error(names: list[str], *candidates: Candidate) -> CorpusError:
    """Return the error for two readings, each of which puts the speakers of the other in several splits."""
    name = next(name for name, value in zip(names, candidates[1].values, strict=True) if value)
    return CorpusError(
        f"the speaker of {name} is ambiguous: it may be {' or '.join(map(Candidate.describe_values, candidates))}, "
        "and a split by one would mix the other. Run `dse-sb prepare` with --speaker-pattern, a regular expression "
        "whose group is the speaker: '^([^/]+)/' for the top directory, '([^/_]+)_[^/]*$' for the file name up to _"
    )


def match_speakers(names: list[str], speaker_pattern: str) -> list[str]:
    """Return the first group of `speaker_pattern`, or else its whole match, in each of `names`."""
    try:
        pattern = re.compile(speaker_pattern)
    except re.PatternError as error:
        raise SettingError(f"--speaker-pattern {speaker_pattern!r} is not a regular expression: {error}") from error
    speakers = [(match and match[min(pattern.groups, 1)]) or "" for match in map(pattern.search, names)]
    if "" in speakers:
        raise SettingError(f"--speaker-pattern {speaker_pattern!r} finds no speaker in {names[speakers.index('')]}")
    return speakers


def label_speech(names: list[str], speaker_pattern: str | None = None) -> pd.DataFrame:
    """Return `wav`, `speaker`, `group` and `split` for each of `names`. The files of a group stay in one split."""
    splits, directories = parse_directories(names)
    matches = [UTTERANCE_PATTERN.fullmatch(name.rpartition("/")[2]) for name in names]
    speakers = [match["speaker"] if match else "" for match in matches]
    if speaker_pattern is not None:
        speakers = match_speakers(names, speaker_pattern)
    groups = speakers.copy()
    if indices := [index for index, speaker in enumerate(speakers) if not speaker]:
        inferred = infer_speakers([names[i] for i in indices], [directories[i] for i in indices])
        for index, speaker, group in zip(indices, *inferred, strict=True):
            speakers[index], groups[index] = speaker, group
    originals = {group: COPY_PATTERN.sub("", group.casefold()) for group in set(groups)}
    groups = join_labels(groups, map(originals.get, groups))
    return pd.DataFrame({"wav": names, "speaker": speakers, "group": groups, "split": splits})
