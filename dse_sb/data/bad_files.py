"""The count of files that turn out to be unusable after preparation."""

import logging
from collections.abc import Iterable

from dse_sb.corpora import MAX_BAD_FILE_SHARE
from dse_sb.data.reading import UnreadableFileError
from dse_sb.errors import CorpusError

logger = logging.getLogger(__name__)


class PendingErrors(dict[str, UnreadableFileError]):
    """The last error of each file, by path, until the process that counts them collects them."""

    def add_error(self, error: UnreadableFileError) -> None:
        """Store `error`."""
        self[error.path] = error

    def pop_all(self) -> list[UnreadableFileError]:
        """Remove and return the errors."""
        errors = list(self.values())
        self.clear()
        return errors


class BadFileCounter:
    """Names each bad file once, and raises when their share of `paths` exceeds `MAX_BAD_FILE_SHARE`."""

    def __init__(self, description: str, paths: Iterable[str]) -> None:
        self.description, self.file_count = description, len(set(paths))
        self.messages: dict[str, str] = {}

    def record_errors(self, errors: Iterable[UnreadableFileError]) -> None:
        """Log the files of `errors` that are new.

        Raises:
            CorpusError: Too many files are bad.
        """
        for error in errors:
            path = error.path
            if path in self.messages:
                continue
            self.messages[path] = str(error)
            count = f"{len(self.messages)} of {self.file_count} {self.description} files"
            if len(self.messages) > MAX_BAD_FILE_SHARE * self.file_count:
                raise CorpusError(
                    f"{count} are unusable, which exceeds the limit of {MAX_BAD_FILE_SHARE:.0%}. "
                    f"Repair or remove them. The last one: {error}"
                )
            logger.warning("Skipped %s (%s skipped so far)", error, count)
