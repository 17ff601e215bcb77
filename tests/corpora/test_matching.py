import pandas as pd
import pytest

from dse_sb.corpora import prepare_pairs
from dse_sb.corpora.matching import match_names


@pytest.mark.parametrize(
    ("clean", "noisy", "expected_pairs"),
    [
        (["d/a.flac", "b.wav"], ["b.wav", "d/a.mp3", "a.wav"], [("d/a.flac", "d/a.mp3"), ("b.wav", "b.wav")]),
        (["a.flac", "a.wav"], ["a.wav"], [("a.wav", "a.wav")]),
        (["\xe9.wav"], ["e\u0301.wav"], [("\xe9.wav", "e\u0301.wav")]),
        (
            ["clean_fileid_7.wav", "clean_fileid_70.wav"],
            ["x_snr5_fileid_7.wav"],
            [("clean_fileid_7.wav", "x_snr5_fileid_7.wav")],
        ),
        (["a_fileid_7.wav", "b_fileid_7.wav"], ["b_fileid_7.wav"], [("b_fileid_7.wav", "b_fileid_7.wav")]),
    ],
)
def test_every_file_is_matched_or_reported(clean, noisy, expected_pairs):
    groups, unmatched = match_names({"clean": clean, "noisy": noisy})
    assert [(group["clean"], group["noisy"]) for group in groups] == expected_pairs
    assert 2 * len(groups) + len(unmatched) == len(clean) + len(noisy)


def test_dns_challenge_pairs_are_prepared(write_corpus, manifest_directory, read_splits):
    clean = write_corpus([f"clean_fileid_{n}.wav" for n in range(4)], "corpus/clean")
    noisy = write_corpus([f"book_{9 - n}_snr5_fileid_{n}.wav" for n in range(4)], "corpus/noisy")
    prepare_pairs(clean, noisy, manifest_directory)
    rows = pd.concat(read_splits())
    assert sorted(rows["wav"].str[-5] + rows["noisy_wav"].str[-5]) == ["00", "11", "22", "33"]
