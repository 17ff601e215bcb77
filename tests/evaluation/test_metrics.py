import math
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import librosa
import numpy as np
import pesq
import pyloudnorm
import pystoi
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.cli.evaluate import EXAMPLES
from dse_sb.errors import AudioError, SettingError
from dse_sb.evaluation.alignment import estimate_delay
from dse_sb.evaluation.metrics import (
    METRICS,
    UnscorableError,
    compute_estoi,
    compute_metric,
    compute_pesq,
    compute_si_sdr,
    compute_stoi,
    select_metrics,
)
from dse_sb.evaluation.metrics.quality import split_reference
from dse_sb.evaluation.pool import score_waveforms
from tests.evaluation.helpers import SAMPLE_RATE, add_noise, read_speech, score_arrays

FUNCTIONS = [compute_pesq, compute_stoi, compute_estoi, compute_si_sdr]


@given(
    sample_rate=st.sampled_from([8000, 10000, 16000, 22050, 44100, 48000]),
    index=st.integers(0, 5),
    sample_count=st.integers(24000, 40000),
    snr_db=st.floats(-10, 30),
)
def test_stoi_and_estoi_equal_pystoi(sample_rate, index, sample_count, snr_db):
    clean = soxr.resample(read_speech(index)[:sample_count], SAMPLE_RATE, sample_rate)
    pair = clean.astype(float), add_noise(clean, snr_db).astype(float), sample_rate
    assert compute_stoi(*pair) == pytest.approx(pystoi.stoi(*pair), abs=1e-9)
    assert compute_estoi(*pair) == pytest.approx(pystoi.stoi(*pair, extended=True), abs=1e-9)


@pytest.mark.filterwarnings("ignore:Not enough STFT frames")
def test_stoi_refuses_exactly_the_lengths_that_pystoi_gives_a_substitute_for():
    signal = np.random.default_rng(0).standard_normal(4097)
    noisy = add_noise(signal, 0).astype(float)
    assert compute_stoi(signal, noisy, 10000) == pytest.approx(pystoi.stoi(signal, noisy, 10000))
    assert pystoi.stoi(signal[:-1], noisy[:-1], 10000) == 1e-5
    with pytest.raises(UnscorableError, match="of speech"):
        compute_stoi(signal[:-1], noisy[:-1], 10000)


@pytest.mark.parametrize("utterance_count", [1, 10])
def test_pesq_of_an_utterance_equals_the_library(utterance_count):
    clean = np.concatenate([read_speech(index) for index in range(utterance_count)])
    noisy = add_noise(clean, 20)
    assert compute_pesq(clean, noisy, SAMPLE_RATE) == pesq.pesq(SAMPLE_RATE, clean, noisy, "wb")


@pytest.mark.parametrize("sample_rate", [8000, 48000])
def test_pesq_is_wide_band_at_other_sample_rates(sample_rate):
    pair = [soxr.resample(signal, SAMPLE_RATE, sample_rate) for signal in (read_speech(), add_noise(read_speech(), 25))]
    converted = [librosa.resample(signal, orig_sr=sample_rate, target_sr=16000, res_type="fft") for signal in pair]
    assert compute_pesq(*pair, sample_rate) == pytest.approx(pesq.pesq(16000, *converted, "wb"), abs=0.03)


def create_bursts(burst_count):
    burst = np.pad(np.sin(0.3 * np.arange(4800)) * np.hanning(4800) ** 0.2, 2400)
    return np.tile(0.3 * burst, burst_count).astype(np.float32)


@pytest.mark.parametrize("burst_count", [60, 210])
def test_pesq_scores_more_utterances_than_the_library_holds(burst_count):
    expected = pesq.pesq(SAMPLE_RATE, create_bursts(20), add_noise(create_bursts(20), 50), "wb")
    clean = create_bursts(burst_count)
    segments = [segment for segment, _ in split_reference(clean)]
    assert (segments[0].start, segments[-1].stop) == (0, len(clean))
    assert all(first.stop == second.start for first, second in pairwise(segments))
    assert max(segment.stop - segment.start for segment in segments) <= 19 * SAMPLE_RATE
    assert compute_pesq(clean, add_noise(clean, 50), SAMPLE_RATE) == pytest.approx(expected, abs=0.1)


def test_pesq_ignores_a_long_silence_in_the_reference():
    clean, noisy = read_speech(), add_noise(read_speech(), 20)
    padded = [np.pad(signal, (0, 70 * SAMPLE_RATE)) for signal in (clean, noisy)]
    assert compute_pesq(*padded, SAMPLE_RATE) == pytest.approx(compute_pesq(clean, noisy, SAMPLE_RATE), abs=0.1)


