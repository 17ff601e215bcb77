"""Resolution of a model source to a local directory, by a download if it names a Hugging Face repository."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from dse_sb.errors import ModelError

HUB_PREFIX = "hf://"
REPOSITORY_PATTERN = re.compile(r"(?P<repository>[A-Za-z0-9][\w.-]*/\w[\w.-]*)(?:@(?P<revision>\S+))?", re.ASCII)
# epoll takes an int32 of milliseconds. With a longer timeout, each request of httpx2 raises OverflowError.
MAX_TIMEOUT_SECONDS = 2_000_000

logger = logging.getLogger(__name__)


def resolve_model_directory(source: str | Path, file_names: Sequence[str]) -> Path:
    """Return the directory of `source`, which need not exist if it is local.

    Args:
        source: A path, or the string `[hf://]OWNER/NAME[@REVISION]`. Without the prefix, it is a path if `OWNER` exists
            in the working directory, and an error if it resembles a directory there that holds a model.
        file_names: The files of a model directory, which are all that is downloaded. Only the first is required.
    """
    if not isinstance(source, str):
        return Path(source)
    match = REPOSITORY_PATTERN.fullmatch(source.removeprefix(HUB_PREFIX))
    if not source.startswith(HUB_PREFIX):
        if not match or os.path.lexists(source.partition("/")[0]):
            return Path(source)
        if similar_directory := find_similar_directory(source, file_names[0]):
            raise ModelError(
                f"{source} is not a model directory: no such directory. Did you mean {similar_directory}? "
                f"For the Hugging Face repository, pass {HUB_PREFIX}{source}"
            )
    if not match:
        raise ModelError(f"{source} is not a repository name: expected {HUB_PREFIX}OWNER/NAME[@REVISION]")
    return download_model(match["repository"], match["revision"], file_names)


def find_similar_directory(source: str, settings_name: str) -> str | None:
    """Return the local model directory of which `source`, `OWNER/NAME`, is probably a misspelling, or None."""
    directories = {path.name.casefold(): path for path in Path().glob("*/")}
    candidates = [
        path.parent.as_posix()
        for name in get_close_matches(source.partition("/")[0].casefold(), directories)
        for depth in range(3)
        for path in directories[name].glob("*/" * depth + settings_name)
    ]
    return next(iter(get_close_matches(source, candidates, cutoff=0)), None)


def configure_hub() -> None:
    """Import `huggingface_hub` without telemetry, and limit its timeouts to what a socket accepts."""
    # huggingface_hub reads this on import. Otherwise its requests describe the environment.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), MAX_TIMEOUT_SECONDS))


def download_model(repository: str, revision: str | None, file_names: Sequence[str]) -> Path:
    """Return the cached snapshot of `repository`, after downloading those of `file_names` that it lacks."""
    try:
        configure_hub()
    except ModuleNotFoundError as error:
        raise ModelError(
            f"{repository} is not a local directory, and a download needs the hub extra: pip install huggingface-hub"
        ) from error
    from httpx2 import HTTPError
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    logger.info("Loading %s from the Hugging Face Hub", repository)
    try:
        directory = Path(hf_hub_download(repository, file_names[0], revision=revision)).parent
        for name in file_names[1:]:
            # A snapshot is named after its commit, so a concurrent upload cannot mix two versions.
            # The cache also records which files that commit lacks.
            if try_to_load_from_cache(repository, name, revision=directory.name) is None:
                with suppress(errors.RemoteEntryNotFoundError):
                    hf_hub_download(repository, name, revision=directory.name)
    except (HTTPError, OSError, ValueError) as error:
        detail = str(error.__cause__ or error).partition("\n")[0]
        causes = {
            errors.GatedRepoError: "the repository is gated: request access, then run `hf auth login`",
            errors.RepositoryNotFoundError: "no such repository, or it is private and needs `hf auth login`",
            errors.RevisionNotFoundError: f"the repository has no revision {revision}",
            errors.RemoteEntryNotFoundError: f"the repository has no {file_names[0]}",
            errors.LocalEntryNotFoundError: f"it is not in the cache, and the request failed: {detail}",
        }
        cause = next((text for kind, text in causes.items() if isinstance(error, kind)), detail)
        raise ModelError(
            f"{repository} is not a local directory or an available Hugging Face model: {cause}"
        ) from error
    return directory
