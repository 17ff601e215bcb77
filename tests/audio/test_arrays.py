import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.audio import (
    AudioInfo,
    find_audio_files,
    find_audio_names,
    read_audio,
    read_audio_info,
    resample_audio,
    write_audio,
)
from dse_sb.audio.formats import quantize_samples
from dse_sb.errors import AudioError
from tests.audio.helpers import create_signal, encode_media


@pytest.fixture(scope="module", params=["wav", "flac", "mka", "m4a"])
def lossless_file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / f"é $1,.{request.param}"
    signal = np.round(create_signal(40000, 2) * 2**15) / 2**15
    if request.param in ("mka", "m4a"):
        encode_media(path, signal, 16000, "alac")
    else:
        soundfile.write(path, (signal * 2**15).astype(np.int16), 16000)
    return path, signal


@given(start=st.integers(0, 41000), stop=st.none() | st.integers(0, 41000))
def test_read_audio_equals_slicing(lossless_file, start, stop):
    path, signal = lossless_file
    samples, sample_rate = read_audio(path, start, stop)
    assert (samples.dtype, sample_rate) == (np.float32, 16000)
    np.testing.assert_array_equal(samples, signal[start:stop])


@pytest.mark.parametrize("start", [8193, 20000, 39990, 90000])
def test_seeking_in_aac_accounts_for_the_encoder_delay(tmp_path, start):
    path = encode_media(tmp_path / "a.m4a", create_signal(40000), 16000, "aac")
    np.testing.assert_allclose(
        read_audio(path, start, start + 999)[0], read_audio(path)[0][start : start + 999], atol=1e-3
    )


def test_read_audio_info(lossless_file):
    assert read_audio_info(lossless_file[0]) == AudioInfo(16000, 2, 40000)


@pytest.mark.parametrize("suffix", [".wav", ".m4a"])
@pytest.mark.parametrize(("content", "cause"), [(None, "no such file"), (b"", "is empty"), (b"text\n" * 99, "audio")])
def test_unreadable_file_is_named(tmp_path, suffix, content, cause):
    path = tmp_path / f"bad{suffix}"
    if content is not None:
        path.write_bytes(content)
    for read in (read_audio, read_audio_info):
        with pytest.raises(AudioError, match=f"bad{suffix}: .*{cause}"):
            read(path)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "ULAW"])
def test_integer_output_saturates(tmp_path, subtype):
    write_audio(tmp_path / "a.wav", np.array([3, 1, 0, -1, -3], np.float32), 8000, subtype)
    np.testing.assert_allclose(soundfile.read(tmp_path / "a.wav")[0], [1, 1, 0, -1, -1], atol=0.03)


@given(st.lists(st.floats(-2, 2), min_size=1), st.sampled_from([8, 16, 20, 24, 32]))
def test_quantization_rounds_to_nearest(values, bit_depth):
    integers, step = quantize_samples(np.array(values), bit_depth), 2.0 ** (1 - bit_depth)
    assert np.abs(integers / -float(np.iinfo(integers.dtype).min) - np.clip(values, -1, 1 - step)).max() <= step / 2


def test_resampling_keeps_a_tone():
    tones = {rate: np.sin(2 * np.pi * 440 * np.arange(rate) / rate) for rate in (44100, 16000)}
    np.testing.assert_allclose(resample_audio(tones[44100], 44100, 16000)[200:-200], tones[16000][200:-200], atol=1e-3)


def test_search_skips_clutter_and_follows_links(tmp_path):
    root = tmp_path / "root"
    for name in ("b.WAV", "a/c.m4a", "a/._c.m4a", ".git/d.wav", "__MACOSX/e.wav", "wav", "f.txt", "../other/g.flac"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "link").symlink_to(tmp_path / "other")
    (root / "a" / "cycle").symlink_to(root)
    assert find_audio_names(root) == ["a/c.m4a", "b.WAV", "link/g.flac"]
    assert find_audio_files(root)[0] == root / "a" / "c.m4a"
