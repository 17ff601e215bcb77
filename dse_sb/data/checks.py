"""Checks of the arguments that users pass to extractors, datasets and models."""

import numpy as np

from dse_sb.errors import AudioError, SettingError


def check_setting(condition: bool, message: str) -> None:
    """Raise `SettingError` with `message` unless `condition` holds."""
    if not condition:
        raise SettingError(message)


def check_positive_integers(**values: int) -> None:
    """Raise `SettingError` for the first of `values` that is not an integer above 0."""
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
            raise SettingError(f"{name} must be a positive integer, not {value!r}")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    """Return `value`, or raise `SettingError` if it is not among `choices`."""
    if value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def convert_waveform(waveform: np.ndarray, name: str) -> np.ndarray:
    """Return the mono floating-point `waveform` as float32 `[time]`. `name` identifies it in the error."""
    waveform = np.asarray(waveform)
    if waveform.ndim != 1 or waveform.dtype.kind != "f":
        raise AudioError(
            f"{name} must be a mono floating-point waveform of shape [time] in [-1, 1], "
            f"but has shape {list(waveform.shape)} and dtype {waveform.dtype}"
        )
    return waveform.astype(np.float32, copy=False)
