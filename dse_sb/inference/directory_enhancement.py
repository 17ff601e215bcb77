"""Enhancement of a directory tree, with several files in progress at once."""

import logging
import os
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from tqdm import tqdm

from dse_sb.audio import find_audio_names
from dse_sb.audio.formats import AUDIO_SUFFIXES, VIDEO_SUFFIXES, get_fallback_suffix
from dse_sb.errors import AudioError, DseError
from dse_sb.files import write_atomically
from dse_sb.inference.enhancer import Enhancer
from dse_sb.inference.file_enhancement import FileOptions, check_output_path, enhance_file

logger = logging.getLogger(__name__)

MEDIA_SUFFIXES = AUDIO_SUFFIXES | VIDEO_SUFFIXES
# The extended attribute that tells an untouched output below the input directory from one of the user's files.
OUTPUT_ATTRIBUTE = "user.dse_sb.output"


@dataclass
class DirectoryResult:
    """What became of the files of a directory.

    Attributes:
        enhanced_count: Files that were enhanced without an error.
        skipped_count: Files whose output existed.
        errors: The message of each input that failed or is damaged.
        copied_count: Files that are neither audio nor video, and were copied.
        left_out_paths: Files that have no output, because of their suffix or because they are in the output directory.
    """

    enhanced_count: int = 0
    skipped_count: int = 0
    errors: dict[Path, str] = field(default_factory=dict)
    copied_count: int = 0
    left_out_paths: list[Path] = field(default_factory=list)


def is_media_file(path: Path) -> bool:
    """Return whether `path` has the suffix of an audio or video format."""
    return path.suffix.lower() in MEDIA_SUFFIXES


def plan_outputs(
    input_directory: Path, output_directory: Path, copy_other_files: bool
) -> tuple[dict[Path, Path], list[Path]]:
    """Return the output path of each input, and the files that are left out."""
    input_root, output_root = input_directory.resolve(), output_directory.resolve()
    if not input_root.is_dir():
        raise AudioError(f"{input_directory}: no such directory")
    if output_root.exists() and (not output_root.is_dir() or output_root.samefile(input_root)):
        raise AudioError(f"{output_directory}: the output of a directory must be another directory")
    all_names = names = [Path(name) for name in find_audio_names(input_directory, None)]
    is_nested = output_root.is_relative_to(input_root)
    nested_name = output_root.relative_to(input_root) if is_nested else None
    if nested_name:
        names = [name for name in names if not name.is_relative_to(nested_name)]
    if not any(map(is_media_file, names)):
        raise AudioError(f"{input_directory}: none of its {len(names)} files has an audio or video suffix")
    output_names, used_names = {}, set(names)
    for name in names if copy_other_files else filter(is_media_file, names):
        output_name, suffix = name, get_fallback_suffix(name) if is_media_file(name) else ""
        while suffix and output_name in used_names:
            output_name = output_name.with_name(output_name.name + suffix)
        output_names[name] = output_name
        used_names.add(output_name)
    planned_names = {*output_names, *(nested_name / name for name in output_names.values() if nested_name)}
    return (
        {input_directory / name: output_directory / output_name for name, output_name in output_names.items()},
        [input_directory / name for name in all_names if name not in planned_names],
    )


def get_file_identity(path: Path) -> tuple[int, int] | None:
    """Return the device and inode of `path`, which are the same under all of its names, or None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def get_fingerprint(path: Path) -> bytes:
    """Return a value that changes when the file `path` is written."""
    status = path.stat()
    return b"%d %d" % (status.st_size, status.st_mtime_ns)


def mark_output(path: Path) -> None:
    """Record that `path` is an output, where the file system has extended attributes."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(path, OUTPUT_ATTRIBUTE, get_fingerprint(path))


