import shutil
import subprocess

import av
import numpy as np
import pytest
import soundfile

from dse_sb.audio import AudioInfo, open_reader, read_audio, read_audio_info
from tests.audio.helpers import create_signal

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the ffmpeg program is not installed")


def encode_file(path, codec, sample_rate=16000, channel_count=1, seconds=3.0, bit_rate=None, seed=0, **options):
    """Encode noise with PyAV alone, and return `path`. `options` are those of the muxer."""
    signal = np.roll(create_signal(round(seconds * sample_rate), channel_count, sample_rate), 1000 * seed, axis=0)
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[channel_count]
    with av.open(path, "w", options.pop("format", None), container_options=options) as container:
        stream = container.add_stream(codec, sample_rate, layout=layout)
        if codec == "libmp3lame" and channel_count == 2:
            # At a constant bit rate, flushing the stereo encoder fails.
            stream.codec_context.options = {"abr": "1"}
        if bit_rate:
            stream.codec_context.bit_rate = bit_rate
        for start in range(0, len(signal), 4096):
            frame = av.AudioFrame.from_ndarray(signal[start : start + 4096].reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = sample_rate, start
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_sndfile(path, sample_rate=16000, channel_count=1, seconds=3.0, seed=0, **options):
    """Write noise with libsndfile alone, and return `path`."""
    signal = create_signal(round(seconds * sample_rate), channel_count, sample_rate)
    soundfile.write(path, np.roll(signal, 1000 * seed, axis=0), sample_rate, **options)
    return path


def decode_with_pyav(path):
    """Return FFmpeg's decode and its rate. Like the ffmpeg program, skip the packets that the decoder refuses."""
    blocks, converter = [], av.AudioResampler("flt")
    with av.open(path) as container:
        for packet in container.demux(audio=0):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                continue
            for frame in frames:
                sample_rate, channel_count = frame.sample_rate, frame.layout.nb_channels
                blocks += [block.to_ndarray().reshape(-1, channel_count) for block in converter.resample(frame)]
    return np.concatenate(blocks), sample_rate


def run_ffmpeg(*arguments):
    return subprocess.run(["ffmpeg", "-v", "quiet", "-y", *map(str, arguments)], check=True, capture_output=True).stdout


def assert_every_read_gives(path, expected, sample_rate, tolerance=0.0, **options):
    """The length, a whole read, the blocks and several spans all equal `expected`."""
    frame_count, channel_count = expected.shape
    assert read_audio_info(path, **options) == AudioInfo(sample_rate, channel_count, frame_count)
    samples, actual_rate = read_audio(path, **options)
    assert (samples.dtype, samples.shape, actual_rate) == (np.float32, expected.shape, sample_rate)
    assert np.abs(samples - expected).max() <= tolerance
    with open_reader(path, **options) as (audio_format, blocks):
        assert (audio_format.sample_rate, audio_format.channel_count) == (sample_rate, channel_count)
        assert np.array_equal(np.concatenate(list(blocks), dtype=np.float32), samples)
    for start in (1, frame_count // 2 - 700, frame_count * 4 // 5, frame_count - 100, frame_count + 1):
        assert np.array_equal(read_audio(path, start, start + 1500, **options)[0], samples[start : start + 1500]), start
