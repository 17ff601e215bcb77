import json
from importlib.util import find_spec

import distillmos
import jiwer
import numpy as np
import pytest
import soxr
import torch
import torchaudio
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from dse_sb.cli import main
from dse_sb.evaluation.metrics import compute_metric, distill_mos, dnsmos, recognition
from dse_sb.evaluation.metrics.polyphase import ResampledWaveform
from dse_sb.evaluation.metrics.voice_activity import compute_speech_probabilities
from dse_sb.evaluation.model_cost import count_macs
from tests.evaluation.helpers import SAMPLE_RATE, add_noise, read_speech, score_arrays, write_file

needs_onnxruntime = pytest.mark.skipif(not find_spec("onnxruntime"), reason="the authors' code needs onnxruntime")
WHISPER_MODEL = "openai/whisper-tiny"


def read_long_speech(seconds):
    return np.concatenate([read_speech(index) for index in range(int(seconds / 2.5) + 1)])[: int(seconds * SAMPLE_RATE)]


@needs_onnxruntime
@pytest.mark.parametrize("seconds", [2.8, 9.5])
def test_dnsmos_equals_the_authors_code_on_a_file(tmp_path, seconds):
    from speechmos.dnsmos import run

    speech = 0.5 * read_long_speech(seconds)
    stereo = soxr.resample(np.column_stack([add_noise(speech, 15), speech]), SAMPLE_RATE, 24000)
    write_file(tmp_path / "a.wav", stereo, 24000)
    expected = run(str(tmp_path / "a.wav"), SAMPLE_RATE)
    scores = score_arrays(list(dnsmos.CALIBRATIONS), 24000, noisy=stereo).scores["noisy"]
    assert scores == pytest.approx(
        {f"dnsmos_{name}": expected[f"{name}_mos"] for name in ("sig", "bak", "ovrl")}, abs=1e-3
    )


@needs_onnxruntime
@pytest.mark.parametrize("seconds", [9.01, 10, 11.5, 40, 150])
def test_dnsmos_scores_the_same_windows_as_the_authors_code(seconds):
    from speechmos.dnsmos import DNSMOS

    class Session:
        def run(self, _, inputs):
            if inputs["input_1"].ndim == 2:
                starts.append(round(1000 * inputs["input_1"][0, 0].item()))
            return [np.ones((1, 3))]

    scorer, starts, ramp = DNSMOS.__new__(DNSMOS), [], np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE / 1000
    scorer.onnx_sess = scorer.p808_onnx_sess = Session()
    scorer.audio_melspec = lambda audio: np.zeros((1, 1))
    scorer(ramp, SAMPLE_RATE, False)
    assert dnsmos.list_window_starts(len(ramp)) == starts


def test_dnsmos_keeps_its_values_and_the_random_generator():
    state = torch.get_rng_state()
    noisy = add_noise(read_speech(), 10)
    # The value of speechmos 0.0.1.1, for a Python version on which it cannot run.
    assert compute_metric("dnsmos_ovrl", noisy, noisy, SAMPLE_RATE) == pytest.approx(2.0359, abs=1e-3)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("seconds", "sample_rate"), [(0.01, 16000), (2.3, 44100), (7.9, 8000)])
def test_distill_mos_equals_the_authors_code(seconds, sample_rate):
    noisy = add_noise(soxr.resample(read_long_speech(seconds), SAMPLE_RATE, sample_rate), 20)
    with torch.no_grad():
        samples = torchaudio.functional.resample(torch.tensor(noisy)[None], sample_rate, SAMPLE_RATE)
        expected = distillmos.ConvTransformerSQAModel().eval()(samples).item()
    scores = score_arrays(["distill_mos"], sample_rate, noisy=np.column_stack([noisy, noisy[::-1]])).scores["noisy"]
    assert scores["distill_mos"] == pytest.approx(expected, abs=1e-3)


@given(
    sample_rate=st.sampled_from([8000, 16000, 22050, 44100, 48000]),
    start=st.integers(0, 3000),
    count=st.integers(0, 3000),
)
def test_any_span_of_a_resampled_waveform_equals_torchaudio(sample_rate, start, count):
    noise = np.random.default_rng(0).standard_normal(6000)
    expected = torchaudio.functional.resample(torch.tensor(noise), sample_rate, SAMPLE_RATE).numpy()
    resampled = ResampledWaveform(noise, sample_rate, SAMPLE_RATE, distill_mos.design_resampling_filter)
    np.testing.assert_allclose(resampled[start : start + count], expected[start : start + count], atol=1e-6)


