import multiprocessing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

from dse_sb.data.reading import read_frames
from dse_sb.errors import CorpusError
from tests.data.generated_corpus import (
    SAMPLE_RATE,
    compute_snr_db,
    create_corpus,
    create_loader,
    create_noise,
    create_tone,
    find_peak_frequency,
    read_epoch,
    write_corpus,
    write_manifest,
    write_paired_corpus,
)

DAMAGES = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:500]),
    "silent": lambda path: soundfile.write(path, np.zeros(soundfile.info(path).frames), SAMPLE_RATE),
}


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path)


def test_ranks_cover_each_row_once(tmp_path, corpus):
    ramps = {f"ramp{index}.wav": np.arange(12000, dtype=np.float32) / 2**17 + index / 8 for index in range(4)}
    corpus.speech["train"] = write_manifest(tmp_path, ramps)
    loaders = [create_loader(corpus, snrs_db=[40], batch_size=2, rank=rank, world_size=2) for rank in (0, 1)]
    assert [len(loader) for loader in loaders] == [3, 3]
    clean = np.concatenate([read_epoch(loader)[1] for loader in loaders])
    np.testing.assert_array_equal(np.sort(clean, None), np.concatenate(list(ramps.values())))


def test_batch_depends_only_on_seed_epoch_and_step(corpus):
    loader, state = create_loader(corpus), torch.get_rng_state()
    first, second = read_epoch(loader, 1)[0], read_epoch(loader, 2)[0]
    np.testing.assert_array_equal(read_epoch(create_loader(corpus), 2, step=3)[0], second[12:])
    for other in (first, read_epoch(create_loader(corpus, seed=8), 2)[0]):
        assert not set(other[:, 0]) & set(second[:, 0])
    assert torch.equal(state, torch.get_rng_state())


def test_tiny_corpus_fills_batches_of_all_ranks_with_distinct_noise(tmp_path):
    corpus = write_corpus(tmp_path, [0.5])
    noisy = np.concatenate([read_epoch(create_loader(corpus, rank=rank, world_size=2))[0] for rank in (0, 1)])
    assert noisy.shape == (8, 4000)
    assert len(set(noisy[:, 0])) == 8


def test_snr_is_exactly_one_of_snrs_db(corpus):
    noisy, clean, lengths = read_epoch(create_loader(corpus, snrs_db=[-20, 0, 10]))
    assert set(compute_snr_db(noisy, clean).round(3)) == {-20, 0, 10}
    assert np.abs(noisy).max() == 1
    assert (lengths == 4000).all()


def test_short_utterance_has_random_offset_and_noise_throughout(tmp_path):
    noisy, clean, _ = read_epoch(create_loader(write_corpus(tmp_path, [0.125] * 8)))
    assert ((clean != 0).sum(1) == 1000).all()
    assert len(set((clean != 0).argmax(1))) > 4
    assert (noisy != 0).all()
    np.testing.assert_allclose(compute_snr_db(noisy, clean), 5 + 10 * np.log10(1000 / 4000), atol=1e-3)


@pytest.mark.parametrize("floor", [0, 1e-4])
def test_pause_gets_noise_at_level_of_its_recording(tmp_path, corpus, floor):
    speech = np.concatenate([create_noise(2, level=0.05), create_noise(6, level=floor)])
    corpus.speech["train"] = write_manifest(tmp_path, {"pause.wav": speech})
    noisy, clean, _ = read_epoch(create_loader(corpus, snrs_db=[0]))
    np.testing.assert_allclose((noisy - clean).std(1), 0.05, rtol=0.05)
    assert (clean.std(1) < 2e-4).sum() == 12


def test_silent_row_of_long_file_is_a_pause_and_not_a_bad_file(tmp_path):
    waveform = np.concatenate([create_noise(2), np.zeros(2 * SAMPLE_RATE, np.float32)])
    manifest = write_manifest(tmp_path, {"long.wav": waveform})
    rows = pd.concat([manifest.assign(stop=16000), manifest.assign(ID="silent", start=16000)], ignore_index=True)
    loader = create_loader(create_corpus(rows, rows), snrs_db=[0])
    noisy, clean, _ = read_epoch(loader)
    np.testing.assert_allclose((noisy - clean).std(1), 0.05, rtol=0.05)
    assert (clean.any(1).sum(), loader.skipped_files) == (4, {})


def test_truncated_flac_is_skipped_although_its_header_is_intact(tmp_path, corpus):
    corpus.speech["train"] = write_manifest(tmp_path, {f"{index}.flac": create_noise(3, index) for index in range(5)})
    path = tmp_path / "0.flac"
    path.write_bytes(path.read_bytes()[:20_000])
    loader = create_loader(corpus)
    assert (read_epoch(loader)[1][:, -10:] != 0).any(1).all()
    assert list(loader.skipped_files) == [str(path)]


