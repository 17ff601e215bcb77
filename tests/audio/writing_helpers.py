"""Helpers of the tests of writing. Inputs come from the `ffmpeg` program, and outputs are checked with PyAV."""

import shlex
import shutil
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
import scipy.signal
import soundfile

from dse_sb.inference.file_enhancement import FileOptions, enhance_file

NOISE = "-f lavfi -i anoisesrc=d=1.5:r=48000:a=0.5:seed=1,lowpass=2000,highpass=200"
PICTURES = "-f lavfi -i testsrc=d=1.5:s=64x48:r=24,format=yuv420p"


def run_ffmpeg(arguments):
    """Run `ffmpeg`, and return its last argument as a path."""
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program")
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-y", *shlex.split(arguments)], check=True)
    return Path(shlex.split(arguments)[-1])


def copy_audio(source, output, gain=1, **options):
    """Enhance `source` with a model that only multiplies by `gain`."""
    enhance_file(
        lambda blocks, *_: (gain * block for block in blocks), Path(source), Path(output), FileOptions(**options)
    )
    return Path(output)


def write_wav(signal, sample_rate=16000, subtype="PCM_16"):
    soundfile.write("in.wav", signal, sample_rate, subtype)
    return Path("in.wav")


def decode_track(path, track_index=0):
    """Return the samples of an audio track, its sample rate, and its start relative to the first picture."""
    with av.open(str(path)) as container:
        frames, converter = list(container.decode(audio=track_index)), av.AudioResampler("dbl")
        samples = np.concatenate([part.to_ndarray()[0] for frame in frames for part in converter.resample(frame)])
    times = [time for _, time in read_packets(path, "video") if time is not None]
    start_seconds = (frames[0].time or 0) - min(times, default=0)
    return samples.reshape(-1, frames[0].layout.nb_channels), frames[0].sample_rate, start_seconds


def read_packets(path, media_type, index=0):
    """Return the bytes and the time of each packet of a stream."""
    with av.open(str(path)) as container:
        streams = [stream for stream in container.streams if stream.type == media_type][index : index + 1]
        packets = [packet for packet in container.demux(streams) if packet.size] if streams else []
        timestamps = [packet.dts if packet.pts is None else packet.pts for packet in packets]
        return [
            (bytes(packet), time and float(time * packet.time_base))
            for packet, time in zip(packets, timestamps, strict=True)
        ]


def measure_lag(expected, actual):
    """Return the number of samples by which `actual` is late."""
    return int(scipy.signal.correlate(actual[:, 0], expected[:, 0]).argmax()) - (len(expected) - 1)
