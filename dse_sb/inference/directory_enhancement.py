"""Enhancement of a directory tree, with one file per thread."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from tqdm import tqdm

from dse_sb.audio import find_audio_names
from dse_sb.audio.formats import AUDIO_SUFFIXES, VIDEO_SUFFIXES, WRITABLE_SUFFIXES
from dse_sb.errors import AudioError, DseError
from dse_sb.inference.enhancer import Enhancer
from dse_sb.inference.file_enhancement import enhance_file
from dse_sb.inference.samples import check_sample_rate

logger = logging.getLogger(__name__)


@dataclass
class DirectoryResult:
    """The numbers of files that were enhanced and skipped, and the error message of each input that failed."""

    enhanced_count: int = 0
    skipped_count: int = 0
    errors: dict[Path, str] = field(default_factory=dict)


def plan_outputs(input_directory: Path, output_directory: Path) -> dict[Path, Path]:
    """Return the output path of each audio or video file. A format that cannot be written becomes WAV or Matroska."""
    input_root, output_root = input_directory.resolve(), output_directory.resolve()
    if not input_root.is_dir():
        raise AudioError(f"{input_directory}: no such directory")
    if output_root.exists() and (not output_root.is_dir() or output_root.samefile(input_root)):
        raise AudioError(f"{output_directory}: the output of a directory must be another directory")
    names = [Path(name) for name in find_audio_names(input_directory, AUDIO_SUFFIXES | VIDEO_SUFFIXES)]
    if output_root.is_relative_to(input_root):
        names = [name for name in names if not (input_root / name).is_relative_to(output_root)]
    if not names:
        raise AudioError(f"{input_directory}: the directory holds no audio or video file")
    outputs, used_names = {}, set(names)
    for name in names:
        output_name, suffix = name, name.suffix.lower()
        while suffix not in WRITABLE_SUFFIXES and output_name in used_names:
            output_name = output_name.with_name(output_name.name + (".mkv" if suffix in VIDEO_SUFFIXES else ".wav"))
        outputs[input_directory / name] = output_directory / output_name
    return outputs


def check_inputs_are_kept(outputs: dict[Path, Path]) -> None:
    """Raise `AudioError` if an output is also an input, as nested directories and symbolic links can make it."""
    inputs = {path.resolve() for path in outputs}
    if path := next((path for path in outputs.values() if path.resolve() in inputs), None):
        raise AudioError(f"{path} is an input, which is never overwritten: choose another output directory")


def sort_by_size(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with the largest first, so that no thread or rank starts a long file last."""
    return sorted(paths, key=lambda path: -path.stat().st_size if path.exists() else 0)


def enhance_directory(
    enhancer: Enhancer,
    input_directory: str | Path,
    output_directory: str | Path,
    *,
    sample_rate: int | None = None,
    overwrite: bool = False,
    skip_existing: bool = False,
    rank: int = 0,
    world_size: int = 1,
) -> DirectoryResult:
    """Mirror the audio and video files of `input_directory`, enhanced. A failing file is logged, and the rest go on.

    Of `world_size` processes that make this call, each takes the share of its `rank`.
    """
    if sample_rate is not None:
        check_sample_rate(sample_rate)
    outputs = plan_outputs(Path(input_directory), Path(output_directory))
    check_inputs_are_kept(outputs)
    share = sort_by_size(list(outputs))[rank::world_size]
    paths = [path for path in share if not (skip_existing and outputs[path].exists())]
    result, cancellation = DirectoryResult(skipped_count=len(share) - len(paths)), Event()
    threads_per_file = max(enhancer.thread_count // max(len(paths), 1), 1)

    def enhance_path(path: Path) -> None:
        enhance_file(
            enhancer.enhance_blocks, path, outputs[path], sample_rate, overwrite, threads_per_file, cancellation
        )

    executor = ThreadPoolExecutor(enhancer.thread_count)
    try:
        futures = {executor.submit(enhance_path, path): path for path in paths}
        for future in tqdm(
            as_completed(futures), "enhance", len(futures), unit="file", disable=None if rank == 0 else True
        ):
            if (error := future.exception()) is None:
                result.enhanced_count += 1
                continue
            path = futures[future]
            result.errors[path] = str(error) if isinstance(error, DseError) else f"{path}: {error}"
            with tqdm.external_write_mode():
                logger.error("%s", result.errors[path])
    finally:
        cancellation.set()
        executor.shutdown(cancel_futures=True)
    return result