def test_pesq_of_a_long_file_does_not_leave_out_a_muted_segment():
    clean = create_bursts(60)
    with pytest.raises(UnscorableError, match="silent where the reference has speech"):
        compute_pesq(clean, clean * (np.arange(len(clean)) > 20 * SAMPLE_RATE), SAMPLE_RATE)


@given(snr_db=st.floats(-30, 60), gain=st.sampled_from([-2, 1e-4, 1, 100]), offset=st.floats(-1, 1))
def test_si_sdr_equals_the_ratio_of_orthogonal_tones(snr_db, gain, offset):
    phase = 2 * np.pi * np.arange(1000) / 1000
    estimate = gain * (np.sin(5 * phase) + 10 ** (-snr_db / 20) * np.sin(9 * phase)) + offset
    assert compute_si_sdr(np.sin(5 * phase) - offset, estimate, SAMPLE_RATE) == pytest.approx(snr_db, abs=1e-5)


def test_infinite_si_sdr_is_unscorable():
    with pytest.raises(UnscorableError, match="infinite"):
        compute_si_sdr(read_speech(), read_speech(), SAMPLE_RATE)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_invalid_signals_get_a_reason_and_no_number(function):
    speech = read_speech()
    for clean, estimate, reason in [
        (0 * speech, speech, "reference is silent"),
        (speech, 0 * speech, "signal is silent"),
        (speech, np.append(speech[1:], np.nan), "NaN"),
        (speech[:0], speech[:0], "empty"),
    ]:
        with pytest.raises(UnscorableError, match=reason):
            function(clean, estimate, SAMPLE_RATE)
    with pytest.raises(AudioError, match="same shape"):
        function(speech, speech[1:], SAMPLE_RATE)


@pytest.mark.parametrize("function", FUNCTIONS[:3])
@pytest.mark.parametrize("sample_count", [2, 400, 3900])
def test_short_signals_are_unscorable(function, sample_count):
    clean = add_noise(np.sin(np.arange(sample_count)), 0)
    with pytest.raises(UnscorableError, match=r"0\.\d+ s"):
        function(clean, add_noise(clean, 5, seed=1), SAMPLE_RATE)


def test_log_mel_distances_equal_librosa():
    clean = read_speech()
    signals = {"noisy": add_noise(clean, 0), "enhanced": add_noise(clean, 15, seed=1)}
    clean_db, noisy_db, enhanced_db = (
        10 * np.log10(librosa.feature.melspectrogram(y=y, sr=16000, n_fft=512, hop_length=128, n_mels=40) + 1e-8)
        for y in (clean, *signals.values())
    )
    scores = score_arrays(["noise_reduction", "speech_distortion"], clean=clean, **signals).scores["enhanced"]
    assert scores["noise_reduction"] == pytest.approx(np.abs(enhanced_db - noisy_db).mean(), abs=1e-3)
    assert scores["speech_distortion"] == pytest.approx(np.abs(enhanced_db - clean_db).mean(), abs=1e-3)


def test_channels_are_scored_separately_and_a_silent_reference_channel_is_ignored():
    speech = read_speech()
    clean = np.column_stack([speech, 0 * speech, -speech])
    noisy = np.column_stack([add_noise(speech, 0), speech, add_noise(-speech, 20)])
    scores = score_arrays(["si_sdr", "stoi", "pesq"], clean=clean, noisy=noisy).scores["noisy"]
    pairs = [(clean[:, index], noisy[:, index]) for index in (0, 2)]
    assert scores["si_sdr"] == pytest.approx(10, abs=0.1)
    assert scores["stoi"] == pytest.approx(np.mean([pystoi.stoi(*pair, SAMPLE_RATE) for pair in pairs]))
    assert scores["pesq"] == pytest.approx(np.mean([pesq.pesq(16000, *pair) for pair in pairs]))


@given(
    delay_samples=st.sampled_from([0, 1, -1, 2]) | st.integers(-8000, 8000),
    index=st.integers(0, 5),
    snr_db=st.floats(0, 30),
    polarity=st.sampled_from([-1, 1]),
)
def test_delay_is_found_to_the_sample(delay_samples, index, snr_db, polarity):
    clean = read_speech(index)
    delayed = polarity * np.pad(clean, 8000)[8000 - delay_samples :][: len(clean)]
    assert estimate_delay(clean, add_noise(delayed, snr_db), SAMPLE_RATE) == delay_samples


@given(index=st.integers(0, 5), snr_db=st.floats(-40, 0))
def test_noise_and_silence_produce_no_delay(index, snr_db):
    clean = read_speech(index)
    assert estimate_delay(clean, add_noise(clean, snr_db, seed=index), SAMPLE_RATE) == 0
    assert estimate_delay(clean, 0 * clean, SAMPLE_RATE) == 0


