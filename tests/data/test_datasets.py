import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from tqdm import tqdm

from dse_sb.data import (
    BaseExtractor,
    DEMANDNoiseDataset,
    DEMANDNoiseType,
    LibriSpeechDataset,
    RawWaveformExtractor,
    add_noise_snr,
)
from dse_sb.data.err import EntryPointError
from dse_sb.data.noise import compute_power
from dse_sb.errors import AudioError, SettingError

UTTERANCE_COUNT = 10
EXPECTED_INDICES = list(range(1, UTTERANCE_COUNT + 1))


def write_file(path, samples, sample_rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, sample_rate)


def write_librispeech(directory, sample_count=1000):
    """Utterance `index` is the constant `index / 64`."""
    for index in EXPECTED_INDICES:
        path = directory / f"LibriSpeech/train-clean-100/{index}/7/{index}-7-0000.flac"
        write_file(path, np.full(sample_count, index / 64))
    return directory


def list_indices(pairs):
    return [round(64 * feature.mean().item()) for feature, _ in pairs]


def create_dataset(directory):
    return LibriSpeechDataset(directory, RawWaveformExtractor(16000, 1000))


@given(signal_count=st.integers(50, 900), noise_count=st.integers(5, 900), snr_db=st.floats(-10, 40))
def test_add_noise_snr_is_exact_and_repeats_short_noise(signal_count, noise_count, snr_db):
    generator = np.random.default_rng(signal_count)
    signal, noise = (generator.normal(0, 0.02, count).astype(np.float32) for count in (signal_count, noise_count))
    mixture = add_noise_snr(signal=signal, noise=noise, snr_db=snr_db)
    assert mixture.dtype == np.float32
    added = mixture - signal
    assert 10 * np.log10(np.sum(signal**2) / np.sum(added**2)) == pytest.approx(snr_db, abs=1e-3)
    assert np.corrcoef(added, noise[np.arange(signal_count) % noise_count])[0, 1] > 0.99999


@pytest.mark.parametrize("sample_count", [1, 2**16 + 1, 10_000_000])
def test_power_is_accurate_at_any_length(sample_count):
    assert compute_power(np.full(sample_count, 0.3, np.float32)) == pytest.approx(0.09, rel=1e-4)


def test_add_noise_snr_normalizes_a_clipping_mixture():
    np.testing.assert_allclose(add_noise_snr(np.full(2, -0.8), np.array([1.0, -1.0]), 0), [0, -1], atol=1e-6)


def test_add_noise_snr_keeps_silence_and_refuses_unusable_noise():
    assert not add_noise_snr(np.zeros(9), np.ones(9), 5).any()
    for noise, cause in ((np.zeros(9), "silent"), (np.zeros(0), "empty"), (np.full(9, np.nan), "finite")):
        with pytest.raises(AudioError, match=cause):
            add_noise_snr(np.ones(9), noise, 5)


def test_all_is_the_17_environments_at_16_khz():
    assert DEMANDNoiseType.ALL.value == [member.value for member in DEMANDNoiseType][:17]
    assert all(name.endswith("_16k") for name in DEMANDNoiseType.ALL.value)
    assert DEMANDNoiseType.CAFETERIA.value == "PCAFETER_16k"


@pytest.mark.parametrize("layout", ["TBUS", "TBUS_16k", "TBUS_48k", "TBUS_16k/TBUS"])
def test_noise_dataset_joins_first_channels_in_order(tmp_path, layout):
    for name, value in ((f"{layout}/ch01", 0.25), (f"{layout}/ch02", 0.75), ("DKITCHEN/ch01", 0.5)):
        write_file(tmp_path / f"{name}.wav", np.full(3, value))
    dataset = DEMANDNoiseDataset(tmp_path, [DEMANDNoiseType.BUS, DEMANDNoiseType.KITCHEN, DEMANDNoiseType.BUS])
    np.testing.assert_array_equal(dataset.noise, np.repeat(np.float32([0.25, 0.5]), 3), strict=True)
    assert repr(dataset) == "DEMANDNoiseDataset(fs=16000, noise_samples=6)"
    with pytest.raises(EntryPointError, match="DLIVING"):
        DEMANDNoiseDataset(tmp_path, DEMANDNoiseType.ALL)
    with pytest.raises(SettingError, match="noise_types"):
        DEMANDNoiseDataset(tmp_path, [])


