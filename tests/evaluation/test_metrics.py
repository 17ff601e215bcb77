import subprocess
import sys
from itertools import pairwise

import librosa
import numpy as np
import pesq
import pystoi
import pytest
import soxr
from dse_sb.evaluation.quality import split_reference
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.errors import AudioError
from dse_sb.evaluation.alignment import estimate_delay
from dse_sb.evaluation.metrics import UnscorableError, compute_estoi, compute_pesq, compute_si_sdr, compute_stoi
from dse_sb.evaluation.scoring import Recording, score_pesq, score_recording
from tests.evaluation.helpers import SAMPLE_RATE, add_noise, read_speech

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
    recording = Recording("a", SAMPLE_RATE, clean[:, None], {name: y[:, None] for name, y in signals.items()})
    scores = score_recording(recording).scores["enhanced"]
    assert scores["noise_reduction"] == pytest.approx(np.abs(enhanced_db - noisy_db).mean(), abs=1e-3)
    assert scores["speech_distortion"] == pytest.approx(np.abs(enhanced_db - clean_db).mean(), abs=1e-3)


def test_channels_are_scored_separately_and_a_silent_reference_channel_is_ignored():
    speech = read_speech()
    clean = np.column_stack([speech, 0 * speech, -speech])
    noisy = np.column_stack([add_noise(speech, 0), speech, add_noise(-speech, 20)])
    scores = score_recording(Recording("a", SAMPLE_RATE, clean, {"noisy": noisy})).scores["noisy"]
    pairs = [(clean[:, index], noisy[:, index]) for index in (0, 2)]
    assert scores["si_sdr"] == pytest.approx(10, abs=0.1)
    assert scores["stoi"] == pytest.approx(np.mean([pystoi.stoi(*pair, SAMPLE_RATE) for pair in pairs]))
    assert score_pesq(clean, noisy, SAMPLE_RATE) == pytest.approx(np.mean([pesq.pesq(16000, *pair) for pair in pairs]))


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
    code = (
        "import sys, dse_sb.evaluation.metrics; print(*{'torch', 'scipy', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
