"""Evaluation beside a plain loop over `pesq` and `pystoi`, and the report beside matplotlib's spectrograms."""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pesq
import pystoi
from dse_sb.evaluation.directories import CLEAN
from dse_sb.evaluation.media import create_data_url, encode_audio
from dse_sb.evaluation.summary import summarize_results
from matplotlib.figure import Figure

from benchmarks import scoring_loop
from benchmarks.comparison_sets import SAMPLE_RATE, create_mixtures
from benchmarks.harness import Case, Context, run_python
from dse_sb.audio import write_audio
from dse_sb.evaluation import evaluate_directories, metrics
from dse_sb.evaluation.report import EXCERPT_SECONDS, render_report
from dse_sb.evaluation.scoring import ENHANCED, NOISY, Recording, score_recording

FILE_COUNT, LOOP_NAME = 3, "loop over pesq and pystoi"
LIMIT_NOTE = "pesq is half of the loop; process start-up and the report, which the loop lacks, are a fixed cost"


def create_recordings(context: Context) -> list[Recording]:
    """Return mixtures, each with an enhanced version that has 10 dB less noise."""
    recordings = create_mixtures(context.speech_directory, context.noise_directory, FILE_COUNT * context.scale)
    for recording in recordings:
        recording.signals[ENHANCED] = 0.3 * recording.signals[NOISY] + 0.7 * np.asarray(recording.clean)
    return recordings


def get_versions(recording: Recording) -> dict[str, np.ndarray]:
    """Return the clean, noisy and enhanced waveforms of `recording`."""
    return {CLEAN: np.asarray(recording.clean), **recording.signals}


def plot_examples(recordings: list[Recording]) -> list[str]:
    """Return the audio and a matplotlib spectrogram figure of each recording as data URLs."""
    # specgram warns about bins without energy.
    urls, dither = [], np.random.default_rng(0).uniform(0, 1e-9, EXCERPT_SECONDS * SAMPLE_RATE)
    for recording in recordings:
        figure = Figure(figsize=(12, 2.5))
        for axes, waveform in zip(figure.subplots(1, 3), get_versions(recording).values(), strict=True):
            excerpt = waveform[: EXCERPT_SECONDS * SAMPLE_RATE]
            axes.specgram(
                excerpt[:, 0] + dither[: len(excerpt)], NFFT=512, noverlap=384, Fs=SAMPLE_RATE, vmin=-120, vmax=-40
            )
            urls.append(encode_audio(excerpt, SAMPLE_RATE))
        figure.savefig(buffer := io.BytesIO(), format="png")
        urls.append(create_data_url("image/png", buffer.getvalue()))
    return urls


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the command line, the Python API, two metric functions and the report."""
    recordings, directory = create_recordings(context), context.work_directory / f"evaluation-{context.scale}"
    clean, noisy, enhanced, output = (directory / name for name in (CLEAN, NOISY, ENHANCED, "output"))
    for index, recording in enumerate(recordings):
        for name, waveform in get_versions(recording).items():
            (directory / name).mkdir(parents=True, exist_ok=True)
            write_audio(directory / name / f"{index}.wav", waveform, SAMPLE_RATE)
    options = ("--clean", clean, "--noisy", noisy, "--enhanced", enhanced, "-o", output)
    yield Case(
        "dse-sb evaluate",
        partial(run_python, "-P", "-m", "dse_sb", "evaluate", *options),
        f"script with a {LOOP_NAME}",
        partial(run_python, "-P", scoring_loop.__file__, clean, noisy, enhanced),
        LIMIT_NOTE,
    )
    yield Case(
        "evaluate_directories",
        partial(evaluate_directories, clean, noisy, output, enhanced_directories=[enhanced]),
        LOOP_NAME,
        lambda: [scoring_loop.score_directory(clean, system) for system in (noisy, enhanced)],
        LIMIT_NOTE,
    )

    pairs = [(np.ravel(get_versions(item)[CLEAN]), np.ravel(item.signals[NOISY])) for item in recordings]
    yield Case(
        "compute_stoi",
        lambda: [metrics.compute_stoi(*pair, SAMPLE_RATE) for pair in pairs],
        "pystoi",
        lambda: [pystoi.stoi(*pair, SAMPLE_RATE) for pair in pairs],
    )
    yield Case(
        "compute_pesq",
        lambda: [metrics.compute_pesq(*pair, SAMPLE_RATE) for pair in pairs],
        "pesq",
        lambda: [pesq.pesq(SAMPLE_RATE, *pair, "wb") for pair in pairs],
        "a wrapper around this call",
    )

    examples = [("Example", score_recording(recording), recording) for recording in recordings[:3]]
    summary = summarize_results([replace(examples[index % 3][1], name=str(index)) for index in range(len(recordings))])
    yield Case(
        "report.html",
        partial(render_report, summary, examples, ()),
        "matplotlib specgram",
        partial(plot_examples, recordings[:3]),
    )
