"""Preparing a corpus, reading its manifest, and checking whether it has changed."""

import itertools
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Case, Context, run_python
from dse_sb.audio import find_audio_files
from dse_sb.corpora import prepare_corpus, read_manifest, resolve_corpus

FILE_COUNT, FILES_PER_SPEAKER, ROW_COUNT = 2000, 100, 28000
# The loop of SpeechBrain's preparation scripts, with its own header reader and process pool.
BASELINE_SCRIPT = """
import csv, pathlib, sys
from speechbrain.dataio.dataio import read_audio_info
from speechbrain.utils.parallel import parallel_map

def describe_file(path):
    info = read_audio_info(str(path))
    return path.stem, info.num_frames / info.sample_rate, path, path.parent.name

if __name__ == "__main__":
    with open(sys.argv[2], "w") as file:
        paths = sorted(pathlib.Path(sys.argv[1]).rglob("*.*"))
        csv.writer(file).writerows(parallel_map(describe_file, paths, chunk_size=256, progress_bar=False))
"""


def link_corpus(source_directory: Path, directory: Path, file_count: int) -> None:
    """Fill `directory` with `file_count` hard links to copies of the files in `source_directory`."""
    copy_directory = directory.with_name("copies")
    copy_directory.mkdir()
    paths = find_audio_files(source_directory)[:200]
    copies = [Path(shutil.copy(path, copy_directory / f"{index}{path.suffix}")) for index, path in enumerate(paths)]
    for index, source in enumerate(itertools.islice(itertools.cycle(copies), file_count)):
        path = directory / f"speaker{index // FILES_PER_SPEAKER}" / f"utterance{index}{source.suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(source)


def prepare_with_soundfile(root: Path, manifest_path: Path) -> None:
    """Write one manifest with a plain loop, which neither splits the corpus nor finds damaged files."""
    import pandas as pd
    import soundfile

    rows = [(path.stem, soundfile.info(path).duration, path, path.parent.name) for path in sorted(root.rglob("*.*"))]
    pd.DataFrame(rows, columns=["ID", "duration", "wav", "speaker"]).to_csv(manifest_path, index=False)


def repeat_manifest(source_path: Path, path: Path, row_count: int) -> None:
    """Write `row_count` rows of the manifest `source_path`, with new IDs."""
    header, *lines = source_path.read_text(encoding="utf-8").splitlines(keepends=True)
    rows = (f"{index}_{line}" for index, line in enumerate(itertools.islice(itertools.cycle(lines), row_count)))
    path.write_text(header + "".join(rows), encoding="utf-8")


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the cases of preparation."""
    from speechbrain.dataio.dataset import DynamicItemDataset

    directory, file_count, row_count = context.work_directory, FILE_COUNT * context.scale, ROW_COUNT * context.scale
    root, manifest_directory, script_path = directory / "corpus", directory / "manifests", directory / "baseline.py"
    link_corpus(context.speech_directory, root, file_count)
    script_path.write_text(BASELINE_SCRIPT, encoding="utf-8")
    prepare, loop_name = partial(prepare_corpus, "speech", root, manifest_directory), "`soundfile.info` loop and pandas"
    run_loop = partial(prepare_with_soundfile, root, directory / "baseline.csv")
    yield Case(f"`prepare_corpus`, {file_count} files", prepare, loop_name, run_loop)
    yield Case(
        f"`dse-sb prepare`, {file_count} files",
        partial(run_python, "-m", "dse_sb", "prepare", "speech", root, "-o", manifest_directory),
        "script with SpeechBrain's `read_audio_info` and `parallel_map`",
        partial(run_python, script_path, root, directory / "baseline.csv"),
    )
    resolve = partial(
        resolve_corpus,
        data_directory=root,
        noise_directory=context.noise_directory,
        default_manifest_directory=directory / "automatic",
    )
    resolve()
    yield Case(f"Change check and manifest loading, {file_count} files", resolve, loop_name, run_loop)
    manifest_path = directory / "repeated.csv"
    repeat_manifest(directory / "automatic" / "train.csv", manifest_path, row_count)
    yield Case(
        f"`read_manifest`, {row_count} rows",
        partial(read_manifest, manifest_path, root),
        "`DynamicItemDataset.from_csv`",
        partial(DynamicItemDataset.from_csv, manifest_path, replacements={"data_root": root}),
    )
