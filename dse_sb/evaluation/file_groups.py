"""The files that are versions of one recording: found in directories or in a manifest, and read in blocks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from dse_sb.audio import find_audio_names, open_reader, read_audio, read_audio_info
from dse_sb.audio.formats import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from dse_sb.corpora.matching import match_names
from dse_sb.corpora.table import read_table
from dse_sb.errors import AudioError, CorpusError, SettingError
from dse_sb.evaluation.recordings import CLEAN, ENHANCED, NOISY, Audio, Conditions, RecordingVersions, TimeSpan
from dse_sb.evaluation.transcripts import TEXT_COLUMNS
from dse_sb.evaluation.waveforms import BLOCK_SAMPLES, WaveformStore

LENGTH_TOLERANCE_SECONDS = 0.25


@dataclass
class FileGroup:
    """The paths of one recording's versions by role. The first is the reference, and `span` selects a part of each."""

    name: str
    paths: dict[str, Path]
    span: TimeSpan | None = None
    conditions: Conditions = field(default_factory=dict)
    transcript: str | None = None

    def read_recording(self, store: WaveformStore) -> RecordingVersions:
        """Read all versions. Raises `AudioError` for a difference between them that scoring cannot remove."""
        reference_role, reference_path = next(iter(self.paths.items()))
        span = self.span
        if span and not span[0]:
            info = read_audio_info(reference_path)
            span = None if round(span[1] * info.sample_rate) == info.frame_count else span
        audio = {role: read_version(path, span, store) for role, path in self.paths.items()}
        reference, adjustments = audio[reference_role], []
        reference_text = f"{reference_path} has {describe_audio(reference)}"
        for role, version in audio.items():
            difference = f"{self.paths[role]} has {describe_audio(version)}, but {reference_text}"
            first_seconds, second_seconds = (len(item.channels[0]) / item.sample_rate for item in (version, reference))
            if len(version.channels) != len(reference.channels):
                raise AudioError(f"unequal channel counts: {difference}")
            if (excess_seconds := abs(first_seconds - second_seconds)) > LENGTH_TOLERANCE_SECONDS:
                raise AudioError(f"the lengths differ by more than {LENGTH_TOLERANCE_SECONDS} s: {difference}")
            if version.sample_rate != reference.sample_rate:
                adjustments.append(f"unequal sample rates, converted to the reference's: {difference}")
            if excess_seconds > 0.999 / min(version.sample_rate, reference.sample_rate):
                adjustments.append(f"unequal lengths, cut to the shortest: {difference}")
        return RecordingVersions(self.name, audio, self.conditions, self.transcript, adjustments)


