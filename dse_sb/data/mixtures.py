"""The fixed noisy/clean pairs of validation and testing."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dse_sb.corpora import Corpus
from dse_sb.data.bad_files import BadFileCounter
from dse_sb.data.noise import compute_noise_gain, compute_power, sum_sources
from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.reading import (
    SILENCE_POWER,
    AudioReader,
    RecordingSlice,
    UnreadableFileError,
    list_recording_slices,
)
from dse_sb.errors import CorpusError

# LibriSpeech's longest utterance lasts 35 s. A longer row is divided into pieces of at most PIECE_SECONDS.
MAX_UTTERANCE_SECONDS, PIECE_SECONDS = 40, 15
CACHE_BYTES = 64 * 2**20


class Mixture(NamedTuple):
    """One pair of validation or testing.

    Attributes:
        name: Unique within its split.
        noisy: Float32 `[time]`.
        clean: The target, in that shape.
        snr_db: None if a paired corpus lacks it.
        noise_type: The same.
        conditions: Further labels by which scores are reported.
        signals: Further keys of a validation batch: `speech`, `noise`, and those of a room.
    """

    name: str
    noisy: np.ndarray
    clean: np.ndarray
    snr_db: float | None
    noise_type: str | None
    conditions: Mapping[str, str] = {}
    signals: Mapping[str, np.ndarray] = {}


class Utterance(NamedTuple):
    """What one mixture is made from. The last three fields describe a recorded pair."""

    name: str
    clean: RecordingSlice
    noisy: RecordingSlice | None
    snr_db: float | None
    noise_type: str | None


class EvaluationMixtures(Sequence[Mixture]):
    """A lazy, picklable sequence of mixtures that cycle evenly over `snrs_db` and the noise types."""

    def __init__(
        self, utterances: list[Utterance], reader: AudioReader, noise: pd.DataFrame | None, snrs_db: Sequence[float]
    ) -> None:
        self.utterances, self.reader, self.snrs_db = utterances, reader, [float(snr_db) for snr_db in snrs_db]
        self.noise_source = None if noise is None else NoiseSource(noise, reader)
        self.bad_noise = BadFileCounter("evaluation noise", [] if noise is None else noise["wav"])

    def __len__(self) -> int:
        return len(self.utterances)

    def __getitem__(self, index: int) -> Mixture:  # type: ignore[override]
        index = range(len(self))[index]
        name, clean_recording, noisy_recording, snr_db, noise_type = self.utterances[index]
        clean = self.reader.read_span(clean_recording)
        if self.noise_source is None:
            assert noisy_recording is not None
            noisy = self.reader.read_span(noisy_recording)
            return Mixture(name, noisy, clean, snr_db, noise_type, signals={"speech": clean, "noise": noisy - clean})
        snr_db, type_count = self.snrs_db[index % len(self.snrs_db)], len(self.noise_source.noise_types)
        # The shift after each common period makes every noise type meet every SNR.
        type_index = (index + index // math.lcm(len(self.snrs_db), type_count)) % type_count
        noise, noise_type = self.noise_source.draw_noise(len(clean), np.random.default_rng(index), type_index)
        self.bad_noise.record_errors(self.noise_source.errors.pop_all())
        noise *= compute_noise_gain(clean, noise, snr_db)
        return Mixture(name, *sum_sources(clean, noise), snr_db, noise_type, signals={"speech": clean, "noise": noise})


def list_utterances(manifest: pd.DataFrame) -> list[Utterance]:
    """Return one utterance per row, or several for a row that exceeds `MAX_UTTERANCE_SECONDS`."""
    columns = manifest.reindex(columns=["ID", "noisy_wav", "snr_db", "noise_type"]).astype(object)
    rows = columns.where(columns.notna(), None).itertuples(index=False)
    utterances = []
    for recording, (name, noisy_path, snr_db, noise_type) in zip(list_recording_slices(manifest), rows, strict=True):
        frame_count = recording.stop - recording.start
        seconds = frame_count / recording.sample_rate
        piece_count = 1 if seconds <= MAX_UTTERANCE_SECONDS else math.ceil(seconds / PIECE_SECONDS)
        for index in range(piece_count):
            start, stop = (recording.start + frame_count * bound // piece_count for bound in (index, index + 1))
            clean = recording._replace(start=start, stop=stop)
            noisy = clean._replace(path=str(noisy_path)) if noisy_path else None
            suffix = f"-{index + 1:04d}" if piece_count > 1 else ""
            utterances.append(Utterance(f"{name}{suffix}", clean, noisy, snr_db, noise_type))
    return utterances


def create_evaluation_mixtures(
    corpus: Corpus, split: str, *, sample_rate: int, snrs_db: Sequence[float], limit: int | None = None
) -> EvaluationMixtures:
    """Return the mixtures of `split`, which depend on neither the seed nor the rank.

    `limit` selects at most that many, evenly spread over the split. Each selected file is read once here, so
    that an unusable one is named and left out.

    Raises:
        CorpusError: Too many files are unusable, or none is left.
    """
    manifest, reader = corpus.speech[split], AudioReader(sample_rate, CACHE_BYTES)
    utterances = list_utterances(manifest)
    if limit is not None and limit < len(utterances):
        utterances = [utterances[(2 * index + 1) * len(utterances) // (2 * limit)] for index in range(limit)]
    bad_files, usable = BadFileCounter(f"{split} speech", manifest["wav"]), []
    for utterance in utterances:
        try:
            if all(is_audible(side, reader) for side in (utterance.clean, utterance.noisy) if side):
                usable.append(utterance)
        except UnreadableFileError as error:
            bad_files.record_errors([error])
    if not usable:
        raise CorpusError(f"the {split} split has no readable speech")
    return EvaluationMixtures(usable, reader, None if corpus.noise is None else corpus.noise[split], snrs_db)


def is_audible(recording: RecordingSlice, reader: AudioReader) -> bool:
    """Return whether `recording` is above silence. A file that is silent throughout is an error."""
    if compute_power(reader.read_span(recording)) > SILENCE_POWER:
        return True
    reader.find_loud_block(recording)
    return False
