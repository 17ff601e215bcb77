import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.corpora import prepare_corpus, read_manifest
from dse_sb.corpora.manifest import format_manifest, write_text
from dse_sb.errors import CorpusError

FIXTURE_DIRECTORY = Path(__file__).parent / "manifest_format_1"
HEADER = "ID,duration,wav,start,stop,sample_rate,channel_count,speaker\n"
FIRST_ROW = "001,0.25,$data_root/a.wav,0,4000,16000,1,007\n"
TEXT = HEADER + FIRST_ROW + "NA,0.125,$data_root/b.wav,2000,4000,16000,1,null\n"
SEMICOLON_TEXT = TEXT.replace(",", ";").replace("0.", "0,")


@pytest.fixture
def read_text(write_corpus):
    path = write_corpus(["a.wav", "b.wav"]) / "train.csv"

    def read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return read_manifest(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        SEMICOLON_TEXT,
        "sep=;\n" + SEMICOLON_TEXT,
        SEMICOLON_TEXT.replace("4000", "4.000").replace("16000", "16 000"),
        TEXT.replace("4000", "4000.0"),
        TEXT.replace(",", "\t"),
        TEXT.replace(",", " , "),
        TEXT.replace(HEADER, HEADER.upper().replace("_", " ")),
        "Training data, May,,\n\n" + TEXT.replace("\n", "\n,,,,,,,\n\n"),
        "".join(f"note,{line},,\n" for line in TEXT.splitlines()),
        TEXT.replace("0.25", '"0,25"').replace("0.125", ""),
        TEXT.replace("$data_root/", "$data_folder\\"),
        TEXT.replace("$data_root/", ""),
    ],
)
def test_spreadsheet_forms_give_the_same_rows(read_text, tmp_path, text):
    assert read_text(text).values.tolist() == [
        ["001", 0.25, str(tmp_path / "corpus/a.wav"), 0, 4000, 16000, 1, "007"],
        ["NA", 0.125, str(tmp_path / "corpus/b.wav"), 2000, 4000, 16000, 1, "null"],
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (FIRST_ROW, "'001' occurs more than once"),
        (",0.25,b.wav,0,4000,16000,1,s", "ID is empty"),
        ("b,0.25", "wav is empty"),
        ("b,0,25,b.wav,0,4000,16000,1,s", "9 values for 8 columns"),
        ("b,nan,b.wav,0,4000,16000,1,s", "duration is 'nan'"),
        ("b,0.25,b.wav,0.5,4000,16000,1,s", "start is '0.5'"),
        ("b,0.25,b.wav,-1,4000,16000,1,s", "start is '-1'"),
        ("b,,b.wav,0,4.000,16000,1,s", "stop is '4.000'"),
        ("b,0.25,b.wav,4000,4000,16000,1,s", "start 4000 is not before"),
        ("b,3,b.wav,0,3,16000,1,s", "duration 3 s disagrees"),
        ("b,0.25,b.wav,0,4000,0,1,s", "sample_rate is 0"),
        ("b,,b.wav,0,9000,,,s", "past the end"),
        ('b,0.25,b.wav,0,4000,16000,1,"s\n' + FIRST_ROW, "quot"),
    ],
)
def test_invalid_row_is_reported_with_its_line(read_text, row, cause):
    with pytest.raises(CorpusError, match=rf"train\.csv, line 5: .*{cause}"):
        read_text(f"Title\n{HEADER}{FIRST_ROW}\n{row}\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "expected a header"), (HEADER, "no rows"), ("ID,wav,WAV\n", "more than once"), ("ID,wav\né,a.wav", "UTF-8")],
)
def test_invalid_file_is_reported(read_text, text, cause):
    with pytest.raises(CorpusError, match=rf"train\.csv, line \d: .*{cause}"):
        read_text(text, "cp1252")


def test_hand_written_manifest_is_completed_from_headers(read_text, write_corpus, caplog):
    root = write_corpus(["c.flac"], seconds=0.5, sample_rate=48000, channel_count=2)
    rows = read_text(f"id,wav\nx,a.wav\ny,missing.wav\nz,{root / 'c.flac'}\n")
    assert rows.drop(columns="wav").values.tolist() == [
        ["x", 0.25, 0, 4000, 16000, 1, "unknown"],
        ["z", 0.5, 0, 24000, 48000, 2, "unknown"],
    ]
    assert "missing.wav" in caplog.text