@needs_onnxruntime
def test_speech_probabilities_equal_silero_vad():
    thread_count = torch.get_num_threads()
    from silero_vad import load_silero_vad

    torch.set_num_threads(thread_count)
    noisy = add_noise(read_long_speech(10), 5)
    expected = load_silero_vad(sequence=True).audio_forward(noisy)
    np.testing.assert_allclose(compute_speech_probabilities(noisy), expected, atol=1e-3)


@settings(max_examples=10)
@given(
    index=st.integers(0, 5), snr_db=st.floats(-3, 40), gain=st.sampled_from([0.01, 1]), output_gain=st.floats(0.2, 5)
)
def test_a_muted_half_is_speech_loss_and_removed_noise_is_not(index, snr_db, gain, output_gain):
    clean = gain * np.concatenate([read_speech(index), read_speech(index + 1)])
    outputs = {"denoised": output_gain * clean, "muted": clean * (np.arange(len(clean)) < 40000), "silent": 0 * clean}
    result = score_arrays(["speech_loss"], noisy=add_noise(clean, snr_db), **outputs)
    losses = [scores["speech_loss"] for scores in result.scores.values()]
    assert losses[:2] == pytest.approx([0, 0], abs=0.05)
    assert losses[2:] == pytest.approx([0.5, 1], abs=0.17)
    assert all(start > 2.3 for start, _ in result.damage_spans["muted"])


def test_a_sustained_high_voice_counts_and_noise_alone_does_not():
    times = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * 700 * times + 6 * np.sin(2 * np.pi * 6 * times)
    voice = add_noise(np.pad(sum(np.sin(order * phase) / order for order in range(1, 6)), SAMPLE_RATE), 40) / 10
    assert compute_speech_probabilities(voice).mean() < 0.1
    assert compute_metric("speech_loss", voice, voice / 1000, SAMPLE_RATE) > 0.9
    noise = np.random.default_rng(0).standard_normal(len(times)) * (0.001 + (times > 1) / 10)
    assert compute_metric("speech_loss", noise, noise / 1000, SAMPLE_RATE) == 0


def test_the_word_error_rate_equals_whisper_and_jiwer(tmp_path, capsys):
    clean = read_speech()
    processor, network = recognition.load_recognizer(WHISPER_MODEL)
    tokens = network.generate(**processor(clean, sampling_rate=SAMPLE_RATE, return_tensors="pt"), language="en")
    text = processor.batch_decode(tokens, skip_special_tokens=True)[0]
    transcript = f"{text.upper()} And three more!"
    for name, waveform in (
        ("noisy/a.wav", clean),
        ("enhanced/a.wav", 0 * clean),
        ("noisy/b.wav", clean),
        ("enhanced/b.wav", clean),
    ):
        write_file(tmp_path / name, waveform)
    (tmp_path / "noisy/a.txt").write_text(transcript)
    arguments = [
        "evaluate",
        f"--noisy={tmp_path}/noisy",
        f"--enhanced={tmp_path}/enhanced",
        f"-o={tmp_path}/output",
        "--metrics=wer",
    ]
    assert main([*arguments, f"--whisper-model={WHISPER_MODEL}"]) == 0
    summary = json.loads((tmp_path / "output/summary.json").read_text())
    expected = 100 * jiwer.wer(*map(processor.tokenizer.normalize, (transcript, text)))
    assert 10 < expected < 60
    assert (summary["noisy"]["wer"], summary["enhanced"]["wer"]) == pytest.approx((expected, 100))
    assert [(entry["file"], entry["reason"]) for entry in summary["unscored"]] == [
        ("b.wav", "the file has no transcript")
    ]
    assert main([*arguments, f"--whisper-model={WHISPER_MODEL}", "--language=english"]) == 1
    assert "language is 'english'" in capsys.readouterr().err
    assert main([*arguments, f"--whisper-model={tmp_path}"]) == 1
    assert "cannot load the Whisper model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (nn.Linear(8, 5), 10 * 8 * 5),
        (nn.Conv1d(10, 4, 3, groups=2), 6 * 4 * 5 * 3),
        (nn.LSTM(8, 6, batch_first=True, bidirectional=True), 2 * 10 * 4 * 6 * (8 + 6)),
        (nn.GRU(8, 6, batch_first=True), 10 * 3 * 6 * (8 + 6)),
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 10 * (4 * 8 * 8 + 2 * 10 * 8 + 2 * 8 * 16)),
    ],
)
def test_multiply_accumulates_equal_the_closed_form(module, expected):
    assert count_macs(module.eval(), torch.zeros(1, 10, 8)) == expected