def test_scoring_processes_import_no_slow_module():
    code = "import sys, dse_sb.evaluation.pool; print(*{'torch', 'scipy', 'pandas', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


# The expected values are from the LLR, WSS and segmental SNR of pysepm-evo 0.1.1, a port of Loizou's code.
@pytest.mark.parametrize(
    ("index", "snr_db", "expected"),
    [(0, 30, [5, 4.6798, 4.7175]), (1, 20, [3.611, 3.4041, 2.8291]), (2, 25, [4.6983, 4.2834, 3.9566])],
)
def test_composite_scores_equal_pysepm(index, snr_db, expected):
    clean = add_noise(read_speech(index), 35, seed=9)
    scores = score_arrays(["csig", "cbak", "covl"], clean=clean, noisy=add_noise(clean, snr_db)).scores["noisy"]
    assert list(scores.values()) == pytest.approx(expected, abs=1e-3)


def test_composite_scores_stay_in_range_over_digital_silence():
    clean = np.pad(read_speech(), 8000)
    scores = score_arrays(["csig", "cbak", "covl"], clean=clean, noisy=add_noise(clean, -10), enhanced=clean).scores
    assert list(scores["enhanced"].values()) == [5, 5, 5]
    assert all(1 <= score < 1.5 for score in scores["noisy"].values())


@pytest.mark.parametrize("sample_rate", [24000, 44100, 48000])
def test_the_high_band_is_scored_alone(sample_rate):
    phase = 2 * np.pi * np.arange(sample_rate) / sample_rate
    clean = np.hanning(sample_rate) * (np.sin(500 * phase) + 0.1 * np.sin(10000 * phase))
    noisy = clean + np.hanning(sample_rate) * (np.sin(2000 * phase) + 0.01 * np.sin(11000 * phase))
    assert compute_metric("high_band_snr", clean, noisy, sample_rate) == pytest.approx(20, abs=0.01)
    noise = np.random.default_rng(0).standard_normal(sample_rate)
    assert compute_metric("high_band_lsd", noise, 2 * noise, sample_rate) == pytest.approx(6.02, abs=0.05)


@pytest.mark.parametrize("sample_rate", [16000, 48000])
def test_wide_band_audio_has_no_high_band_at_any_rate(sample_rate):
    clean = soxr.resample(read_speech(), SAMPLE_RATE, sample_rate)
    assert score_arrays(["high_band_snr"], sample_rate, clean=clean, noisy=add_noise(clean, 5)).scores == {"noisy": {}}


def test_level_changes_equal_pyloudnorm_and_the_change_in_noise():
    speech = np.pad(read_speech(), 16000)
    noisy, enhanced = add_noise(speech, 10), 0.5 * add_noise(speech, 30)
    scores = score_arrays(["loudness_change", "noise_floor_change"], noisy=noisy, enhanced=enhanced).scores["enhanced"]
    before, after = map(pyloudnorm.Meter(SAMPLE_RATE).integrated_loudness, (noisy, enhanced))
    assert scores["loudness_change"] == pytest.approx(after - before, abs=0.2)
    assert scores["noise_floor_change"] == pytest.approx(-26.02, abs=0.1)


def test_validation_scores_any_metric_and_gives_nan_where_there_is_no_score():
    def measure_peak(estimate, sample_rate):
        estimate *= 2
        return estimate.max() / sample_rate

    clean = [read_speech(index) for index in range(3)]
    noisy = [add_noise(waveform, 0) for waveform in clean]
    enhanced = [add_noise(clean[0], 20), 0 * clean[1], np.nan * clean[2]]
    values = score_waveforms([measure_peak, "si_sdr", "noise_floor_change"], clean, noisy, enhanced, SAMPLE_RATE)
    assert values["si_sdr"] == pytest.approx([20, math.nan, math.nan], abs=0.1, nan_ok=True)
    assert values["measure_peak"] == pytest.approx([2 * enhanced[0].max() / SAMPLE_RATE, 0, math.nan], nan_ok=True)
    assert values["noise_floor_change"][1] < values["noise_floor_change"][0] < -10


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["psq"], "unknown metric 'psq'.*pesq"),
        (["math.pi"], "type float"),
        (["missing.function"], "cannot import"),
        ([lambda estimate: 0], "expected .clean, estimate, sample_rate."),
        ([lambda estimate, rate: 0, lambda estimate, rate: 1], "two metrics"),
        ([], "empty"),
    ],
)
def test_invalid_metrics_are_refused(specs, message):
    with pytest.raises(SettingError, match=message):
        select_metrics(specs)


def test_the_help_and_the_manual_name_every_metric():
    manual = (Path(__file__).parents[2] / "docs/evaluation.md").read_text()
    assert [name for name in METRICS if name not in EXAMPLES.split() or f"`{name}`" not in manual] == []
