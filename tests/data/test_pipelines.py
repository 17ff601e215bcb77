import pickle
import re
from pathlib import Path

import librosa
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from speechbrain.dataio.dataset import DynamicItemDataset

from dse_sb import cli
from dse_sb.corpora import demo
from dse_sb.data import features
from dse_sb.data.pipelines import FeatureItem, MixingItem, ReadingItem, SeedingItem
from dse_sb.data.reading import AudioReader
from tests.data.generated_corpus import SAMPLE_RATE, compute_snr_db, create_noise, write_corpus

EXTRACTORS = [
    features.LogMelPowerSpectrumExtractor(SAMPLE_RATE, 256, 64, 20, 7),
    features.PowerSpectrumExtractor(SAMPLE_RATE, 256, 64),
    features.LogMagnitudeSpectrumExtractor(SAMPLE_RATE, 256, 64),
    features.RawWaveformExtractor(SAMPLE_RATE, 512),
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("pipelines"))


def create_dataset(corpus, seeding, *items, output_keys=("noisy",)):
    reader, rows = AudioReader(SAMPLE_RATE), corpus.speech["train"].set_index("ID").to_dict("index")
    items = [seeding, ReadingItem(reader), MixingItem(corpus.noise["train"], reader), *items]
    return DynamicItemDataset(rows, items, list(output_keys))


def test_documented_recipe_runs(tmp_path):
    assert cli.main(["prepare", "speech", str(demo.SPEECH_DIRECTORY), "-o", str(tmp_path)]) == 0
    assert cli.main(["prepare", "noise", str(demo.NOISE_DIRECTORY), "-o", str(tmp_path)]) == 0
    page = (Path(__file__).parents[2] / "docs" / "pipelines.md").read_text()
    names = {"MANIFESTS": str(tmp_path), "SPEECH": str(demo.SPEECH_DIRECTORY)}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["features"].shape[::2] == (4, 280)
    assert names["features"].isfinite().all()


@pytest.mark.parametrize("extractor", EXTRACTORS, ids=lambda extractor: type(extractor).__name__)
def test_pickled_feature_item_provides_all_windows_of_its_extractor(corpus, extractor):
    keys = ("noisy", "clean", "noisy_features", "clean_features")
    dataset = create_dataset(corpus, SeedingItem(1), FeatureItem(extractor), output_keys=keys)
    row = pickle.loads(pickle.dumps(dataset))[2]
    np.testing.assert_array_equal(row["noisy"], dataset[2]["noisy"])
    for side in ("noisy", "clean"):
        expected = torch.stack([feature for feature, _ in extractor(row[side])])
        torch.testing.assert_close(row[f"{side}_features"], expected)


def test_feature_item_works_alone_with_own_keys():
    waveform = create_noise(1)
    dataset = DynamicItemDataset({"a": {"sig": torch.from_numpy(waveform)}}, output_keys=[])
    dataset.add_dynamic_item(FeatureItem(EXTRACTORS[1], takes=["sig"], provides=["feats"]))
    dataset.set_output_keys(["feats"])
    expected = np.abs(librosa.stft(waveform, n_fft=256, hop_length=64)).T ** 2
    np.testing.assert_allclose(dataset[0]["feats"], expected, atol=1e-4)


def test_mixture_depends_on_seed_epoch_and_utterance_also_after_sorting(corpus):
    seeding = SeedingItem(1)
    dataset = create_dataset(corpus, seeding)
    reversed_dataset = dataset.filtered_sorted(sort_key="wav", reverse=True)
    first_epoch = dataset[0]["noisy"]
    seeding.set_epoch(1)
    np.testing.assert_array_equal(reversed_dataset[7]["noisy"], dataset[0]["noisy"])
    assert not np.array_equal(dataset[0]["noisy"], first_epoch)
    assert not np.array_equal(create_dataset(corpus, SeedingItem(2))[0]["noisy"], first_epoch)


def test_epoch_reaches_persistent_worker(corpus):
    seeding = SeedingItem(1)
    dataset = create_dataset(corpus, seeding)
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=1, persistent_workers=True)
    for epoch in (1, 2):
        seeding.set_epoch(epoch)
        np.testing.assert_array_equal([row["noisy"] for row in loader][3], dataset[3]["noisy"])


@given(
    sample_count=st.integers(1, 40000),
    level_db=st.floats(-70, 0),
    snr_db=st.floats(-30, 40),
    seed=st.integers(0, 2**32),
)
def test_snr_is_exact_and_target_is_speech_in_mixture(corpus, sample_count, level_db, snr_db, seed):
    speech = create_noise(sample_count / SAMPLE_RATE, seed, 10 ** (level_db / 20))
    original = speech.copy()
    item = MixingItem(corpus.noise["train"], AudioReader(SAMPLE_RATE), [snr_db])
    noisy, clean = item(speech, None, np.random.default_rng(seed))
    assert noisy.dtype == clean.dtype == np.float32
    assert compute_snr_db(noisy, clean) == pytest.approx(snr_db, abs=0.01)
    gain = np.abs(clean).max() / np.abs(original).max()
    np.testing.assert_allclose(clean, gain * original, rtol=1e-5)
    assert np.abs(noisy).max() == 1 or (gain == 1 and np.abs(noisy).max() < 1)
    np.testing.assert_array_equal(speech, original)
