"""The state that all writers share: the request, the input, and what could not be carried from one to the other."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np

from dse_sb.audio.channel_layouts import Layout, sort_layout
from dse_sb.audio.damage import OnDamage
from dse_sb.audio.formats import AudioFormat, AudioSource
from dse_sb.audio.input_file import InputFile
from dse_sb.audio.metadata.description import Metadata
from dse_sb.audio.resampling import resample_blocks
from dse_sb.errors import AudioError

# Rounding errors on a full-scale sample do not count as clipping.
CLIPPING_THRESHOLD = 1.0001


@dataclass
class Output:
    """A file or stream in progress.

    Attributes:
        name: The path that the user gave, whose suffix selects the format.
        input_file: The source of metadata and of the streams that are copied.
        sample_rate: The rate in Hz that the user asked for, if any.
        is_live: Whether the file must stay readable while it grows.
        on_damage: Receives a message for each damaged stream of the input.
        rate_ratio: The output's sample rate over the input's.
        stream_indices: The input's index of each stream that was written, in the output's order.
        omissions: What the input has and the output lacks.
        warnings: Other differences between the input and the output.
    """

    name: Path
    input_file: InputFile
    sample_rate: int | None = None
    is_live: bool = False
    on_damage: OnDamage | None = None
    rate_ratio: Fraction = Fraction(1)
    stream_indices: list[int] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def suffix(self) -> str:
        """The lower-case suffix."""
        return self.name.suffix.lower()

    def get_layout(self, audio_format: AudioFormat) -> Layout:
        """Return the channel layout of the blocks that `convert_blocks` yields."""
        return sort_layout(self.input_file.get_layout(audio_format))

    def get_metadata(self) -> Metadata:
        """Return the input's metadata, with a Broadcast WAV timecode converted to the output's sample rate."""
        metadata = self.input_file.contents.metadata
        tags = {
            name: str(round(int(value) * self.rate_ratio))
            if name.lower() == "time_reference" and value.isdecimal() and len(value) <= 20
            else value
            for name, value in metadata.tags.items()
        }
        return Metadata(tags, metadata.pictures, metadata.chapters)

    def convert_blocks(self, track: AudioSource, sample_rate: int, bit_depth: int | None) -> Iterator[np.ndarray]:
        """Return the non-empty blocks of `track` for a codec with `sample_rate` and, if it clips, `bit_depth`."""
        audio_format, blocks = track
        if self.sample_rate not in (None, sample_rate):
            raise AudioError(
                f"{self.name}: its codec has no sample rate of {self.sample_rate} Hz; it has {sample_rate} Hz"
            )
        if self.sample_rate is None and sample_rate < audio_format.sample_rate:
            self.warnings.append(
                f"resampled from {audio_format.sample_rate} Hz to its codec's highest {sample_rate} Hz"
            )
        if bit_depth is not None and bit_depth < audio_format.bit_depth:
            self.warnings.append(f"the {audio_format.subtype} samples are rounded to {bit_depth} bits")
        self.rate_ratio = Fraction(sample_rate, audio_format.source_rate or audio_format.sample_rate)
        layout = self.input_file.get_layout(audio_format)
        if layout != sort_layout(layout):
            order = [layout.index(name) for name in sort_layout(layout)]
            blocks = (block[:, order] for block in blocks)
        blocks = filter(len, resample_blocks(blocks, audio_format.sample_rate, sample_rate, audio_format.channel_count))
        return blocks if bit_depth is None else self.report_clipping(blocks)

    def report_clipping(self, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield `blocks`, and add a warning if an integer format has to clip them."""
        clipped_count = 0
        for block in blocks:
            clipped_count += int(np.count_nonzero(np.abs(block) > CLIPPING_THRESHOLD))
            yield block
        if clipped_count:
            self.warnings.append(f"{clipped_count} samples above full scale are clipped; --loudness prevents that")
