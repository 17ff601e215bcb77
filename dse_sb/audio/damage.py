"""How a reader tells its caller that a file is truncated or has a hole."""

from collections.abc import Callable, Iterable
from pathlib import Path

from dse_sb.errors import AudioError

# Receives a message that names the file and the damage.
OnDamage = Callable[[str], None]
TRUNCATED, DAMAGED = "truncated", "damaged"
MAX_MESSAGE_COUNTS = {TRUNCATED: 1, DAMAGED: 5}


class DamagedAudioError(AudioError):
    """A part of a file is missing or cannot be decoded. A reader that is given `on_damage` reads the rest."""


class DamageReporter:
    """Passes the first findings of each kind to `on_damage`, or without one raises `DamagedAudioError`."""

    def __init__(self, path: str | Path, on_damage: OnDamage | None) -> None:
        self.path, self.on_damage = path, on_damage
        self.counts = {TRUNCATED: 0, DAMAGED: 0}

    def report_damage(self, kind: str, description: str) -> None:
        """Report one finding. `kind` is `TRUNCATED` or `DAMAGED`."""
        message = f"{self.path}: {kind}: {description}"
        if self.on_damage is None:
            raise DamagedAudioError(message)
        self.counts[kind] += 1
        if self.counts[kind] <= MAX_MESSAGE_COUNTS[kind]:
            self.on_damage(message)
        elif self.counts[kind] == MAX_MESSAGE_COUNTS[kind] + 1 and kind == DAMAGED:
            self.on_damage(f"{self.path}: {kind}: further holes follow")

    def repeat_messages(self, messages: Iterable[str]) -> None:
        """Report the findings of an earlier pass over the file."""
        for message in messages:
            if self.on_damage is None:
                raise DamagedAudioError(message)
            if not (self.counts[TRUNCATED] and message.startswith(f"{self.path}: {TRUNCATED}")):
                self.on_damage(message)
