import numpy as np
import pytest
import scipy.signal
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from speechbrain.utils.data_pipeline import provides, takes

from dse_sb.corpora.demo import SPEECH_DIRECTORY
from dse_sb.data.augmentation.codec import CODECS, Codec
from dse_sb.data.batches import BatchPipeline, RoomItem
from dse_sb.data.features import RawWaveformExtractor
from dse_sb.data.noise import sum_sources
from dse_sb.data.pipelines import FeatureItem
from dse_sb.data.rooms import Room


def create_sources(level=0.1, seed=0):
    speech, noise = level * torch.randn(2, 32, 800, generator=torch.Generator().manual_seed(seed))
    return {"speech": speech, "noise": noise}


def create_item(function, taken, provided):
    return {"func": function, "takes": taken, "provides": provided}


@given(st.floats(0, 3), st.integers(0, 100))
def test_batch_is_mixed_as_single_utterances_are(level, seed):
    sources = create_sources(level, seed)
    batch = BatchPipeline()(sources)
    expected = [sum_sources(*(signal.numpy() for signal in pair)) for pair in zip(*sources.values(), strict=True)]
    np.testing.assert_allclose(torch.stack([batch.noisy, batch.clean], 1), expected, atol=1e-6)


@given(st.permutations(range(3)))
def test_items_run_where_their_keys_exist_in_any_order_of_the_list(order):
    items = [
        create_item(torch.neg, "noisy_features", "noisy_features"),
        create_item(torch.abs, "noisy", "noisy"),
        create_item(lambda noise: noise / 2, "noise", "noise"),
    ]
    features = [FeatureItem(RawWaveformExtractor(8000, 800))]
    pipeline, sources = BatchPipeline(feature_items=features, own_items=[items[i] for i in order]), create_sources()
    torch.testing.assert_close(
        pipeline(sources).noisy_features[:, 0], -(sources["speech"] + sources["noise"] / 2).abs()
    )
    torch.testing.assert_close(pipeline(sources, is_training=False).noisy_features[:, 0], sum(sources.values()))


def test_own_mixer_and_generator_item():
    @takes("clean")
    @provides("power", "level")
    def measure_level(clean):
        yield (power := clean.square().mean(1))
        yield power.sqrt()

    pipeline = BatchPipeline(own_items=[create_item(torch.sub, ["speech", "noise"], "noisy"), measure_level])
    for sources in map(create_sources, (0.1, 0.01)):
        batch = pipeline(sources)
        torch.testing.assert_close(batch.noisy, sources["speech"] - sources["noise"])
        torch.testing.assert_close(batch.level, sources["speech"].norm(dim=1) / 800**0.5)


def test_room_changes_its_fraction_of_the_rows_and_never_the_noise():
    torch.manual_seed(0)
    sources = create_sources()
    batch = BatchPipeline(room_items=[RoomItem(Room(8000, 0.25, "dry"))])(sources)
    assert 3 < (batch.speech != sources["speech"]).any(1).sum() < 14
    torch.testing.assert_close(batch.noisy - batch.speech, sources["noise"])
    torch.testing.assert_close(
        torch.cosine_similarity(batch.clean, sources["speech"]), torch.ones(32), atol=0.1, rtol=0
    )


@pytest.mark.parametrize("name", CODECS)
def test_codec_keeps_the_timing_and_the_gain(name):
    clean = soundfile.read(min(SPEECH_DIRECTORY.rglob("*.flac")), 15001, 8000, dtype="float32")[0]
    decoded = Codec(16000, [name])(torch.from_numpy(clean)[None])[0].numpy()
    assert decoded.shape == clean.shape
    assert scipy.signal.correlate(decoded, clean).argmax() == len(clean) - 1
    assert decoded @ clean / (clean @ clean) == pytest.approx(1, abs=0.15)
    assert np.std(decoded - clean) > 0.01 * np.std(clean)
