"""Random excerpts of the noise in a manifest."""

from bisect import bisect_right
from itertools import accumulate, chain

import numpy as np
import pandas as pd

from dse_sb.data.bad_files import PendingErrors
from dse_sb.data.noise import compute_power
from dse_sb.data.reading import SILENCE_POWER, AudioReader, UnreadableFileError, list_recording_slices
from dse_sb.errors import CorpusError

MAX_DRAW_COUNT = 200
MAX_DRAW_COUNT_PER_TYPE = 20


def draw_index(cumulative_weights: list[float], generator: np.random.Generator) -> int:
    """Return an index with a probability proportional to its weight."""
    return bisect_right(cumulative_weights, generator.random() * cumulative_weights[-1])


class NoiseSource:
    """Draws a noise type by the square root of its total duration, then its recordings by duration.

    The square root keeps a type with hours of audio from displacing the others. Where `manifest` has the columns
    `corpus` and `weight`, each corpus is drawn in proportion to its weight. Errors of unusable files accumulate in
    `errors`.
    """

    def __init__(self, manifest: pd.DataFrame, reader: AudioReader) -> None:
        if manifest.empty:
            raise CorpusError("the noise manifest has no rows")
        self.reader = reader
        labels = manifest.reindex(columns=["corpus", "weight", "noise_type"]).astype(object)
        labels = labels.fillna({"corpus": 0, "weight": 1.0, "noise_type": "noise"}).astype({"noise_type": str})
        groups = dict(iter(manifest.groupby([labels[name].to_numpy() for name in labels])))
        corpus_indices, corpus_weights, self.noise_types = map(list, zip(*groups, strict=True))
        self.recordings = [list_recording_slices(rows) for rows in groups.values()]
        self.all_recordings = list(chain(*self.recordings))
        self.recording_weights = [
            list(accumulate((row.stop - row.start) / row.sample_rate for row in rows)) for rows in self.recordings
        ]
        roots = np.sqrt([weights[-1] for weights in self.recording_weights])
        self.type_weights = list(
            accumulate(roots / np.bincount(corpus_indices, roots)[corpus_indices] * corpus_weights)
        )
        self.errors = PendingErrors()

    def draw_noise(
        self,
        sample_count: int,
        generator: np.random.Generator,
        type_index: int | None = None,
        keep_channels: bool = False,
    ) -> tuple[np.ndarray, str]:
        """Return `sample_count` samples that are not silent, `[time]` or else `[time, channels]`, and their type.

        The type is `noise_types[type_index]`, unless that is None or yields only silence and errors.
        """
        for attempt in range(MAX_DRAW_COUNT):
            if type_index is None or attempt >= MAX_DRAW_COUNT_PER_TYPE:
                index = draw_index(self.type_weights, generator)
            else:
                index = type_index
            noise = self.join_excerpts(index, sample_count, generator, keep_channels)
            if noise is not None and compute_power(noise) > SILENCE_POWER:
                return noise, self.noise_types[index]
        cause = next(iter(self.errors.values()), f"{self.recordings[index][0].path} is mostly silent")
        raise CorpusError(f"{MAX_DRAW_COUNT} consecutive noise excerpts were silent or unreadable. For one, {cause}")

    def draw_response(self, generator: np.random.Generator) -> np.ndarray:
        """Return the first channel of one whole recording that is not silent. All rows are equally likely."""
        for _ in range(MAX_DRAW_COUNT):
            recording = self.all_recordings[int(generator.random() * len(self.all_recordings))]
            try:
                if self.reader.locate_loud_block(recording) is None:
                    raise UnreadableFileError(recording.path, f"{recording.path}: the recording is silent")
                return self.reader.read_span(recording, keep_channels=True)[:, 0]
            except UnreadableFileError as error:
                self.errors.add_error(last_error := error)
        raise CorpusError(f"{MAX_DRAW_COUNT} consecutive recordings were silent or unreadable. The last: {last_error}")

    def join_excerpts(
        self, type_index: int, sample_count: int, generator: np.random.Generator, keep_channels: bool
    ) -> np.ndarray | None:
        """Read one excerpt, continued with others of its type while it is too short. None follows many errors."""
        excerpts: list[np.ndarray] = []
        error_count = 0
        while sample_count > 0:
            recording = self.recordings[type_index][draw_index(self.recording_weights[type_index], generator)]
            length = recording.count_samples(self.reader.sample_rate)
            start = int(generator.random() * max(length - sample_count + 1, 0))
            try:
                excerpt = self.reader.read_span(recording, start, min(start + sample_count, length), keep_channels)
                if compute_power(excerpt[:1024]) <= SILENCE_POWER and compute_power(excerpt) <= SILENCE_POWER:
                    self.reader.find_loud_block(recording)
            except UnreadableFileError as error:
                self.errors.add_error(error)
                error_count += 1
                if not excerpts or error_count == MAX_DRAW_COUNT_PER_TYPE:
                    return None
                continue
            if excerpts and keep_channels:
                excerpt = excerpt[:, np.arange(excerpts[0].shape[1]) % excerpt.shape[1]]
            excerpts.append(excerpt)
            sample_count -= len(excerpt)
        return excerpts[0] if len(excerpts) == 1 else np.concatenate(excerpts)
