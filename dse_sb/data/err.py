"""The exception that the datasets raise for a directory with the wrong layout."""

from dse_sb.errors import EntryPointError

__all__ = ["EntryPointError"]
