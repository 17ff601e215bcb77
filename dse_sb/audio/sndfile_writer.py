"""Writing Ogg Vorbis, Wave64, AU and NIST SPHERE through libsndfile."""

import os
from pathlib import Path

import numpy as np
import soundfile

from dse_sb.audio.formats import SNDFILE_FORMATS, AudioSource, quantize_samples
from dse_sb.audio.ogg_pages import is_ogg_complete, split_only_audio_page
from dse_sb.audio.output import Output
from dse_sb.audio.pcm import choose_subtype, get_clipping_depth
from dse_sb.errors import AudioError

# libvorbis copies a whole block to the stack, so a long one crashes the process, as does a rate above 200 kHz.
WRITE_FRAMES, MAX_VORBIS_RATE = 2**16, 192_000
# Bits per sample and channel, and the quality at which libvorbis spends about as many.
VORBIS_BITS_PER_SAMPLE, VORBIS_QUALITIES = (2.2, 2.9, 3.6, 5.7), (0.6, 0.8, 0.9, 1.0)
# For each channel of an Ogg stream, its index in the order of WAV and FFmpeg. libsndfile does not reorder them.
OGG_CHANNEL_ORDERS = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}
# What replaces a subtype that a format lacks.
NEAREST_SUBTYPES = {"PCM_U8": "PCM_S8", "FLOAT": "PCM_32", "DOUBLE": "PCM_32"}


def choose_vorbis_quality(output: Output, track: AudioSource) -> float:
    """Return a quality, from 0 to 1, at which a Vorbis input loses no bit rate."""
    audio_format, stream = track[0], output.input_file.get_stream(track[0])
    bit_rate = stream.bit_rate if stream.codec_name == "vorbis" else 0
    bits_per_sample = bit_rate / (audio_format.sample_rate * audio_format.channel_count)
    return float(np.interp(bits_per_sample, VORBIS_BITS_PER_SAMPLE, VORBIS_QUALITIES))


def write_sndfile(path: Path, output: Output, track: AudioSource) -> None:
    """Write `track` to `path`, without metadata."""
    audio_format, container = track[0], SNDFILE_FORMATS[output.suffix]
    sample_rate, channel_count = output.sample_rate or audio_format.sample_rate, audio_format.channel_count
    subtype, order, compression_level = choose_subtype(audio_format), None, None
    bit_depth = get_clipping_depth(subtype)
    if container == "OGG":
        subtype, bit_depth, order = "VORBIS", None, OGG_CHANNEL_ORDERS.get(channel_count)
        sample_rate, compression_level = min(sample_rate, MAX_VORBIS_RATE), 1 - choose_vorbis_quality(output, track)
        if channel_count == 6 and "LFE" not in output.get_layout(audio_format):
            output.warnings.append("Vorbis treats 6 channels as 5.1 and low-passes the fourth; .opus and .flac do not")
    elif not soundfile.check_format(container, subtype):
        subtype, bit_depth = NEAREST_SUBTYPES[subtype], bit_depth or 32
    blocks = output.convert_blocks(track, sample_rate, bit_depth)
    # soundfile cannot encode a POSIX name that is not valid UTF-8.
    file_name = path if os.name == "nt" else os.fsencode(path)
    # libsndfile does not say why it cannot create a file.
    path.touch()
    try:
        file = soundfile.SoundFile(
            file_name, "w", sample_rate, channel_count, subtype, format=container, compression_level=compression_level
        )
    except soundfile.LibsndfileError as error:
        description = f"{channel_count} channels at {sample_rate} Hz as {subtype}"
        raise AudioError(f"{output.name}: cannot write {description}: {error.error_string}") from error
    short_write = AudioError(f"{output.name}: cannot write audio: the disk is full or the file is too large")
    try:
        with file:
            for block in blocks:
                for start in range(0, len(block), WRITE_FRAMES):
                    frames = block[start : start + WRITE_FRAMES, order or slice(None)]
                    file.write(frames if bit_depth is None else quantize_samples(frames, bit_depth))
        # libsndfile ignores errors while it writes Ogg pages.
        is_complete = container != "OGG" or is_ogg_complete(path)
    except (AssertionError, soundfile.LibsndfileError) as error:
        # soundfile reports a short write with an assertion.
        raise short_write from error
    if not is_complete:
        raise short_write
    if container == "OGG":
        split_only_audio_page(path)
