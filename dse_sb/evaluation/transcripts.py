"""The transcripts that the word error rate is measured against."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from dse_sb.corpora.table import read_table
from dse_sb.errors import CorpusError

NAME_COLUMNS, TEXT_COLUMNS = ("file", "ID", "name", "path", "file_name"), ("transcript", "text", "wrd", "sentence")
# In the order of preference. LibriTTS has the first.
SIDE_FILE_SUFFIXES = (".normalized.txt", ".txt", ".lab")
LIBRISPEECH_PATTERN = "*.trans.txt"
# LJSpeech's `name|text|normalized text`, or Kaldi's and LibriSpeech's `name text`.
LINE_PATTERN = re.compile(r"([^|]+)\|(?:.*\|)?(.*)|(\S+)\s*(.*)")


def read_text(path: Path) -> str:
    """Return the content of the UTF-8 file `path`."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CorpusError(f"{path}: the text is not UTF-8") from error


def iterate_entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, name and text of each row of a table with a header, or else of each line."""
    lines = read_text(path).splitlines()
    for line in lines[:50]:
        cells = {cell.strip(' "').lower() for cell in re.split(r"[,;|\t]", line)}
        names, texts = ([name for name in columns if name.lower() in cells] for columns in (NAME_COLUMNS, TEXT_COLUMNS))
        if names and texts:
            table = read_table(path, (names[0], texts[0]), ())
            yield from zip(table.line_numbers, table.columns[names[0]], table.columns[texts[0]], strict=True)
            return
    for number, line in enumerate(lines, 1):
        if match := LINE_PATTERN.fullmatch(line.strip()):
            yield number, (match[1] or match[3]).strip(), match[2] or match[4] or ""


def read_transcripts(source: Path, names: Sequence[str]) -> dict[str, str]:
    """Return the text of those of the relative paths `names` that `source`, a directory or a file, has one for.

    A directory holds side files named like the audio, or LibriSpeech's lists. An entry of a list matches a path or,
    if no other of `names` shares it, a file name, each with or without its suffix.
    """
    entries: dict[str, str] = {}
    for path in sorted(source.rglob(LIBRISPEECH_PATTERN)) if source.is_dir() else [source]:
        for number, name, text in iterate_entries(path):
            if entries.setdefault(name := name.replace("\\", "/"), text) != text:
                raise CorpusError(f"{path}, line {number}: {name} already has another transcript")
    transcripts, owners = {}, dict[str, str]()
    for name in names:
        audio_path = PurePosixPath(name)
        stem = name.removesuffix(audio_path.suffix)
        side_paths = (source / f"{stem}{suffix}" for suffix in SIDE_FILE_SUFFIXES)
        if side_path := next(filter(Path.is_file, side_paths), None):
            transcripts[name] = read_text(side_path).strip()
        elif key := next(filter(entries.__contains__, (name, stem, audio_path.name, audio_path.stem)), None):
            if owners.setdefault(key, name) != name:
                raise CorpusError(f"{source}: {key} matches both {owners[key]} and {name}; give its relative path")
            transcripts[name] = entries[key]
    return transcripts
