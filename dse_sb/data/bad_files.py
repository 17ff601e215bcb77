"""The count of files that turn out to be unusable after preparation."""

import logging
from collections.abc import Iterable

from dse_sb.corpora.bad_files import check_bad_files
from dse_sb.data.reading import UnreadableFileError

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
    """Names each bad file once, and raises when there are too many among `paths`."""

    def __init__(self, description: str, paths: Iterable[str]) -> None:
        self.description, self.file_count = description, len(set(paths))
        self.messages: dict[str, str] = {}

    def record_errors(self, errors: Iterable[UnreadableFileError]) -> None:
        """Log the files of `errors` that are new. Raises `CorpusError`."""
        for error in errors:
            if error.path not in self.messages:
                self.messages[error.path] = str(error)
                check_bad_files(self.description, self.messages, self.file_count)
                count = f"{len(self.messages)} of {self.file_count} {self.description} files"
                logger.warning("Skipped %s (%s skipped so far)", error, count)