def is_untouched_output(path: Path) -> bool:
    """Return whether `path` has not changed since `mark_output`."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, OUTPUT_ATTRIBUTE) == get_fingerprint(path)
    return False


def check_inputs_are_kept(input_paths: Sequence[Path], output_paths: Sequence[Path]) -> None:
    """Raise `AudioError` if an output is also an input, as nested directories and links can make it."""
    existing = {path: identity for path in output_paths if (identity := get_file_identity(path))}
    input_identities = set(map(get_file_identity, input_paths)) if existing else set()
    for path, identity in existing.items():
        if identity in input_identities:
            raise AudioError(f"{path} is an input, which is never overwritten: choose another output directory")


def check_nested_files_are_kept(input_root: Path, output_paths: Sequence[Path]) -> None:
    """Raise `AudioError` if an output would replace a file of the user's below the resolved directory `input_root`."""
    for path in output_paths:
        if path.exists() and path.resolve().is_relative_to(input_root) and not is_untouched_output(path):
            raise AudioError(
                f"{path} is below the input directory and is not known to be an untouched output, so it is never "
                "overwritten: remove it, or choose an output directory outside the input directory"
            )


def get_size(path: Path) -> int:
    """Return the size of `path`, or 0 for a broken link."""
    return path.stat().st_size if path.exists() else 0


def copy_file(input_path: Path, output_path: Path, overwrite: bool) -> None:
    """Copy `input_path` atomically, under the rules that apply to an enhanced file."""
    check_output_path(input_path, output_path, overwrite)
    with write_atomically(output_path) as temporary_path:
        shutil.copy(input_path, temporary_path)


def enhance_directory(
    enhancer: Enhancer,
    input_directory: str | Path,
    output_directory: str | Path,
    *,
    sample_rate: int | None = None,
    overwrite: bool = False,
    skip_existing: bool = False,
    loudness_lufs: float | None = None,
    audio_tracks: Sequence[int] | None = None,
    copy_other_files: bool = False,
    rank: int = 0,
    world_size: int = 1,
) -> DirectoryResult:
    """Mirror the audio and video files of `input_directory`, enhanced. A failing file is logged, and the rest go on.

    With `copy_other_files`, transcripts and all other files are copied too. Of `world_size` processes that make this
    call, each takes the share of its `rank`. The other arguments are those of `Enhancer.enhance_file`.
    """
    options, input_root = (
        FileOptions(sample_rate, overwrite, loudness_lufs, audio_tracks),
        Path(input_directory).resolve(),
    )
    outputs, left_out_paths = plan_outputs(Path(input_directory), Path(output_directory), copy_other_files)
    sizes = {path: get_size(path) for path in outputs}
    # The largest come first, so that no thread or rank starts a long file last.
    share = sorted(outputs, key=lambda path: -sizes[path])[rank::world_size]
    paths = [path for path in share if not (skip_existing and outputs[path].exists())]
    check_inputs_are_kept([*outputs, *left_out_paths], [outputs[path] for path in share])
    if overwrite:
        check_nested_files_are_kept(input_root, [outputs[path] for path in paths])
    result = DirectoryResult(skipped_count=len(share) - len(paths), left_out_paths=left_out_paths[rank::world_size])
    cancellation, total_size = Event(), sum(sizes[path] for path in paths if is_media_file(path))

    def process_file(path: Path) -> None:
        output_path, previous_identity = outputs[path], get_file_identity(outputs[path])
        try:
            if is_media_file(path):
                # A file that is most of the work gets most of the threads.
                thread_count = max(round(enhancer.thread_count * sizes[path] / max(total_size, 1)), 1)
                enhance_file(enhancer.enhance_blocks, path, output_path, options, thread_count, cancellation)
            else:
                copy_file(path, output_path, overwrite)
        finally:
            is_written = get_file_identity(output_path) != previous_identity
            if is_written and output_path.resolve().is_relative_to(input_root):
                mark_output(output_path)

    executor = ThreadPoolExecutor(enhancer.thread_count)
    try:
        futures = {executor.submit(process_file, path): path for path in paths}
        for future in tqdm(
            as_completed(futures), "enhance", len(futures), unit="file", disable=None if rank == 0 else True
        ):
            path = futures[future]
            if (error := future.exception()) is None:
                result.enhanced_count += is_media_file(path)
                result.copied_count += not is_media_file(path)
                continue
            result.errors[path] = str(error) if isinstance(error, DseError) else f"{path}: {error}"
            with tqdm.external_write_mode():
                logger.error("%s", result.errors[path])
    finally:
        cancellation.set()
        executor.shutdown(cancel_futures=True)
    return result
