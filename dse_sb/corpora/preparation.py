"""Writes the manifests of a corpus. The corpus itself is only read."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from dse_sb.corpora import layouts
from dse_sb.corpora.bad_files import check_bad_files
from dse_sb.corpora.inspection import inspect_files
from dse_sb.corpora.labels import create_ids, sanitize_labels
from dse_sb.corpora.listing import compute_fingerprint, list_corpus
from dse_sb.corpora.manifest import write_legacy_manifest, write_manifest
from dse_sb.corpora.pairs import check_noisy_files
from dse_sb.corpora.record import (
    ADD_NOISE_NAME,
    ADD_REVERB_NAME,
    SPLITS,
    Record,
    compute_checksum,
    get_manifest_name,
    write_record,
)
from dse_sb.corpora.splitting import segment_long_rows, split_noise, split_speech
from dse_sb.corpora.summary import Summary
from dse_sb.errors import CorpusError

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


def write_manifests(directory: Path, role: str, rows: pd.DataFrame) -> list[str]:
    """Replace the `role` manifests in `directory`, and return the names of the new ones."""
    if role == "rir":
        write_legacy_manifest(directory / ADD_REVERB_NAME, rows)
        return [ADD_REVERB_NAME]
    names = []
    for split in SPLITS:
        name, split_rows = get_manifest_name(role, split), rows[rows["split"] == split]
        if split_rows.empty:
            (directory / name).unlink(missing_ok=True)
        else:
            write_manifest(directory / name, split_rows)
            names.append(name)
    if role == "noise":
        write_legacy_manifest(directory / ADD_NOISE_NAME, rows[rows["split"] == "train"])
        names.append(ADD_NOISE_NAME)
    return names


def prepare_files(
    role: str,
    scan_layout: Scanner,
    root: Path,
    names: list[str],
    output_directory: Path,
    by_environment: bool = False,
    trained_names: Collection[str] | None = None,
) -> Summary:
    """Write the manifests and the record of the audio files `names`, which are relative to the absolute `root`."""
    fingerprint, layout = compute_fingerprint(root, names), scan_layout(root, names)
    rows, skipped = select_usable_files(root, layout)
    rows["is_trained"] = rows["wav"].isin(set(trained_names or ()))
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
    real_root, real_directory = root.resolve(), output_directory.resolve()
    relative_root = os.path.relpath(real_root, real_directory) if real_root.drive == real_directory.drive else real_root
    record = Record(str(real_root), Path(relative_root).as_posix(), is_automatic=trained_names is not None)
    # An interruption leaves this record without checksums, so old and new splits are never used together.
    write_record(output_directory, role, record)
    manifest_names = write_manifests(output_directory, role, rows)
    checksums = {name: compute_checksum(output_directory / name) for name in manifest_names}
    record = replace(record, fingerprint=fingerprint, checksums=checksums, skipped=skipped)
    write_record(output_directory, role, record)
    unused_count = len(names) - len(layout.rows) * (1 + ("noisy_wav" in rows)) - len(layout.skipped)
    return Summary(role, root, output_directory, rows, method, record, unused_count)


def prepare_corpus(
    kind: str,
    root: str | Path,
    output_directory: str | Path,
    *,
    by_environment: bool = False,
    trained_names: Collection[str] | None = None,
) -> Summary:
    """Write the manifests of the corpus in `root`. `kind` is a key of `KINDS`.

    `by_environment` holds out whole noise types. A training run that prepares its own manifests passes
    `trained_names`, the relative paths in its previous training split, and these files stay in that split.
    """
    root = Path(root).absolute()
    return prepare_files(*KINDS[kind], root, list_corpus(root), Path(output_directory), by_environment, trained_names)


def prepare_pairs(clean_directory: str | Path, noisy_directory: str | Path, output_directory: str | Path) -> Summary:
    """Write the manifests of a paired corpus. `$data_root` is the deepest directory that contains both sides."""
    directories = [Path(os.path.abspath(path)) for path in (clean_directory, noisy_directory)]  # noqa: PTH100
    side_names = [list_corpus(directory) for directory in directories]
    if directories[0].samefile(directories[1]) or directories[0].drive != directories[1].drive:
        raise CorpusError(f"{clean_directory} and {noisy_directory} must be two different directories on one drive")
    root = Path(os.path.commonpath(directories))
    prefixes = ["".join(f"{part}/" for part in directory.relative_to(root).parts) for directory in directories]
    names = sorted({prefix + name for prefix, side in zip(prefixes, side_names, strict=True) for name in side})
    return prepare_files("speech", lambda *_: layouts.scan_pairs(names, *prefixes), root, names, Path(output_directory))
