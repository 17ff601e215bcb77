"""The table of metrics, which scoring, checkpoint selection and every output read.

Each `compute_*` function takes `clean` and `estimate` as float arrays `[time]` at `sample_rate` Hz, and raises
`UnscorableError` where its score is undefined.
"""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dse_sb.audio import resample_audio
from dse_sb.errors import AudioError, SettingError
from dse_sb.evaluation.metrics.definition import Analysis, Metric, create_function_metric, create_lazy_scorer
from dse_sb.evaluation.metrics.distortion import LogMelScorer, create_high_band_scorer, create_si_sdr_scorer
from dse_sb.evaluation.metrics.inputs import WIDE_BAND_RATE, DetailedScore, Reference, UnscorableError
from dse_sb.evaluation.metrics.intelligibility import IntelligibilityScorer
from dse_sb.evaluation.metrics.levels import create_loudness_scorer, create_noise_floor_scorer
from dse_sb.evaluation.metrics.quality import QualityScorer

type MetricSpec = str | Metric | Callable[..., float]

DEFAULT_WHISPER_MODEL = "openai/whisper-base"


def define_network(module_name: str, factory_name: str, *packages: str, extra: str = "quality") -> Analysis:
    """Describe an analysis that runs a network on 16 kHz audio."""
    create_scorer = partial(create_lazy_scorer, module_name, factory_name)
    return Analysis(create_scorer, WIDE_BAND_RATE, executor="torch", packages=packages, extra=extra)


def create_wer_metric(model_name: str | None = None, language: str | None = None) -> Metric:
    """Return `wer` for the Whisper model `model_name`. `language` is a code such as "en", or None to detect it."""
    model_name = model_name or DEFAULT_WHISPER_MODEL
    analysis = define_network("recognition", "WordErrorScorer", "transformers", "jiwer", extra="wer")
    create_scorer = partial(analysis.create_scorer, model_name=model_name, language=language)  # type: ignore[call-arg]
    analysis = replace(analysis, create_scorer=create_scorer, channels="mean")
    return Metric("wer", "WER (%)", analysis, False, False, decimal_count=1, tolerance=25)


QUALITY = Analysis(QualityScorer, WIDE_BAND_RATE, packages=("pesq",), extra="pesq")
INTELLIGIBILITY = Analysis(IntelligibilityScorer)
HIGH_BAND = Analysis(create_high_band_scorer)
LOG_MEL = Analysis(LogMelScorer, WIDE_BAND_RATE)
# The channels are those that the authors' packages score.
DNSMOS = replace(define_network("dnsmos", "create_dnsmos_scorer", "speechmos"), channels="mean", is_standalone=True)
DISTILL_MOS = replace(
    define_network("distill_mos", "create_distill_mos_scorer", "distillmos"),
    sample_rate=None,
    channels="first",
    is_standalone=True,
)
SPEECH_LOSS = define_network("speech_loss", "create_speech_loss_scorer", "silero_vad")
LOUDNESS, NOISE_FLOOR = Analysis(create_loudness_scorer), Analysis(create_noise_floor_scorer)

METRICS = {
    metric.name: metric
    for metric in (
        Metric("pesq", "PESQ", QUALITY, decimal_count=3, tolerance=0.2),
        Metric("stoi", "STOI", INTELLIGIBILITY, decimal_count=3, tolerance=0.05),
        Metric("estoi", "ESTOI", INTELLIGIBILITY, decimal_count=3),
        Metric("si_sdr", "SI-SDR (dB)", Analysis(create_si_sdr_scorer)),
        Metric("csig", "CSIG", QUALITY),
        Metric("cbak", "CBAK", QUALITY),
        Metric("covl", "COVL", QUALITY),
        Metric("dnsmos_sig", "DNSMOS SIG", DNSMOS, needs_reference=False, tolerance=0.5),
        Metric("dnsmos_bak", "DNSMOS BAK", DNSMOS, needs_reference=False),
        Metric("dnsmos_ovrl", "DNSMOS OVRL", DNSMOS, needs_reference=False, tolerance=0.25),
        Metric("distill_mos", "Distill-MOS", DISTILL_MOS, needs_reference=False, tolerance=0.4),
        Metric("speech_loss", "Speech loss", SPEECH_LOSS, False, False, decimal_count=3, tolerance=0.1),
        create_wer_metric(),
        Metric("high_band_snr", "High-band SNR (dB)", HIGH_BAND),
        Metric("high_band_lsd", "High-band LSD (dB)", HIGH_BAND, is_higher_better=False),
        Metric("loudness_change", "Loudness change (LU)", LOUDNESS, needs_reference=False, tolerance=15),
        Metric("noise_floor_change", "Noise floor change (dB)", NOISE_FLOOR, False, False),
        Metric("noise_reduction", "Noise reduction (dB)", LOG_MEL, needs_reference=False),
        Metric("speech_distortion", "Speech distortion (dB)", LOG_MEL, is_higher_better=False),
    )
}
QUICK_NAMES = tuple(name for name, metric in METRICS.items() if metric.analysis.executor == "process")
DEFAULT_NAMES = tuple(name for name in METRICS if name != "wer")


