import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile

from dse_sb.data.mixtures import create_evaluation_mixtures
from dse_sb.errors import CorpusError
from tests.data.generated_corpus import (
    SAMPLE_RATE,
    compute_snr_db,
    create_noise,
    write_corpus,
    write_manifest,
    write_paired_corpus,
)


def create_mixtures(corpus, snrs_db=(0, 10), limit=None):
    return create_evaluation_mixtures(corpus, "valid", sample_rate=SAMPLE_RATE, snrs_db=snrs_db, limit=limit)


@pytest.mark.parametrize("snrs_db", [(0, 10), (0, 5, 10)])
def test_each_noise_type_meets_each_snr_equally_often(tmp_path, snrs_db):
    mixtures = list(create_mixtures(write_corpus(tmp_path, [0.3] * 12), snrs_db))
    counts = Counter((mixture.snr_db, mixture.noise_type) for mixture in mixtures)
    assert list(counts.values()) == [6 // len(snrs_db)] * 2 * len(snrs_db)
    for mixture in mixtures:
        assert compute_snr_db(mixture.noisy, mixture.clean) == pytest.approx(mixture.snr_db, abs=1e-3)


def test_mixtures_do_not_depend_on_access_order_or_pickling(tmp_path):
    mixtures = create_mixtures(write_corpus(tmp_path))
    expected = [mixture.noisy for mixture in mixtures]
    copy = pickle.loads(pickle.dumps(mixtures))
    np.testing.assert_array_equal([copy[-index].noisy for index in range(1, 9)], expected[::-1])


def test_limit_selects_evenly_spread_subset(tmp_path):
    mixtures = create_mixtures(write_corpus(tmp_path, [0.1] * 9), limit=3)
    assert [mixture.name for mixture in mixtures] == ["speech-1", "speech-4", "speech-7"]


def test_long_row_is_divided_and_its_silent_piece_left_out(tmp_path, caplog):
    corpus, speech = write_corpus(tmp_path), np.concatenate([create_noise(30), np.zeros(15 * SAMPLE_RATE, np.float32)])
    corpus.speech["valid"] = write_manifest(tmp_path, {"long.wav": speech})
    mixtures = create_mixtures(corpus)
    assert [mixture.name for mixture in mixtures] == ["long-0001", "long-0002"]
    np.testing.assert_array_equal(np.concatenate([mixture.clean for mixture in mixtures]), speech[:240_000])
    assert not caplog.records


def test_paired_corpus_keeps_its_noisy_side_and_labels(tmp_path):
    corpus = write_paired_corpus(tmp_path, [0.5, 0.7])
    corpus.speech["valid"]["snr_db"] = [2.5, np.nan]
    mixtures = create_mixtures(corpus)
    assert [(mixture.snr_db, mixture.noise_type) for mixture in mixtures] == [(2.5, None), (None, None)]
    np.testing.assert_array_equal(mixtures[1].noisy, 2 * create_noise(0.7, 1))


def test_bad_files_are_named_and_left_out_up_to_the_limit(tmp_path, caplog):
    corpus = write_corpus(tmp_path, [1] * 10)
    paths = corpus.speech["valid"]["wav"]
    soundfile.write(paths[0], np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    Path(paths[1]).write_bytes(b"")
    assert [mixture.name for mixture in create_mixtures(corpus)] == [f"speech-{index}" for index in range(2, 10)]
    assert f"{paths[0]}: the file is silent" in caplog.text
    assert paths[1] in caplog.text
    for path in paths[2:5]:
        Path(path).unlink()
    with pytest.raises(CorpusError, match="valid speech: 5 of 10 files"):
        create_mixtures(corpus)
