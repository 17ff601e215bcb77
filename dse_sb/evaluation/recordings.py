"""The input and the result of scoring one recording."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from dse_sb.evaluation.waveforms import Waveform, WaveformStore, iterate_chunks

CLEAN, NOISY, ENHANCED = "clean", "noisy", "enhanced"

# A score, or the reason why there is none.
type Score = float | str
# The start and the end in seconds.
type TimeSpan = tuple[float, float]
# The values by which files are grouped, such as `snr_db` and `noise_type`.
type Conditions = dict[str, float | str | None]


class Audio(NamedTuple):
    """One version of a recording."""

    channels: list[Waveform]
    sample_rate: int


@dataclass
class RecordingVersions:
    """The versions of one recording, each at its own sample rate, all with the same channel count.

    Attributes:
        audio: By role: `CLEAN` if there is a reference, then `NOISY`, the unprocessed input, then each system.
        transcript: The spoken words. If it is None, the word error rate is against those recognized in `CLEAN`.
        adjustments: The differences in length and sample rate that scoring removes.
    """

    name: str
    audio: dict[str, Audio]
    conditions: Conditions = field(default_factory=dict)
    transcript: str | None = None
    adjustments: list[str] = field(default_factory=list)

    @classmethod
    def from_arrays(
        cls, name: str, arrays: Mapping[str, np.ndarray], sample_rate: int, **conditions: float | str | None
    ) -> Self:
        """Wrap `arrays`, `[time]` or `[time, channels]` by role."""
        audio = {role: Audio(list(np.atleast_2d(array.T)), sample_rate) for role, array in arrays.items()}
        return cls(name, audio, conditions)

    @property
    def reference(self) -> Audio:
        """The clean version, or else the noisy one."""
        return self.audio.get(CLEAN) or self.audio[NOISY]

    @property
    def systems(self) -> list[str]:
        """The roles that get scores, starting with `NOISY`."""
        return [role for role in self.audio if role != CLEAN]

    def list_active_channels(self) -> list[int]:
        """Return the indices of the reference's channels that are not digital silence, or `[0]` if there is none."""
        channels = enumerate(self.reference.channels)
        return [index for index, channel in channels if any(map(np.any, iterate_chunks(channel)))] or [0]


# Returns the recording with an index, with its long waveforms in the store. Several threads call it at once.
type RecordingLoader = Callable[[int, WaveformStore], RecordingVersions]


@dataclass
class FileScores:
    """The result for one recording.

    Attributes:
        scores: By system and metric. A metric that does not apply to the recording has no entry.
        delays_ms: The lag behind the reference of each system that has one.
        damage_spans: By system, the times at which speech is lost.
        weights: The file's weight in the mean of each metric that has weights, such as its word count.
    """

    name: str
    scores: dict[str, dict[str, Score]]
    conditions: Conditions = field(default_factory=dict)
    delays_ms: dict[str, float] = field(default_factory=dict)
    damage_spans: dict[str, list[TimeSpan]] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    adjustments: list[str] = field(default_factory=list)
