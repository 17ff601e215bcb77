"""Matching the files of a clean, a noisy and several enhanced directories by name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from dse_sb.audio import AudioInfo, find_audio_files, read_audio, read_audio_info, resample_audio
from dse_sb.audio.formats import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from dse_sb.errors import AudioError, CorpusError
from dse_sb.evaluation.scoring import ENHANCED, NOISY, Recording

CLEAN = "clean"
LENGTH_TOLERANCE_SECONDS = 0.25
# One hour of stereo at 48 kHz. It bounds one file, and all files of one directory that are in memory together.
MAX_SAMPLE_COUNT = 3600 * 48000 * 2


@dataclass
class FileGroup:
    """The paths of one file's versions by role (`CLEAN`, `NOISY` or a system's name). The first is the reference."""

    name: str
    paths: dict[str, Path]
    sample_count: int = 0
    adjustments: list[str] = field(default_factory=list)

    def check_headers(self) -> None:
        """Record the differences that `read_recording` removes, and raise `AudioError` for any other."""
        infos = {path: read_audio_info(path) for path in self.paths.values()}
        reference_path, reference = next(iter(infos.items()))
        self.sample_count = reference.frame_count * reference.channel_count
        for path, info in infos.items():
            check_limits(path, info)
            difference = f"{path} has {describe_audio(info)}, but {reference_path} has {describe_audio(reference)}"
            excess_seconds = abs(info.frame_count / info.sample_rate - reference.frame_count / reference.sample_rate)
            if info.channel_count != reference.channel_count:
                raise AudioError(f"unequal channel counts: {difference}")
            if excess_seconds > LENGTH_TOLERANCE_SECONDS:
                raise AudioError(f"the lengths differ by more than {LENGTH_TOLERANCE_SECONDS} s: {difference}")
            if info.sample_rate != reference.sample_rate:
                self.adjustments.append(f"unequal sample rates, converted to the reference's: {difference}")
            if excess_seconds > 0.999 / min(info.sample_rate, reference.sample_rate):
                self.adjustments.append(f"unequal lengths, cut to the shortest: {difference}")

    def read_recording(self) -> Recording:
        """Read all versions at the reference's sample rate, cut to their common length."""
        audio = {role: read_audio(path) for role, path in self.paths.items()}
        sample_rate = next(iter(audio.values()))[1]
        for role, (waveform, _) in audio.items():
            if not np.isfinite(waveform).all():
                raise AudioError(f"{self.paths[role]} has NaN or infinite samples")
        waveforms = {role: resample_audio(waveform, rate, sample_rate) for role, (waveform, rate) in audio.items()}
        frame_count = min(map(len, waveforms.values()))
        signals = {role: waveform[:frame_count] for role, waveform in waveforms.items()}
        return Recording(self.name, sample_rate, signals.pop(CLEAN, None), signals)


def describe_audio(info: AudioInfo) -> str:
    """Return the length, sample rate and channel count in `info` as text."""
    channels = f" in {info.channel_count} channels" if info.channel_count > 1 else ""
    return f"{info.frame_count} samples at {info.sample_rate} Hz{channels}"


def check_limits(path: Path, info: AudioInfo) -> None:
    """Raise `AudioError` if the file is empty or past the limits on size and sample rate."""
    if not info.frame_count:
        raise AudioError(f"{path} has no samples")
    if info.frame_count * info.channel_count > MAX_SAMPLE_COUNT:
        raise AudioError(f"{path} has {describe_audio(info)}; the limit is {MAX_SAMPLE_COUNT} in all: split it")
    if not MIN_SAMPLE_RATE <= info.sample_rate <= MAX_SAMPLE_RATE:
        raise AudioError(f"{path} has {describe_audio(info)}, outside {MIN_SAMPLE_RATE}-{MAX_SAMPLE_RATE} Hz")


def name_systems(directories: Sequence[Path]) -> dict[str, Path]:
    """Name a single directory `ENHANCED`, and several by the fewest trailing path components that tell them apart."""
    if len(directories) == 1:
        return {ENHANCED: directories[0]}
    components = [directory.absolute().parts for directory in directories]
    for count in range(1, max(map(len, components), default=1) + 1):
        names = [PurePosixPath(*parts[-count:]).as_posix() for parts in components]
        if len({CLEAN, NOISY, *names}) == len(names) + 2:
            return dict(zip(names, directories, strict=True))
    raise CorpusError(f"an enhanced directory is given twice: {', '.join(map(str, directories))}")


def index_directory(directory: Path) -> dict[str, Path]:
    """Return the audio files under `directory` by relative path."""
    if not directory.is_dir():
        raise CorpusError(f"{directory} is not a directory")
    if not (paths := find_audio_files(directory)):
        raise CorpusError(f"{directory} contains no audio files")
    return {path.relative_to(directory).as_posix(): path for path in paths}


def match_files(directories: dict[str, Path]) -> tuple[list[FileGroup], dict[str, str]]:
    """Return the groups of files with one relative path in all `directories`, and why each other file is skipped.

    The extension is ignored, unless it alone distinguishes two files of a directory.
    """
    listings = {role: index_directory(directory) for role, directory in directories.items()}
    stem_counts = [Counter(name.rpartition(".")[0] for name in index) for index in listings.values()]
    candidates: dict[tuple[str, str], FileGroup] = {}
    for role, index in listings.items():
        for name, path in index.items():
            stem, _, extension = name.rpartition(".")
            key = stem, extension if any(counts[stem] > 1 for counts in stem_counts) else ""
            candidates.setdefault(key, FileGroup(name, {})).paths[role] = path
    groups, skipped = [], {}
    for group in candidates.values():
        if missing := [str(directory) for role, directory in directories.items() if role not in group.paths]:
            skipped[group.name] = f"no file of this name in {', '.join(missing)}"
            continue
        try:
            group.check_headers()
            groups.append(group)
        except AudioError as error:
            skipped[group.name] = str(error)
    return groups, skipped
