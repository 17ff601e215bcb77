"""Evaluation beside plain loops over each metric's own package, and the report beside matplotlib's spectrograms."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pesq
import pystoi
from matplotlib.figure import Figure

from benchmarks import scoring_loop
from benchmarks.comparison_sets import SAMPLE_RATE, create_mixtures
from benchmarks.harness import Case, Context, run_python
from dse_sb.audio import write_audio
from dse_sb.evaluation import evaluate_directories, metrics
from dse_sb.evaluation.metrics import select_metrics
from dse_sb.evaluation.pool import score_recordings
from dse_sb.evaluation.recordings import CLEAN, ENHANCED, NOISY, Audio, FileScores, RecordingVersions
from dse_sb.evaluation.report import EXCERPT_SECONDS, ExampleChoice, create_example, render_report
from dse_sb.evaluation.report.media import create_data_url, encode_audio
from dse_sb.evaluation.scoring import AlignedVersions
from dse_sb.evaluation.statistics import summarize_results
from dse_sb.evaluation.waveforms import WaveformStore
from dse_sb.inference.hub import configure_hub
from dse_sb.processes import count_local_cores

FILE_COUNT, LOOP_NAME = 3, "loop over pesq and pystoi"
WHISPER_MODEL = "openai/whisper-tiny"
LOOP_METRICS = ("pesq", "stoi", "estoi", "si_sdr")
LIMIT_NOTE = "pesq is half of the loop; process start-up and the report, which the loop lacks, are a fixed cost"


def create_recordings(context: Context) -> list[RecordingVersions]:
    """Return mixtures, each with an enhanced version that has 10 dB less noise."""
    recordings = create_mixtures(context.speech_directory, context.noise_directory, FILE_COUNT * context.scale)
    for recording in recordings:
        versions = get_versions(recording)
        recording.audio[ENHANCED] = Audio([0.3 * versions[NOISY] + 0.7 * versions[CLEAN]], SAMPLE_RATE)
    return recordings


def get_versions(recording: RecordingVersions) -> dict[str, np.ndarray]:
    """Return the clean, noisy and enhanced waveforms of `recording`."""
    return {role: audio.channels[0][:] for role, audio in recording.audio.items()}


def plot_examples(recordings: list[RecordingVersions]) -> list[str]:
    """Return the audio and a matplotlib spectrogram figure of each recording as data URLs."""
    # specgram warns about bins without energy.
    urls, dither = [], np.random.default_rng(0).uniform(0, 1e-9, EXCERPT_SECONDS * SAMPLE_RATE)
    for recording in recordings:
        figure = Figure(figsize=(12, 2.5))
        for axes, waveform in zip(figure.subplots(1, 3), get_versions(recording).values(), strict=True):
            excerpt = waveform[: EXCERPT_SECONDS * SAMPLE_RATE]
            axes.specgram(excerpt + dither[: len(excerpt)], NFFT=512, noverlap=384, Fs=SAMPLE_RATE, vmin=-120, vmax=-40)
            urls.append(encode_audio(excerpt, SAMPLE_RATE))
        figure.savefig(buffer := io.BytesIO(), format="png")
        urls.append(create_data_url("image/png", buffer.getvalue()))
    return urls


def score_noisy(recordings: list[RecordingVersions], *specs: metrics.MetricSpec) -> list[FileScores]:
    """Score the noisy version of `recordings` on all cores."""
    results = score_recordings(
        lambda index, _: recordings[index], len(recordings), select_metrics(specs), systems=[NOISY]
    )
    return [result for result in results if isinstance(result, FileScores)]


def create_network_cases(recordings: list[RecordingVersions]) -> Iterator[Case]:
    """Yield each metric that runs a network, beside a loop over its authors' package with default settings."""
    import distillmos
    import silero_vad
    import torch
    from transformers import pipeline

    # Importing silero_vad sets it to 1.
    torch.set_num_threads(count_local_cores())
    waveforms = [get_versions(recording)[NOISY] for recording in recordings]
    if find_spec("onnxruntime"):
        from speechmos import dnsmos

        yield Case(
            "DNSMOS",
            partial(score_noisy, recordings, "dnsmos_ovrl"),
            "speechmos",
            lambda: [dnsmos.run(waveform, SAMPLE_RATE) for waveform in waveforms],
        )
        # Its default model needs torch.jit, which torch no longer has.
        detector = silero_vad.load_silero_vad(onnx=True)
        yield Case(
            "speech_loss",
            partial(score_noisy, recordings, "speech_loss"),
            "silero-vad's detection alone",
            lambda: [silero_vad.get_speech_timestamps(torch.tensor(waveform), detector) for waveform in waveforms],
        )
    with contextlib.redirect_stdout(None):
        network = torch.no_grad()(distillmos.ConvTransformerSQAModel().eval())
    yield Case(
        "Distill-MOS",
        partial(score_noisy, recordings, "distill_mos"),
        "distillmos",
        lambda: [network(torch.tensor(waveform)[None]) for waveform in waveforms],
        "both are that package's network call",
    )
    configure_hub()
    recognize = pipeline("automatic-speech-recognition", WHISPER_MODEL)
    transcribed = [replace(recording, transcript=recording.transcript or "unknown") for recording in recordings]
    yield Case(
        "wer",
        partial(score_noisy, transcribed, metrics.create_wer_metric(WHISPER_MODEL)),
        "transformers' pipeline",
        lambda: list(map(recognize, waveforms)),
        "both are Whisper's network calls",
    )


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the command line, the Python API, the metrics and the report."""
    recordings, directory = create_recordings(context), context.work_directory / f"evaluation-{context.scale}"
    clean, noisy, enhanced, output = (directory / name for name in (CLEAN, NOISY, ENHANCED, "output"))
    for index, recording in enumerate(recordings):
        for name, waveform in get_versions(recording).items():
            (directory / name).mkdir(parents=True, exist_ok=True)
            write_audio(directory / name / f"{index}.wav", waveform, SAMPLE_RATE)
    options = ("--clean", clean, "--noisy", noisy, "--enhanced", enhanced, "-o", output, "--metrics", *LOOP_METRICS)
    yield Case(
        "dse-sb evaluate",
        partial(run_python, "-P", "-m", "dse_sb", "evaluate", *options),
        f"script with a {LOOP_NAME}",
        partial(run_python, "-P", scoring_loop.__file__, clean, noisy, enhanced),
        LIMIT_NOTE,
    )
    yield Case(
        "evaluate_directories",
        partial(evaluate_directories, clean, noisy, output, enhanced_directories=[enhanced], metrics=LOOP_METRICS),
        LOOP_NAME,
        lambda: [scoring_loop.score_directory(clean, system) for system in (noisy, enhanced)],
        LIMIT_NOTE,
    )

    pairs = [(get_versions(item)[CLEAN], get_versions(item)[NOISY]) for item in recordings]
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

    yield from create_network_cases(recordings)

    selected = select_metrics(["si_sdr"])
    outcomes = score_recordings(lambda index, _: recordings[index], len(recordings), selected, process_count=1)
    results = [outcome for outcome in outcomes if isinstance(outcome, FileScores)]
    summary = summarize_results(results, selected)

    def render_page() -> str:
        versions = [AlignedVersions(recording, WaveformStore(), False) for recording in recordings[:3]]
        examples = [create_example(ExampleChoice(0, "Example"), *pair) for pair in zip(results, versions, strict=False)]
        return render_report(summary, examples, ())

    yield Case(
        "report.html",
        render_page,
        "matplotlib specgram",
        partial(plot_examples, recordings[:3]),
    )
