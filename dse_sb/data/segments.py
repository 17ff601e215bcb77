"""The training split as fixed-length segments, each a pure function of the seed, the epoch and its index."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.utils.data_pipeline import DynamicItem

from dse_sb.data.augmentation import Augmenter
from dse_sb.data.bad_files import PendingErrors
from dse_sb.data.pipelines import create_generator, fit_length
from dse_sb.data.reading import AudioReader, RecordingSlice, UnreadableFileError
from dse_sb.errors import CorpusError

MAX_REPLACEMENT_COUNT = 100


class ManifestRows(Mapping[int, dict[str, Any]]):
    """A manifest as the mapping of rows that `DynamicItemDataset` takes, stored by column to save memory."""

    def __init__(self, manifest: pd.DataFrame) -> None:
        names = manifest.columns.intersection(["ID", "wav", "noisy_wav", "start", "stop", "sample_rate"])
        self.columns = {name: manifest[name].to_numpy() for name in names}

    def __len__(self) -> int:
        return len(self.columns["ID"])

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {name: column.item(index) for name, column in self.columns.items()}


class RecordedPairItem(DynamicItem):
    """Takes a paired manifest's row and its `speech`, and provides `fitted_speech`, `noise` and `length`.

    The noise is the difference of the two files. Both signals are zero-padded after `length` samples.
    """

    def __init__(self, reader: AudioReader, segment_samples: int, augmenter: Augmenter) -> None:
        takes = ["noisy_wav", "start", "stop", "sample_rate", "span", "speech", "generator"]
        super().__init__(takes=takes, provides=["fitted_speech", "noise", "length"])
        self.reader, self.segment_samples, self.augmenter = reader, segment_samples, augmenter

    def __call__(
        self,
        path: str,
        start: int,
        stop: int,
        sample_rate: int,
        span: tuple[int, int],
        speech: np.ndarray,
        generator: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Read the noisy side of `span`."""
        recording = RecordingSlice(path, start, stop, sample_rate)
        noisy = self.reader.read_span(recording, *span)
        if not noisy.any():
            self.reader.find_loud_block(recording)
        pair_stage = self.augmenter.draw_chain("pair", generator)
        sample_count = pair_stage.count_input_samples(self.segment_samples)
        sources = pair_stage.augment_rows(fit_length(np.stack([speech, noisy - speech]), sample_count, 0), generator)
        length = min(math.ceil(len(speech) * sources.shape[1] / sample_count), self.segment_samples)
        speech, noise = fit_length(sources[:, :length], self.segment_samples, 0)
        return speech, noise, length


class SegmentDataset(DynamicItemDataset):
    """Divides each row into equal parts of about `segment_samples`, and runs `dynamic_items` on a span of one part.

    The items can take the row's columns, `span` and `generator`. The span moves at random within a part that is
    longer than it, and overlaps the neighbors of one that is shorter, so only a short row needs padding.
    """

    def __init__(
        self,
        manifest: pd.DataFrame,
        dynamic_items: Sequence[DynamicItem],
        output_keys: Mapping[str, str],
        *,
        sample_rate: int,
        segment_samples: int,
        span_samples: int,
        seed: int,
    ) -> None:
        if manifest.empty:
            raise CorpusError("the train split has no speech")
        super().__init__(ManifestRows(manifest))
        self.pipeline.add_static_keys(["span", "generator"])
        self.pipeline.add_dynamic_items(dynamic_items)
        self.set_output_keys(output_keys)
        self.span_samples, self.seed = span_samples, seed
        frame_counts = (manifest["stop"] - manifest["start"]).to_numpy(np.int64)
        self.sample_counts = frame_counts * sample_rate // manifest["sample_rate"].to_numpy(np.int64)
        self.part_counts = np.maximum((self.sample_counts + segment_samples // 2) // segment_samples, 1)
        self.row_ends = self.part_counts.cumsum()
        self.errors = PendingErrors()
        self.corpora = [
            (rows["weight"].iloc[0], np.flatnonzero(np.repeat(manifest["corpus"] == index, self.part_counts)))
            for index, rows in (manifest.groupby("corpus") if "corpus" in manifest else ())
        ]

    def __len__(self) -> int:
        return int(self.row_ends[-1])

    def draw_order(self, epoch: int) -> np.ndarray:
        """Return the indices of an epoch. Weighted corpora fill it in proportion to their weights, with repeats."""
        generator, segment_count = create_generator(self.seed, epoch), len(self)
        if not self.corpora:
            return generator.permutation(segment_count)
        weights = np.cumsum([0, *(weight for weight, _ in self.corpora)])
        counts = np.diff(np.floor(weights / weights[-1] * segment_count + generator.random())).astype(int)
        order = [
            np.resize(generator.permutation(indices), count) + np.arange(count) // len(indices) * segment_count
            for count, (_, indices) in zip(counts, self.corpora, strict=True)
        ]
        return generator.permutation(np.concatenate(order))

    def __getitem__(self, key: tuple[int, int]) -> dict[str, Any]:
        """Return the outputs of `(epoch, index)`. An index past the end repeats a part with other draws.

        A segment of an unusable file is replaced by a random other one.
        """
        epoch, index = key
        repetition, index = divmod(index, len(self))
        for attempt in range(MAX_REPLACEMENT_COUNT):
            row_index = int(self.row_ends.searchsorted(index, "right"))
            part_count, sample_count = self.part_counts.item(row_index), self.sample_counts.item(row_index)
            part_index, row = index - self.row_ends.item(row_index) + part_count, self.data[row_index]
            generator = create_generator(self.seed, epoch, row["ID"], part_index, repetition, attempt)
            part_samples = sample_count / part_count
            start = round(part_index * part_samples + generator.random() * (part_samples - self.span_samples))
            start = max(min(start, sample_count - self.span_samples), 0)
            span = start, min(start + self.span_samples, sample_count)
            try:
                return self.pipeline.compute_outputs({"id": row["ID"], **row, "span": span, "generator": generator})
            except UnreadableFileError as error:
                self.errors.add_error(last_error := error)
                index, repetition = int(generator.integers(len(self))), key[1]
        raise CorpusError(f"{MAX_REPLACEMENT_COUNT} consecutive speech segments were unusable. The last: {last_error}")
