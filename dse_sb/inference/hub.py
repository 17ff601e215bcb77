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
    paths = [path for pattern in ("*", "*/*") for path in Path().glob(f"{pattern}/{settings_name}")]
    directories = {path.parent.as_posix().casefold(): path.parent.as_posix() for path in paths}
    owner = source.casefold().partition("/")[0]
    owners = get_close_matches(owner, {name.partition("/")[0] for name in directories}, cutoff=0.6)
    candidates = [name for name in directories if name.partition("/")[0] in owners]
    matches = get_close_matches(source.casefold(), candidates, 1, cutoff=0)
    return directories[matches[0]] if matches else None


def download_model(repository: str, revision: str | None, file_names: Sequence[str]) -> Path:
    """Return the cached snapshot of `repository`, after downloading those of `file_names` that it lacks."""
    # huggingface_hub reads this on import. Otherwise its requests describe the environment.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from httpx2 import HTTPError
    from huggingface_hub import errors, hf_hub_download

    logger.info("Loading %s from the Hugging Face Hub", repository)
    try:
        directory = Path(hf_hub_download(repository, file_names[0], revision=revision)).parent
        for name in file_names[1:]:
            # A snapshot is named after its commit, so a concurrent upload cannot mix two versions.
            with suppress(errors.RemoteEntryNotFoundError):
                hf_hub_download(repository, name, revision=directory.name)
    except (HTTPError, OSError, ValueError) as error:
        causes = {
            errors.GatedRepoError: "the repository is gated: request access, then run `hf auth login`",
            errors.RepositoryNotFoundError: "no such repository, or it is private and needs `hf auth login`",
            errors.RevisionNotFoundError: f"the repository has no revision {revision}",
            errors.RemoteEntryNotFoundError: f"the repository has no {file_names[0]}",
            errors.LocalEntryNotFoundError: "the Hub is unreachable, and the model is not in the cache",
        }
        cause = next((text for kind, text in causes.items() if isinstance(error, kind)), " ".join(str(error).split()))
        raise ModelError(
            f"{repository} is not a local directory or an available Hugging Face model: {cause}"
        ) from error
    return directory
