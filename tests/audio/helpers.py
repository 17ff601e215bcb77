from fractions import Fraction

import av
import numpy as np
import scipy.signal


def create_signal(frame_count, channel_count=1, sample_rate=16000):
    """Return noise below 2 kHz, `[time, channels]`, which lossy codecs keep and which correlates only at lag 0."""
    noise = np.random.default_rng(0).standard_normal((frame_count, channel_count))
    signal = scipy.signal.sosfilt(
        scipy.signal.butter(8, [200, 2000], "bandpass", fs=sample_rate, output="sos"), noise, 0
    )
    return (0.1 * signal / signal.std()).astype(np.float32)


def measure_snr_db(expected, actual):
    return 10 * np.log10(np.sum(expected**2) / (np.sum((expected - actual) ** 2) + 1e-30))


def encode_media(
    path,
    signal,
    sample_rate,
    codec,
    *,
    video_codec=None,
    tags=(),
    cover=False,
    start_seconds=0,
    gap_seconds=0,
    **options,
):
    """Write a media file with PyAV alone. `gap_seconds` is a jump in the timestamps after the first half."""
    with av.open(str(path), "w", **options) as container:
        container.metadata.update(tags)
        if video_codec or cover:
            video = container.add_stream(video_codec or "png", 10, width=32, height=32)
            video.codec_context.pix_fmt = "rgb24" if cover else "yuv420p"
            if cover:
                video.disposition = av.stream.Disposition.attached_pic
            else:
                video.set_display_rotation(90)
        layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[signal.shape[1]]
        audio = container.add_stream(codec, sample_rate, layout=layout)
        if codec != "flac":
            audio.codec_context.bit_rate = 64000 * signal.shape[1]
        if video_codec or cover:
            for index in range(1 if cover else 10 * len(signal) // sample_rate):
                picture = np.random.default_rng(index).integers(0, 255, (32, 32, 3), np.uint8)
                container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(video.encode(None))
        for index, half in enumerate(np.split(signal, [len(signal) // 2])):
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(half).reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = round((start_seconds + index * gap_seconds) * sample_rate) + index * (len(signal) // 2)
            container.mux(audio.encode(frame))
        container.mux(audio.encode(None))
    return path


def decode_media(path):
    """Return the samples, `[time, channels]`, the sample rate and the first timestamp, with PyAV alone."""
    with av.open(str(path)) as container:
        frames, converter = list(container.decode(audio=0)), av.AudioResampler("flt")
        samples = np.concatenate([part.to_ndarray()[0] for frame in frames for part in converter.resample(frame)])
        return samples.reshape(-1, frames[0].layout.nb_channels), frames[0].sample_rate, frames[0].time


def read_video_packets(path):
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        return [(bytes(packet), packet.pts and packet.pts * packet.time_base) for packet in packets]
