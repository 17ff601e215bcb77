"""Finding a model's kind, and running offline and look-ahead models."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from dse_sb import Enhancer
from dse_sb.errors import ModelError
from dse_sb.inference.front_end import EnhancementFrontEnd
from dse_sb.inference.model_directory import find_model_kind, load_denoiser
from dse_sb.inference.model_settings import GRAPH_SOURCE_FIELDS, ModelKind, read_model_settings
from dse_sb.inference.windowed_model import WindowedModel
from dse_sb.models.denoiser import Denoiser
from tests.audio.helpers import create_signal, measure_snr_db
from tests.inference.helpers import FIXTURE_DIRECTORY, create_function_enhancer, create_noise, read_noisy_speech
from tests.inference.models import (
    MAGNITUDE_EXTRACTOR,
    SPECTRUM_EXTRACTOR,
    ControlledGain,
    LookAheadGain,
    RecurrentMask,
    build_denoiser,
    save_model,
)


class UtteranceNormalization(nn.Module):
    def forward(self, spectrum):
        return spectrum / (1 + spectrum.abs().mean(1, keepdim=True))


class UnpaddedConvolution(nn.Module):
    """Fails on an input of under 9 frames, and keeps a computed weight."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(2, 2, (17, 1), padding=(8, 0), padding_mode="reflect")
        self.computed_weight = 2 * self.convolution.weight

    def forward(self, spectrum):
        return self.convolution(spectrum.transpose(1, 2)).transpose(1, 2)


@pytest.fixture(scope="module", params=["graph", "torch", "log magnitude"])
def offline_directory(request, tmp_path_factory):
    extractor, bin_count = (MAGNITUDE_EXTRACTOR, 257) if request.param == "log magnitude" else (SPECTRUM_EXTRACTOR, 256)
    directory = tmp_path_factory.mktemp("offline")
    return save_model(directory, RecurrentMask, extractor, request.param == "graph", bin_count=bin_count)


def load_enhancer(directory, **options):
    return Enhancer.from_pretrained(directory, trust_model_code=True, **options)


@pytest.mark.parametrize(
    ("model_class", "arguments", "kind"),
    [
        (ControlledGain, {}, ModelKind.CAUSAL),
        (LookAheadGain, {}, ModelKind.LOOK_AHEAD),
        (RecurrentMask, {}, ModelKind.OFFLINE),
        (RecurrentMask, {"is_bidirectional": False}, ModelKind.OFFLINE),
        (UtteranceNormalization, {}, ModelKind.OFFLINE),
        (UnpaddedConvolution, {}, ModelKind.OFFLINE),
    ],
)
def test_kind_is_found_without_changing_the_module_or_the_generator(model_class, arguments, kind):
    denoiser, generator_state = build_denoiser(model_class, **arguments)[0], torch.get_rng_state()
    assert find_model_kind(denoiser) == kind
    assert all(module.training for module in denoiser.modules())
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_dropout_does_not_make_a_model_offline():
    assert find_model_kind(Denoiser(load_denoiser(FIXTURE_DIRECTORY).extractor, nn.Dropout(0.5))) == ModelKind.CAUSAL


def test_each_recipe_is_causal(recipe_directory):
    assert json.loads((recipe_directory / "model.json").read_text())["kind"] == "causal"


def test_format_1_is_migrated():
    model_settings = read_model_settings(FIXTURE_DIRECTORY)
    assert (model_settings.bin_count, model_settings.full_bin_count, model_settings.state_indices) == (256, None, {})
    assert Enhancer.from_pretrained(FIXTURE_DIRECTORY).kind == ModelKind.CAUSAL


@pytest.mark.parametrize("has_graph", [False, True])
def test_bidirectional_model_in_format_1_is_offline(tmp_path, has_graph):
    path = save_model(tmp_path, RecurrentMask, has_graph=has_graph) / "model.json"
    noisy, fields = read_noisy_speech(), json.loads(path.read_text())
    expected = load_enhancer(tmp_path).enhance_waveform(noisy, 16000)
    path.write_text(
        json.dumps({"format_version": 1} | {name: fields[name] for name in (*GRAPH_SOURCE_FIELDS, "graph_checksum")})
    )
    with pytest.raises(ModelError, match="is offline"):
        load_enhancer(tmp_path).create_stream(16000)
    np.testing.assert_array_equal(load_enhancer(tmp_path).enhance_waveform(noisy, 16000), expected)


@pytest.mark.parametrize("has_graph", [False, True])
def test_look_ahead_is_compensated_and_adds_to_the_latency(tmp_path, has_graph):
    enhancer = load_enhancer(save_model(tmp_path, LookAheadGain, has_graph=has_graph))
    for sample_rate, channel_count in ((16000, 1), (48000, 2)):
        noisy, stream = create_signal(9000, channel_count, sample_rate), enhancer.create_stream(sample_rate)
        assert stream.latency_seconds == 0.064
        assert measure_snr_db(0.5 * noisy, enhancer.enhance_waveform(noisy, sample_rate)) > 35
        delayed = np.concatenate([stream.process_frame(frame) for frame in np.array_split(noisy, 37)])
        assert measure_snr_db(0.5 * noisy[: -stream.latency_samples], delayed[stream.latency_samples :]) > 35


