"""Writes the manifests of a corpus. The corpus itself is only read."""

import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import pandas as pd

from dse_sb.corpora import layouts
from dse_sb.corpora.bad_files import check_bad_files
from dse_sb.corpora.grouping import identify_recordings
from dse_sb.corpora.inspection import inspect_files
from dse_sb.corpora.labels import create_ids, sanitize_labels
from dse_sb.corpora.listing import compute_fingerprint, list_corpus
from dse_sb.corpora.output import check_output_directory, write_manifests
from dse_sb.corpora.pairs import check_noisy_files
from dse_sb.corpora.record import PreparationRecord, get_relative_path
from dse_sb.corpora.splitting import segment_long_rows, split_noise, split_speech
from dse_sb.corpora.summary import PreparationSummary
from dse_sb.errors import CorpusError, SettingError

Scanner = Callable[[Path, list[str]], layouts.Layout]
KINDS: dict[str, tuple[str, Scanner]] = {
    "librispeech": ("speech", layouts.scan_librispeech),
    "voicebank": ("speech", layouts.scan_voicebank),
    "speech": ("speech", layouts.scan_speech),
    "demand": ("noise", layouts.scan_demand),
    "noise": ("noise", layouts.scan_noise),
    "rir": ("rir", layouts.scan_rir),
}


def select_usable_files(root: Path, layout: layouts.Layout) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the rows of the usable files, with their properties, and the reason for skipping each other file."""
    prefix = f"{root}{os.sep}"
    rows = layout.rows.join(inspect_files([prefix + name for name in layout.rows["wav"].tolist()]))
    if "noisy_wav" in rows:
        rows["error"] = check_noisy_files(prefix, rows)
    is_bad = rows["error"] != ""
    skipped = dict(zip(rows.loc[is_bad, "wav"], rows.loc[is_bad, "error"], strict=True)) | layout.skipped
    check_bad_files(root, skipped, len(rows) + len(layout.skipped))
    rows = rows[~is_bad].rename(columns={"frame_count": "stop"}).assign(start=0)
    return rows.assign(
        **{name: sanitize_labels(rows[name]) for name in ("speaker", "noise_type") if name in rows}
    ), skipped


def prepare_files(
    role: str,
    scan_layout: Scanner,
    root: Path,
    names: list[str],
    output_directory: Path,
    overwrite: bool = False,
    by_environment: bool | None = None,
    trained_names: Collection[str] | None = None,
) -> PreparationSummary:
    """Write the manifests and the record of the audio files `names`, which are relative to the absolute `root`."""
    if not overwrite:
        check_output_directory(output_directory, role)
    fingerprint, layout = compute_fingerprint(root, names), scan_layout(root, names)
    rows, skipped = select_usable_files(root, layout)
    is_trained = rows["wav"].isin(set(trained_names or ()))
    rows = rows.assign(recording=identify_recordings(rows), is_trained=is_trained, is_partial=False)
    if role == "noise":
        rows, method = split_noise(rows, by_environment)
    elif role == "rir":
        method = "none; impulse responses serve training only"
    elif layout.is_test_set:
        method = "none; this is the test set alone, and training also needs clean_trainset_28spk_wav and its noisy side"
    else:
        rows, method = split_speech(rows)
        rows = segment_long_rows(rows)
    rows = rows.reset_index(drop=True)
    rows = rows.assign(ID=create_ids(rows), duration=(rows["stop"] - rows["start"]) / rows["sample_rate"])
    record = PreparationRecord(
        str(root.resolve()),
        get_relative_path(root, output_directory),
        is_automatic=trained_names is not None,
        fingerprint=fingerprint,
        skipped=skipped,
        has_ffmpeg_lengths=True,
    )
    record = write_manifests(root, output_directory, role, rows, record)
    unused_count = len(names) - len(layout.rows) * (1 + ("noisy_wav" in rows)) - len(layout.skipped)
    return PreparationSummary(role, root, output_directory, rows, method, record, unused_count)


def prepare_corpus(
    kind: str,
    root: str | Path,
    output_directory: str | Path,
    *,
    speaker_pattern: str | None = None,
    overwrite: bool = False,
    by_environment: bool | None = None,
    trained_names: Collection[str] | None = None,
) -> PreparationSummary:
    """Write the manifests of the corpus in `root`. `kind` is a key of `KINDS`.

    Args:
        kind: The layout of the corpus.
        root: Its directory, which is only read.
        output_directory: Receives the manifests and their record.
        speaker_pattern: For "speech", a regular expression whose first group finds the speaker in a relative path.
        overwrite: Also replace manifests that the user wrote or edited.
        by_environment: True holds out whole noise types, and False divides every long recording by time. None does
            the latter, except for the noise of the VoiceBank-DEMAND test set, which it keeps for testing.
        trained_names: Passed by a training run that prepares its own manifests. These relative paths, its previous
            training split, stay in that split.
    """
    if kind not in KINDS:
        raise SettingError(f"kind is {kind!r}, expected one of {', '.join(KINDS)}")
    role, scan_layout = KINDS[kind]
    if speaker_pattern is not None:
        if kind != "speech":
            raise SettingError(f"speaker_pattern has no effect on a corpus of the kind {kind!r}")
        scan_layout = partial(layouts.scan_speech, speaker_pattern=speaker_pattern)
    if by_environment and role != "noise":
        raise SettingError(f"by_environment has no effect on a corpus of the kind {kind!r}")
    root = Path(root).absolute()
    names = list_corpus(root)
    return prepare_files(
        role, scan_layout, root, names, Path(output_directory), overwrite, by_environment, trained_names
    )


def prepare_pairs(
    clean_directory: str | Path,
    noisy_directory: str | Path,
    output_directory: str | Path,
    *,
    speaker_pattern: str | None = None,
    overwrite: bool = False,
) -> PreparationSummary:
    """Write the manifests of a paired corpus. `$data_root` is the deepest directory that contains both sides."""
    directories = [Path(os.path.abspath(path)) for path in (clean_directory, noisy_directory)]  # noqa: PTH100
    side_names = [list_corpus(directory) for directory in directories]
    if directories[0].samefile(directories[1]) or directories[0].drive != directories[1].drive:
        raise CorpusError(f"{clean_directory} and {noisy_directory} must be two different directories on one drive")
    root = Path(os.path.commonpath(directories))
    prefixes = ["".join(f"{part}/" for part in directory.relative_to(root).parts) for directory in directories]
    names = sorted({prefix + name for prefix, side in zip(prefixes, side_names, strict=True) for name in side})
    layout = layouts.scan_pairs(names, prefixes[0], prefixes[1], speaker_pattern)
    return prepare_files("speech", lambda *_: layout, root, names, Path(output_directory), overwrite)
