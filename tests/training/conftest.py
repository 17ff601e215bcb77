import pytest
import soundfile

from dse_sb.corpora.demo import NOISE_DIRECTORY, SPEECH_DIRECTORY
from tests.training.helpers import train_without_test


def copy_excerpts(source_directory, directory, file_count, seconds):
    paths = sorted(path for path in source_directory.rglob("*") if path.suffix in {".flac", ".ogg", ".opus", ".wav"})
    directory.mkdir()
    for index, path in enumerate(paths[:: max(1, len(paths) // file_count)][:file_count]):
        samples, sample_rate = soundfile.read(path)
        soundfile.write(directory / f"{index}.wav", samples[: seconds * sample_rate], sample_rate)
    return directory


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    return {
        "data_directory": copy_excerpts(SPEECH_DIRECTORY, root / "speech", 20, 2),
        "noise_directory": copy_excerpts(NOISE_DIRECTORY, root / "noise", 6, 3),
    }


@pytest.fixture(scope="session")
def finished_run(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    assert train_without_test(corpus, directory) == 0
    return directory