def read_version(path: Path, span: TimeSpan | None, store: WaveformStore) -> Audio:
    """Read `span` of `path`, or all of it. Raises `AudioError` if it is damaged, empty or not finite."""

    def check_blocks(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        for block in blocks:
            if not np.isfinite(block).all():
                raise AudioError(f"{path} has NaN or infinite samples")
            yield block

    with ExitStack() as stack:
        audio_format, blocks = stack.enter_context(open_reader(path))
        if not MIN_SAMPLE_RATE <= (sample_rate := audio_format.sample_rate) <= MAX_SAMPLE_RATE:
            raise AudioError(
                f"{path} has a sample rate of {sample_rate} Hz, outside {MIN_SAMPLE_RATE}-{MAX_SAMPLE_RATE}"
            )
        if span:
            start, stop = (round(seconds * sample_rate) for seconds in span)
            starts = range(start, stop, BLOCK_SAMPLES)
            blocks = (read_audio(path, first, min(first + BLOCK_SAMPLES, stop))[0] for first in starts)
        channels = store.collect_channels(check_blocks(blocks), audio_format.channel_count)
    if not len(channels[0]):
        raise AudioError(f"{path} has no samples" + (f" from {span[0]:g} s" if span else ""))
    return Audio(channels, sample_rate)


def describe_audio(audio: Audio) -> str:
    """Return the length, sample rate and channel count of `audio` as text."""
    channels = f" in {len(audio.channels)} channels" if len(audio.channels) > 1 else ""
    return f"{len(audio.channels[0])} samples at {audio.sample_rate} Hz{channels}"


def name_systems(sources: Sequence[str | Path]) -> list[str]:
    """Name a single model or directory `ENHANCED`, and several by the fewest trailing path components that differ."""
    if len(sources) == 1:
        return [ENHANCED]
    components = [Path(os.path.normpath(Path(source).absolute())).parts for source in sources]
    for count in range(1, max(map(len, components), default=1) + 1):
        names = [PurePosixPath(*parts[-count:]).as_posix() for parts in components]
        if len({CLEAN, NOISY, *names}) == len(names) + 2:
            return names
    raise SettingError(f"a model or an enhanced directory is given twice: {', '.join(map(str, sources))}")


def list_audio_names(directory: Path) -> list[str]:
    """Return the relative paths of the audio files under `directory`, which must have one."""
    if not directory.is_dir():
        raise CorpusError(f"{directory} is not a directory")
    if not (names := find_audio_names(directory)):
        raise CorpusError(f"{directory} contains no audio files")
    return names


def match_directories(directories: Mapping[str, Path]) -> tuple[list[FileGroup], dict[str, str]]:
    """Return the groups that have a file in all `directories`, and by name why each other file is skipped."""
    matches, unmatched = match_names({role: list_audio_names(directory) for role, directory in directories.items()})
    groups = [
        FileGroup(match[NOISY], {role: directory / match[role] for role, directory in directories.items()})
        for match in matches
    ]
    skipped = {
        name: f"no file of this name in {', '.join(str(directories[role]) for role in missing_roles)}"
        for (_, name), missing_roles in unmatched.items()
    }
    return groups, skipped


def match_manifest(
    path: Path, data_root: Path | None, enhanced_directories: Mapping[str, Path]
) -> tuple[list[FileGroup], dict[str, str]]:
    """Return what `match_directories` returns for the rows of a manifest of pairs, each named by its `ID`.

    An enhanced directory has the layout of the noisy files below their common parent.
    """
    from dse_sb.corpora.manifest import read_manifest

    table = read_table(path, ("ID", "wav", "noisy_wav"), TEXT_COLUMNS)
    texts = next((table.columns[name] for name in TEXT_COLUMNS if name in table.columns), ())
    transcripts = dict(zip(table.columns["ID"], texts, strict=False))
    rows = read_manifest(path, data_root).to_dict("records")
    skipped = dict.fromkeys(table.columns["ID"], "its clean file is missing or unreadable")
    parent = os.path.commonpath([Path(row["noisy_wav"]).parent for row in rows])
    noisy_names = {row["noisy_wav"]: Path(row["noisy_wav"]).relative_to(parent).as_posix() for row in rows}
    listings = {role: list_audio_names(directory) for role, directory in enhanced_directories.items()}
    matches, unmatched = match_names({NOISY: list(noisy_names.values()), **listings})
    matches_by_name, groups = {match[NOISY]: match for match in matches}, []
    for row in rows:
        if (match := matches_by_name.get(name := noisy_names[row["noisy_wav"]])) is None:
            missing = ", ".join(str(enhanced_directories[role]) for role in unmatched[NOISY, name])
            skipped[row["ID"]] = f"no file {name} in {missing}"
            continue
        del skipped[row["ID"]]
        paths = {CLEAN: Path(row["wav"]), NOISY: Path(row["noisy_wav"])}
        paths |= {role: directory / match[role] for role, directory in enhanced_directories.items()}
        span = row["start"] / row["sample_rate"], row["stop"] / row["sample_rate"]
        snr_db = row.get("snr_db", np.nan)
        conditions = {"snr_db": None if np.isnan(snr_db) else snr_db, "noise_type": row.get("noise_type") or None}
        groups.append(FileGroup(row["ID"], paths, span, conditions, transcripts.get(row["ID"])))
    return groups, skipped