@pytest.mark.parametrize(
    ("name", "spelling"),
    [("a\\b.wav", "a\\b.wav"), ("a/b.wav", "a\\b.wav"), ("é$x.wav", unicodedata.normalize("NFD", "é$x.wav"))],
)
def test_path_spellings(read_text, write_corpus, name, spelling):
    root = write_corpus([name])
    assert (root / name).samefile(read_text(f"ID,wav\nx,$data_root/{spelling}\n")["wav"][0])


def test_moved_corpus(write_corpus, tmp_path):
    prepare_corpus("speech", write_corpus(["a.wav", "b.wav", "c.wav"], "old/audio"), tmp_path / "old/manifests")
    (tmp_path / "old").rename(tmp_path / "new")
    path = tmp_path / "new/manifests/train.csv"
    assert Path(read_manifest(path)["wav"][0]).parent == tmp_path / "new/audio"
    (tmp_path / "new/audio").rename(tmp_path / "other")
    with pytest.raises(CorpusError, match="set data_directory"):
        read_manifest(path)
    assert Path(read_manifest(path, tmp_path / "other")["wav"][0]).parent == tmp_path / "other"


LABELS = st.text(" ,;\t\"'$\\=#é語aN0.\n\r", min_size=1, max_size=8).map(str.strip).filter(bool)
ROWS = st.tuples(LABELS, LABELS, st.integers(0, 2**40), st.integers(1, 2**32), st.integers(1, 384000))


@given(st.lists(ROWS, min_size=1, max_size=8, unique_by=lambda row: row[0]))
def test_round_trip(tmp_path_factory, records):
    root = tmp_path_factory.mktemp("round_trip")
    rows = pd.DataFrame(
        (row_id, count / rate, f"{label}.wav", start, start + count, rate, 2, label)
        for row_id, label, start, count, rate in records
    ).set_axis(HEADER.strip().split(","), axis="columns")
    for name in rows["wav"]:
        (root / name).touch()
    write_text(root / "train.csv", format_manifest(rows))
    pd.testing.assert_frame_equal(read_manifest(root / "train.csv"), rows.assign(wav=f"{root}/" + rows["wav"]))


@pytest.mark.parametrize(
    ("name", "expected_row"),
    [
        ("train.csv", ["a", 0.05, "speech/clean/a.flac", 0, 400, 8000, 1, "unknown", "speech/noisy/a.flac"]),
        ("noise_test.csv", ["c", 0.15, "noise/c.flac", 0, 1200, 8000, 1, "c"]),
        ("add_noise.csv", ["b", 0.1, "noise/b.flac", 0, 800, 8000, 1, "unknown"]),
    ],
)
def test_format_1_loads(name, expected_row):
    (row,) = read_manifest(FIXTURE_DIRECTORY / "manifests" / name).values.tolist()
    assert soundfile.info(row[2]).frames >= row[4]
    prefix = f"{FIXTURE_DIRECTORY.resolve()}/"
    assert [cell.removeprefix(prefix) if isinstance(cell, str) else cell for cell in row] == expected_row


@pytest.mark.parametrize(("version", "cause"), [(2, "format 2 is newer"), (None, "is damaged")])
def test_newer_or_damaged_record_is_refused(tmp_path, version, cause):
    path = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "copy") / "manifests/speech_record.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": version}))
    with pytest.raises(CorpusError, match=rf"speech_record\.json.*{cause}"):
        read_manifest(path.with_name("train.csv"))


def test_ogg_rows_of_version_0_4_are_restated_as_ffmpeg_decodes_them(tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "copy")
    waveform = np.random.default_rng(0).uniform(-0.3, 0.3, 48000)
    for name, subtype in (("a.opus", "OPUS"), ("b.ogg", "VORBIS")):
        soundfile.write(directory / "noise" / name, waveform, 16000, subtype, format="OGG")
    (path := directory / "manifests/noise_train.csv").write_text(
        "ID,duration,wav,start,stop,sample_rate,channel_count\n"
        "a,2,$data_root/a.opus,16000,48000,16000,1\nb,3,$data_root/b.ogg,0,48256,16000,1\n"
    )
    rows = read_manifest(path)[["start", "stop", "sample_rate"]]
    assert rows.values.tolist() == [[48000, 144000, 48000], [0, 48000, 16000]]
