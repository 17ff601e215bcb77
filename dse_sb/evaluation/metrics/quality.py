"""Wide-band PESQ (ITU-T P.862.2) of audio of any length, from the optional `pesq` package, and the composite scores.

The package's C code holds 50 utterances in fixed arrays and writes past them, which corrupts the score or aborts
the process.
"""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np

from dse_sb.evaluation.metrics.composite import COMPOSITE_COEFFICIENTS, CompositeReference
from dse_sb.evaluation.metrics.inputs import WIDE_BAND_RATE, Reference, UnscorableError, check_signal
from dse_sb.evaluation.waveforms import Waveform, compute_frame_energy, split_at_pauses

FRAME_SAMPLES, FRAMES_PER_SECOND = 64, 250
# An utterance and the pause after it span at least 97 frames, so 50 of them never fit into SEGMENT_FRAMES.
SEGMENT_FRAMES, WHOLE_FILE_FRAMES = 19 * FRAMES_PER_SECOND, 60 * FRAMES_PER_SECOND
PAUSE_FRAMES, MAX_PAUSE_COUNT = 50, 40
SPEECH_POWER_RATIO = 10 ** (-40 / 10)


def count_pauses(power: np.ndarray) -> int:
    """Return the largest number of 200 ms pauses that any plausible voice activity threshold finds in `power`."""
    thresholds = power.mean() * np.logspace(-5, 0, 21)
    return max(int((np.diff(np.flatnonzero(power > threshold)) > PAUSE_FRAMES).sum()) for threshold in thresholds)


def split_reference(clean: Waveform) -> list[tuple[slice, int]]:
    """Return the sample ranges of `clean` (16 kHz) that PESQ can score safely, each with its weight.

    A long reference is cut at its quietest points, and a segment's weight is its number of speech frames.
    """
    power = compute_frame_energy(clean, FRAME_SAMPLES)
    if len(power) <= SEGMENT_FRAMES or (len(power) <= WHOLE_FILE_FRAMES and count_pauses(power) < MAX_PAUSE_COUNT):
        return [(slice(None), 1)]
    is_speech = power > SPEECH_POWER_RATIO * power.max()
    return [
        (slice(start * FRAME_SAMPLES, stop * FRAME_SAMPLES), speech_frame_count)
        for start, stop in pairwise(split_at_pauses(power, SEGMENT_FRAMES, PAUSE_FRAMES))
        if (speech_frame_count := int(is_speech[start:stop].sum()))
    ]


class QualityScorer:
    """Scores `pesq` at 16 kHz, and `csig`, `cbak` and `covl`, which depend on it."""

    def __init__(self, reference: Reference) -> None:
        self.clean = reference.get_clean()
        if len(self.clean) < WIDE_BAND_RATE // 4:
            raise UnscorableError("the reference is shorter than 0.25 s")
        self.segments = split_reference(self.clean)
        self.needs_composite = not COMPOSITE_COEFFICIENTS.keys().isdisjoint(reference.metric_names)

    @cached_property
    def composite(self) -> CompositeReference:
        """The analysis of the reference for the composite scores."""
        return CompositeReference(self.clean)

    def __call__(self, estimate: Waveform) -> dict[str, float]:
        """Return the scores of `estimate`."""
        check_signal(estimate)
        pesq = self.compute_pesq(estimate)
        return {"pesq": pesq} | (self.composite.compute_scores(estimate, pesq) if self.needs_composite else {})

    def compute_pesq(self, estimate: Waveform) -> float:
        """Return the weighted mean over the segments in which PESQ detects an utterance."""
        import pesq

        scores, weights = [], []
        for span, weight in self.segments:
            score = pesq.pesq(WIDE_BAND_RATE, self.clean[span], estimate[span], "wb", pesq.PesqError.RETURN_VALUES)
            if score == pesq.PesqError.NO_UTTERANCES_DETECTED:
                continue
            if math.isnan(score):
                raise UnscorableError("the signal is silent where the reference has speech")
            if score < 0:
                raise UnscorableError(f"pesq failed with error code {score}")
            scores.append(score)
            weights.append(weight)
        if not scores:
            raise UnscorableError("PESQ detects no utterance in the reference")
        return float(np.average(scores, weights=weights))
