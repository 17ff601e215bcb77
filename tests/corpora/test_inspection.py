import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.corpora.inspection import inspect_file, inspect_files

FORMATS = [
    *(("a.wav", {"subtype": subtype}) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW")),
    ("a.wav", {"format": "WAVEX"}),
    ("a.flac", {"subtype": "PCM_16"}),
    ("a.flac", {"subtype": "PCM_24"}),
    ("a.aiff", {}),
]


@given(
    file_format=st.sampled_from(FORMATS),
    frame_count=st.integers(100, 40000) | st.sampled_from([4096 * 4, 4096 * 4 + 1]),
    sample_rate=st.sampled_from([8000, 16000, 44100, 48000]),
    channel_count=st.integers(1, 2),
)
def test_properties_equal_libsndfile(tmp_path_factory, file_format, frame_count, sample_rate, channel_count):
    name, options = file_format
    path = tmp_path_factory.mktemp("header") / name
    waveform = np.random.default_rng(0).uniform(-0.3, 0.3, (frame_count, channel_count))
    soundfile.write(path, waveform, sample_rate, **options)
    assert inspect_file(str(path))[:3] == (sample_rate, channel_count, soundfile.info(path).frames)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize(("seconds", "kept_fraction"), [(0.2, 0.5), (3, 0.1), (3, 0.9), (40, 0.98)])
def test_truncated_file_is_reported(write_corpus, name, seconds, kept_fraction):
    path = write_corpus([name], seconds=seconds) / name
    assert not inspect_file(str(path)).error
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    assert inspect_file(str(path)).error.startswith(("truncated", "unreadable"))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.aiff"])
def test_silence_is_reported_but_leading_silence_is_not(tmp_path, name):
    waveform = np.zeros(300000)
    soundfile.write(tmp_path / name, waveform, 16000)
    assert inspect_file(str(tmp_path / name)).error.startswith("silent")
    waveform[-2000:] = np.sin(np.arange(2000)) / 4
    soundfile.write(tmp_path / name, waveform, 16000)
    assert inspect_file(str(tmp_path / name))[:3] == (16000, 1, 300000)


def test_rows_keep_the_order_of_the_paths(write_corpus):
    sample_rates = [8000, 16000, 48000]
    paths = [str(write_corpus([f"{rate}.wav"], sample_rate=rate) / f"{rate}.wav") for rate in sample_rates]
    assert inspect_files(paths * 100)["sample_rate"].tolist() == sample_rates * 100


def test_wav_written_to_a_pipe_is_not_truncated(write_corpus):
    path = write_corpus(["a.wav"]) / "a.wav"
    content = path.read_bytes()
    path.write_bytes(content[:40] + b"\xff" * 4 + content[44:])
    assert inspect_file(str(path))[:3] == (16000, 1, 4000)


@pytest.mark.parametrize("content", [b"", b"RIFF", b"fLaC", b"not audio" * 99, b"RIFF" + b"\xff" * 99])
def test_invalid_content_is_reported(tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    assert inspect_file(str(tmp_path / "a.wav")).error.startswith(("empty", "unreadable"))


@pytest.mark.parametrize("silent_frame_count", [0, 1000])
def test_signature_follows_the_audio_and_not_the_format(tmp_path, silent_frame_count):
    waveforms = np.random.default_rng(0).integers(-9000, 9000, (2, 4000), np.int16)
    for name, index in (("a.wav", 0), ("a.flac", 0), ("b.wav", 1)):
        soundfile.write(tmp_path / name, np.pad(waveforms[index], (0, silent_frame_count)), 16000)
    first, copy, other = inspect_files([str(tmp_path / name) for name in ("a.wav", "a.flac", "b.wav")])["signature"]
    assert first == copy != other


def test_processes_give_the_same_rows(write_corpus, monkeypatch):
    paths = sorted(map(str, write_corpus([f"{index}.ogg" for index in range(3)]).iterdir())) * 30
    expected = inspect_files(paths)
    monkeypatch.setattr("dse_sb.corpora.inspection.MIN_PARALLEL_COST", 0)
    assert inspect_files(paths).equals(expected)
