"""The JSON record beside prepared manifests: their format version, their corpus, and the files that were skipped."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from dse_sb.errors import CorpusError
from dse_sb.files import write_atomically

FORMAT_VERSION = 1
SPLITS = ("train", "valid", "test")
ADD_NOISE_NAME, ADD_REVERB_NAME = "add_noise.csv", "add_reverb.csv"


@dataclass(frozen=True)
class PreparationRecord:
    """`relative_data_root` starts at the manifest directory, and `is_automatic` marks a training run's manifests.

    `checksums` maps each manifest's name to its SHA-256. It is empty until all manifests are written. Until
    then, `interrupted_checksums` has those of the old and the new manifests, which are safe to replace.
    `has_ffmpeg_lengths` is false for version 0.4, which measured Ogg files with libsndfile.
    """

    data_root: str
    relative_data_root: str
    is_automatic: bool
    fingerprint: str = ""
    checksums: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    interrupted_checksums: list[str] = field(default_factory=list)
    has_ffmpeg_lengths: bool = False


def get_relative_path(path: Path, directory: Path) -> str:
    """Return the POSIX path that leads from `directory` to `path`, which is absolute if their drives differ."""
    path, directory = path.resolve(), directory.resolve()
    return (path.relative_to(directory, walk_up=True) if path.drive == directory.drive else path).as_posix()


def get_manifest_name(role: str, split: str) -> str:
    """Return the file name of a split's manifest. `role` is "speech" or "noise"."""
    return f"noise_{split}.csv" if role == "noise" else f"{split}.csv"


def get_role(manifest_path: Path) -> str:
    """Return "speech", "noise" or "rir", according to the name of a manifest."""
    if manifest_path.name.startswith(("noise", "add_noise")):
        return "noise"
    return "rir" if manifest_path.name.startswith("add_reverb") else "speech"


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_record_path(directory: Path, role: str) -> Path:
    """Return the path of the record of the `role` manifests in `directory`."""
    return directory / f"{role}_record.json"


def write_record(directory: Path, role: str, record: PreparationRecord) -> None:
    """Write the record of the `role` manifests in `directory`."""
    with write_atomically(get_record_path(directory, role)) as path:
        path.write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(record)}, indent=2) + "\n", "utf-8")


def read_record(directory: Path, role: str) -> PreparationRecord | None:
    """Return the record of the `role` manifests in `directory`, or None if they have none."""
    path = get_record_path(directory, role)
    if not path.exists():
        return None
    try:
        fields = dict(json.loads(path.read_bytes()))
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise CorpusError(f"{path}: manifest format {version} is newer than {FORMAT_VERSION}; upgrade dse-sb")
        return PreparationRecord(**fields)
    except (ValueError, KeyError, TypeError) as error:
        raise CorpusError(f"{path} is damaged ({error}); delete it, or run `dse-sb prepare --overwrite`") from error
