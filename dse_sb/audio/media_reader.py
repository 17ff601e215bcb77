"""Opens containers with the FFmpeg libraries that PyAV bundles."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from dse_sb.errors import AudioError

UNSUPPORTED_CAUSE = "not audio in a supported format"


@contextmanager
def convert_errors(path: Path, cause: str) -> Iterator[None]:
    """Turn FFmpeg's errors, and PyAV's own `ValueError`, into an `AudioError` that names `path`."""
    try:
        yield
    except AudioError:
        raise
    except (av.FFmpegError, ValueError) as error:
        raise AudioError(f"{path}: {cause}: {getattr(error, 'strerror', error)}") from error


def select_stream(path: Path, container: Any, track_index: int | None) -> Any:
    """Return audio stream `track_index` of `container`, or for None the default one."""
    streams = container.streams.audio
    if track_index is not None:
        if not 0 <= track_index < len(streams):
            raise AudioError(f"{path}: there is no audio track {track_index}; the file has {len(streams)}, from 0")
        streams = [streams[track_index]]
    decodable = [stream for stream in streams if stream.codec_context]
    if not decodable:
        raise AudioError(f"{path}: {UNSUPPORTED_CAUSE}: the file has no decodable audio stream")
    return max(decodable, key=lambda stream: stream.disposition & av.stream.Disposition.default)


@contextmanager
def open_container(
    path: Path,
    track_index: int | None = None,
    *,
    offset: int = 0,
    stop: int | None = None,
    format_name: str | None = None,
    options: Mapping[str, str] | None = None,
) -> Iterator[tuple[Any, Any]]:
    """Yield the container in bytes `offset` to `stop` of the file `path`, and the selected audio stream."""
    # The whitelist keeps a playlist from opening a connection.
    options = {"protocol_whitelist": "file,subfile", **(options or {})}
    url = f"subfile,,start,{offset},end,{stop or 0},,:file:{path.absolute()}" if offset or stop else path
    with convert_errors(path, UNSUPPORTED_CAUSE):
        container = av.open(url, "r", format_name, container_options=options)
    with container:
        yield container, select_stream(path, container, track_index)


def read_tags(container: Any, stream: Any) -> dict[str, str]:
    """Return the file's tags by FFmpeg's names. Ogg stores them in the stream."""
    return container.metadata | (stream.metadata if container.format.name == "ogg" else {})
