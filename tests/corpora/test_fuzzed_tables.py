"""A mutated table gives an error that names the file, or valid rows."""

import math
import random

import pytest

from dse_sb.corpora import read_manifest
from dse_sb.corpora.conditions import read_conditions
from dse_sb.errors import CorpusError

TOKENS = [
    *(bytes([byte]) for byte in b',;\t|"\r\n\0 .-\xff\\$e'),
    b"9" * 400,
    b"nan",
    b"snr",
    b"ID,wav\n",
    b"\xc2\xb2",
    b"",
]


def mutate_text(text, generator):
    content = bytearray(text.encode())
    for _ in range(generator.randint(1, 4)):
        offset = generator.randrange(len(content))
        content[offset : offset + generator.choice([0, 1, 5])] = generator.choice(TOKENS)
    return content


def check_manifest(path):
    rows = read_manifest(path)
    assert rows["ID"].is_unique
    assert ((rows["start"] >= 0) & (rows["stop"] > rows["start"]) & (rows["sample_rate"] > 0)).all()


def check_conditions(path):
    conditions = read_conditions(path, ["a.wav", "b.wav"])
    assert conditions.keys() <= {"a.wav", "b.wav"}
    assert all(noise_type and math.isfinite(snr_db) for noise_type, snr_db in conditions.values())


@pytest.mark.parametrize(
    ("check_table", "text"),
    [
        (check_manifest, "ID,duration,wav,start,stop,sample_rate\na,0.25,a.wav,0,4000,16000\nb,0.1,b.wav,800,2400,\n"),
        (check_conditions, "name;noise;snr\na;bus;17,5\nb;cafe;-2\n"),
        (check_conditions, "a bus 1.75e+01\nb cafe -2\n"),
    ],
)
def test_fuzzed_table(write_corpus, check_table, text):
    path, generator, error_count = write_corpus(["a.wav", "b.wav"]) / "table.csv", random.Random(0), 0
    for _ in range(300):
        path.write_bytes(mutate_text(text, generator))
        try:
            check_table(path)
        except CorpusError as error:
            assert "table.csv" in str(error)
            error_count += 1
    assert 0 < error_count < 300
