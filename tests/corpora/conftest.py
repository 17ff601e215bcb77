import numpy as np
import pytest
import soundfile

from dse_sb.corpora import read_manifest


@pytest.fixture
def write_corpus(tmp_path):
    """Return a function that writes noise, seeded by the name, to each of `names` under `tmp_path / directory_name`."""

    def write(names, directory_name="corpus", seconds=0.25, sample_rate=16000, channel_count=1, **options):
        root = tmp_path / directory_name
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            waveform = np.random.default_rng(list(name.encode())).uniform(
                -0.3, 0.3, (round(seconds * sample_rate), channel_count)
            )
            soundfile.write(root / name, waveform, sample_rate, **options)
        return root

    return write


@pytest.fixture
def manifest_directory(tmp_path):
    return tmp_path / "manifests"


@pytest.fixture
def read_splits(manifest_directory):
    """Return a function that reads the training, validation and test manifests whose names start with `prefix`."""
    return lambda prefix="": [
        read_manifest(manifest_directory / f"{prefix}{s}.csv") for s in ("train", "valid", "test")
    ]