def resolve_metric(spec: MetricSpec) -> Metric:
    """Return the metric for a name in `METRICS`, for a function, or for the import path of a function."""
    if isinstance(spec, Metric):
        return spec
    if callable(spec):
        return create_function_metric(spec)
    if (name := str(spec).lower().replace("-", "_")) in METRICS:
        return METRICS[name]
    if not isinstance(spec, str) or not {".", ":"} & set(spec):
        raise SettingError(f"unknown metric {spec!r}: expected MODULE.FUNCTION or one of {', '.join(METRICS)}")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        value = pkgutil.resolve_name(spec)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise SettingError(f"cannot import the metric {spec}: {error}") from error
    if not (isinstance(value, Metric) or callable(value)):
        raise SettingError(f"the metric {spec} is of type {type(value).__name__}, expected a function")
    return resolve_metric(value)


def select_metrics(
    specs: Iterable[MetricSpec] | None, default_names: Sequence[str] = DEFAULT_NAMES, has_reference: bool = True
) -> list[Metric]:
    """Resolve `specs`. "default", as well as None, stands for `default_names`, and "quick" for `QUICK_NAMES`.

    These two sets leave out what needs a reference unless `has_reference`. Naming such a metric is an error.
    """
    selected: dict[str, Metric] = {}
    for spec in ["default"] if specs is None else [specs] if isinstance(specs, str) else specs:
        if spec in ("default", "quick"):
            metrics = [METRICS[name] for name in (default_names if spec == "default" else QUICK_NAMES)]
            metrics = [metric for metric in metrics if has_reference or not metric.needs_reference]
        else:
            metrics = [resolve_metric(spec)]
        for metric in metrics:
            if metric.needs_reference and not has_reference:
                raise SettingError(f"the metric {metric.name} needs clean references (--clean)")
            if selected.setdefault(metric.name, metric) is not metric:
                raise SettingError(f"two metrics have the name {metric.name}; rename the function")
    if not selected:
        raise SettingError("metrics is empty")
    return list(selected.values())


def compute_metric(spec: MetricSpec, clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """Return any metric of `estimate`. For one that compares with the input, `clean` is that input."""
    metric = resolve_metric(spec)
    if reason := metric.get_unavailable_reason():
        raise UnscorableError(reason)
    if clean.ndim != 1 or clean.shape != estimate.shape:
        raise AudioError(f"clean and estimate must have the same shape [time], not {clean.shape} and {estimate.shape}")
    target_rate = metric.analysis.sample_rate or sample_rate
    clean, estimate = (resample_audio(waveform, sample_rate, target_rate) for waveform in (clean, estimate))
    scores = metric.analysis.create_scorer(Reference(target_rate, clean, clean, None, [metric.name]))(estimate)
    score = scores.get(metric.name, f"{metric.name} does not apply to this audio")
    if isinstance(score, str):
        raise UnscorableError(score)
    return score.value if isinstance(score, DetailedScore) else score


def compute_pesq(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """Return the wide-band PESQ, from 1.04 to 4.64. Other sample rates are converted to 16 kHz."""
    return compute_metric("pesq", clean, estimate, sample_rate)


def compute_stoi(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """Return the short-time objective intelligibility, at most 1."""
    return compute_metric("stoi", clean, estimate, sample_rate)


def compute_estoi(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """Return the extended short-time objective intelligibility, at most 1."""
    return compute_metric("estoi", clean, estimate, sample_rate)


def compute_si_sdr(clean: np.ndarray, estimate: np.ndarray, sample_rate: int | None = None) -> float:
    """Return the scale-invariant signal-to-distortion ratio of the zero-mean signals in dB, at any `sample_rate`."""
    return compute_metric("si_sdr", clean, estimate, WIDE_BAND_RATE)
