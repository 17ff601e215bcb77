"""The exceptions that the command line turns into one-line messages."""


class DseError(Exception):
    """Invalid input. The message names the file or key, the cause and, where one exists, the fix."""


class AudioError(DseError, ValueError):
    """An audio file or array cannot be read, written or processed."""


class CorpusError(DseError):
    """A corpus directory, a manifest or a download is unusable."""


class EntryPointError(CorpusError):
    """A dataset's entry point does not have the expected directory layout."""


class ModelError(DseError):
    """A model directory or a checkpoint is missing, damaged, mismatched or from a newer format."""


class SettingError(DseError, ValueError):
    """A hyperparameter, an option or an argument has an invalid name, type or value."""


class TrainingError(DseError):
    """A training run cannot start or continue."""
