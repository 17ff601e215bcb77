"""The limit on unusable files, which preparation, training and evaluation share."""

import itertools
from collections.abc import Mapping

from dse_sb.errors import CorpusError

MAX_BAD_FILE_FRACTION, TOLERATED_BAD_FILE_COUNT = 0.2, 4
MAX_EXAMPLE_COUNT = 10


def check_bad_files(source: object, errors: Mapping[str, str], file_count: int) -> None:
    """Raise `CorpusError` if `errors`, a reason by path, covers too many of the `file_count` files of `source`."""
    if len(errors) >= file_count > 0 or len(errors) > max(TOLERATED_BAD_FILE_COUNT, MAX_BAD_FILE_FRACTION * file_count):
        examples = "".join(
            f"\n  {path}: {error.removeprefix(f'{path}: ')}"
            for path, error in itertools.islice(errors.items(), MAX_EXAMPLE_COUNT)
        )
        raise CorpusError(
            f"{source}: {len(errors)} of {file_count} files are unusable, over the limit of "
            f"{MAX_BAD_FILE_FRACTION:.0%}; repair or remove them. They include:{examples}"
        )