def test_stereo_and_other_rates_are_converted(tmp_path):
    tone = create_tone(440, 1, sample_rate=44100)
    speech = write_manifest(tmp_path, {"a.flac": np.stack([tone, 0 * tone], 1)}, 44100)
    noise = write_manifest(tmp_path, {"b.flac": create_tone(1000, 2, sample_rate=16000)}, 16000)
    noisy, clean, _ = read_epoch(create_loader(create_corpus(speech, noise)))
    assert set(find_peak_frequency(clean)) == {440}
    assert set(find_peak_frequency(noisy - clean)) == {1000}
    np.testing.assert_allclose(clean.std(1), 0.05 / np.sqrt(2), rtol=0.01)


def test_paired_corpus_is_aligned_and_not_mixed(tmp_path):
    noisy, clean, lengths = read_epoch(create_loader(write_paired_corpus(tmp_path, [1.6, 0.2])))
    np.testing.assert_array_equal(noisy, 2 * clean)
    assert sorted(lengths) == [1600, 4000, 4000, 4000]
    assert list((clean != 0).sum(1)) == list(lengths)


@pytest.mark.parametrize("part", ["speech", "noise"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_bad_file_is_named_once_and_skipped(corpus, caplog, part, damage):
    loader = create_loader(corpus)
    path = getattr(corpus, part)["train"]["wav"][3]
    DAMAGES[damage](Path(path))
    for epoch in range(3):
        np.testing.assert_allclose(compute_snr_db(*read_epoch(loader, epoch)[:2]), 5, atol=1e-3)
    assert list(loader.skipped_files) == [path]
    (message,) = [record.getMessage() for record in caplog.records if "Skipped" in record.getMessage()]
    assert path in message
    assert f"1 of 8 train {part} files" in message


@pytest.mark.parametrize("part", ["speech", "noise"])
@pytest.mark.parametrize("bad_count", [5, 8])
def test_too_many_bad_files_stop_the_run(corpus, part, bad_count):
    for path in getattr(corpus, part)["train"]["wav"][:bad_count]:
        Path(path).write_bytes(b"")
    with pytest.raises(CorpusError, match=f"train {part}: . of 8 files are unusable.*limit"):
        read_epoch(create_loader(corpus))


@pytest.fixture
def spawn_start_method():
    previous = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(previous, force=True)


@pytest.mark.usefixtures("spawn_start_method")
def test_spawned_worker_gives_same_batches_and_reports_bad_files(corpus):
    from speechbrain.augment import time_domain

    from dse_sb.data.augmentation import Augmentation

    augmentations = [
        Augmentation(time_domain.SpeedPerturb(SAMPLE_RATE), "speech", 0.5),
        Augmentation(time_domain.AddNoise(noise_funct=time_domain.pink_noise_like), "mixture", 0.5),
    ]
    path = corpus.speech["train"]["wav"][0]
    Path(path).unlink()
    loader = create_loader(corpus, worker_count=1, augmentations=augmentations)
    next(iter(loader))
    for epoch, step in ((0, 0), (1, 2)):
        expected = read_epoch(create_loader(corpus, augmentations=augmentations), epoch, step)[0]
        np.testing.assert_array_equal(read_epoch(loader, epoch, step)[0], expected)
    assert list(loader.skipped_files) == [path]


def test_worker_error_has_no_traceback(corpus):
    for path in corpus.speech["train"]["wav"]:
        Path(path).unlink()
    with pytest.raises(CorpusError, match="unusable") as error:
        read_epoch(create_loader(corpus, worker_count=1))
    assert "Traceback" not in str(error.value)


def test_large_manifest_needs_no_audio_until_its_batch(corpus):
    corpus.speech["train"] = pd.concat([corpus.speech["train"]] * 35_000, ignore_index=True)
    loader = create_loader(corpus)
    assert len(loader) == 140_000
    assert read_epoch(loader, step=len(loader) - 1)[0].shape == (4, 4000)


def test_a_very_large_corpus_caches_only_noise_and_gives_the_same_batches(corpus, monkeypatch):
    expected = read_epoch(create_loader(corpus))
    corpus.speech["train"]["duration"] = 1e6
    loader = create_loader(corpus)
    np.testing.assert_array_equal(read_epoch(loader)[:2], expected[:2])
    monkeypatch.setattr("dse_sb.data.reading.read_frames", reader := Mock(wraps=read_frames))
    read_epoch(loader)
    assert {Path(call.args[0]).parent.name for call in reader.call_args_list} == {"speech"}