def test_noise_dataset_resamples(tmp_path):
    write_file(tmp_path / "SCAFE/ch01.wav", 0.5 * np.sin(2 * np.pi * 1000 * np.arange(48000) / 48000), 48000)
    noise = DEMANDNoiseDataset(tmp_path, DEMANDNoiseType.SCAFE).noise
    assert (len(noise), np.abs(np.fft.rfft(noise)).argmax()) == (16000, 1000)


@pytest.mark.parametrize("entry_point", ["", "one", "one/LibriSpeech", "one/LibriSpeech/train-clean-100"])
def test_dataset_yields_each_utterance_in_one_shuffled_order(tmp_path, entry_point):
    (write_librispeech(tmp_path / "one") / "notes.txt").touch()
    torch.manual_seed(0)
    dataset = create_dataset(tmp_path / entry_point)
    indices = list_indices(dataset)
    assert sorted(indices) == EXPECTED_INDICES
    assert indices == list_indices(dataset) != list_indices(create_dataset(tmp_path / entry_point))
    assert repr(dataset) == "LibriSpeechDataset(n_files=10, sample_shape=(1000,))"


@pytest.mark.parametrize("name", ["missing", "empty", "other", "other/song.wav"])
def test_invalid_entry_point_is_refused(tmp_path, name):
    (tmp_path / "empty").mkdir()
    write_file(tmp_path / "other/song.wav", np.zeros(9))
    with pytest.raises(EntryPointError, match=name):
        create_dataset(tmp_path / name)


def test_len_raises_but_list_and_tqdm_work(tmp_path):
    dataset = create_dataset(write_librispeech(tmp_path))
    with pytest.raises(NotImplementedError):
        len(dataset)
    assert len(list(dataset)) == UTTERANCE_COUNT
    assert len(list(tqdm(DataLoader(dataset, batch_size=4)))) == 3


def test_ranks_that_shuffle_differently_share_no_file(tmp_path, monkeypatch):
    write_librispeech(tmp_path)
    monkeypatch.setenv("WORLD_SIZE", "3")
    indices = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(rank)
        indices += list_indices(create_dataset(tmp_path))
    assert sorted(indices) == EXPECTED_INDICES


def test_spawned_workers_share_no_file(tmp_path):
    loader = DataLoader(create_dataset(write_librispeech(tmp_path)), num_workers=2, multiprocessing_context="spawn")
    assert sorted(list_indices(loader)) == EXPECTED_INDICES


def test_dataset_resamples_for_any_extractor_and_refuses_a_mismatch(tmp_path):
    class LengthExtractor(BaseExtractor):
        def __init__(self):
            self.sample_shape = ()

        def __call__(self, sample):
            yield len(sample), sample.dtype

    write_librispeech(tmp_path)
    assert set(LibriSpeechDataset(tmp_path, LengthExtractor(), 8000)) == {(500, np.dtype(np.float32))}
    with pytest.raises(SettingError, match="sample_rate=8000"):
        LibriSpeechDataset(tmp_path, RawWaveformExtractor(8000, 100))


def test_damaged_file_is_named_and_skipped(tmp_path, caplog):
    next(write_librispeech(tmp_path).rglob("3-7-0000.flac")).write_text("not audio")
    assert sorted(list_indices(create_dataset(tmp_path))) == [index for index in EXPECTED_INDICES if index != 3]
    assert "3-7-0000.flac" in caplog.text


def test_documented_example_runs(tmp_path, monkeypatch):
    write_librispeech(tmp_path / "data/train-clean-100", 16000)
    write_file(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 2000))
    for name in DEMANDNoiseType.ALL.value:
        (tmp_path / "data/noise/DEMAND" / name).mkdir(parents=True)
        shutil.copy(tmp_path / "noise.wav", tmp_path / "data/noise/DEMAND" / name / "ch01.wav")
    page, names = (Path(__file__).parents[2] / "docs/features.md").read_text(encoding="utf-8"), {}
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert len(names["noise"].noise) == 17 * 2000
    assert names["noisy"].shape == names["clean"].shape == (UTTERANCE_COUNT * 18 % 32, 280)
    assert not torch.equal(names["noisy"], names["clean"])