def test_offline_model_is_refused_in_a_stream(offline_directory):
    with pytest.raises(ModelError, match=r"is offline.*enhance_waveform"):
        load_enhancer(offline_directory).create_stream(16000)


@pytest.mark.parametrize(("sample_count", "min_snr_db"), [(20480, 90), (20801, 90), (170000, 55)])
def test_windows_equal_one_pass_of_the_module(offline_directory, sample_count, min_snr_db):
    noisy = np.resize(read_noisy_speech(), sample_count)
    with torch.no_grad():
        expected = load_denoiser(offline_directory, True)(torch.from_numpy(noisy)[None])[0].numpy()
    assert measure_snr_db(expected, load_enhancer(offline_directory).enhance_waveform(noisy, 16000)) > min_snr_db


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(16000, 1), (44100, 2)])
def test_offline_result_depends_on_neither_threads_nor_blocks(offline_directory, sample_rate, channel_count):
    noisy = create_noise((9 * sample_rate, channel_count))
    expected = load_enhancer(offline_directory, thread_count=1).enhance_waveform(noisy, sample_rate)
    actual = load_enhancer(offline_directory, thread_count=3).enhance_waveform(noisy, sample_rate)
    np.testing.assert_array_equal(actual, expected)
    blocks = load_enhancer(offline_directory).enhance_blocks(np.array_split(noisy, 700), sample_rate, channel_count, 2)
    np.testing.assert_allclose(np.concatenate(list(blocks)), expected, atol=1e-6, rtol=0)


def test_one_sample_is_enough_for_a_model_with_a_minimum_length(tmp_path):
    assert load_enhancer(save_model(tmp_path, UnpaddedConvolution)).enhance_waveform(np.ones(1), 16000).shape == (1,)


@settings(max_examples=60)
@given(st.integers(1, 400), st.integers(1, 90), st.integers(1, 3), st.integers(0, 7), st.integers(1, 2))
def test_windows_of_a_pure_delay_return_the_input(length, chunk_length, block_items, delay_items, thread_count):
    def delay_values(values):
        assert values.shape[1] % block_items == 0
        return np.pad(values, ((0, 0), (delay_items, 0)))[:, : values.shape[1]]

    stage, items = (
        WindowedModel(lambda: delay_values, block_items, delay_items, 15, 4, thread_count),
        create_noise((2, length)),
    )
    outputs = [stage(items[:, start : start + chunk_length]) for start in range(0, length, chunk_length)]
    np.testing.assert_array_equal(np.concatenate([*outputs, stage(items[:, :0], True)], 1), items)


def test_joins_are_smooth_use_context_and_cost_about_15_percent():
    lengths = []

    def apply_alternating_gain(samples):
        """The gain differs between windows, and is wrong in the half second at either end of one."""
        lengths.append(samples.shape[1])
        gains = np.full(samples.shape, 1 + len(lengths) % 2, np.float32)
        gains[:, :8000] = gains[:, -8000:] = 50
        return gains * samples

    enhancer = create_function_enhancer(apply_alternating_gain, False, ModelKind.OFFLINE, thread_count=1)
    gains = enhancer.enhance_waveform(np.ones(300 * 16000, np.float32), 16000)[8000:-8000]
    assert (gains.min(), gains.max()) == (1, 2)
    assert np.abs(np.diff(gains)).max() < 3e-4
    assert 1.14 < sum(lengths) / (300 * 16000) < 1.16


def test_offline_memory_does_not_grow_with_the_length():
    enhancer, block, peaks = create_function_enhancer(np.negative, kind=ModelKind.OFFLINE), create_noise((16000, 1)), []
    for second_count in (60, 600):
        tracemalloc.start()
        assert sum(map(len, enhancer.enhance_blocks([block] * second_count, 16000, 1, 2))) == 16000 * second_count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_front_end_hides_padding_from_an_offline_model(offline_directory):
    front_end = EnhancementFrontEnd(offline_directory, trust_model_code=True).eval()
    noisy = torch.from_numpy(read_noisy_speech()[:16000]).repeat(2, 1)
    enhanced = front_end(noisy, torch.tensor([1, 0.5]))
    torch.testing.assert_close(enhanced[1, :8000], front_end(noisy[1:, :8000])[0])
    assert not enhanced[1, 8000:].any()


def test_name_argument_is_built_and_needs_trust(tmp_path):
    activation = {"name": "torch.nn.Hardtanh", "arguments": {"min_val": 0.25, "max_val": 0.26}}
    noisy, directory = read_noisy_speech(), save_model(tmp_path, RecurrentMask, activation=activation)
    assert measure_snr_db(0.25 * noisy, load_enhancer(directory).enhance_waveform(noisy, 16000)) > 25
    fields = json.loads((FIXTURE_DIRECTORY / "model.json").read_text())
    fields["config"]["model"]["arguments"]["width"] = {"name": "dse_sb.models.waveunet.WaveUNet", "arguments": {}}
    (directory / "model.json").write_text(json.dumps(fields))
    (directory / "weights.safetensors").write_bytes((FIXTURE_DIRECTORY / "weights.safetensors").read_bytes())
    with pytest.raises(ModelError, match="--trust-model-code"):
        Enhancer.from_pretrained(directory)
