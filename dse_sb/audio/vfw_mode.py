"""Matroska's Video for Windows mode, which holds codecs that have no Matroska name, such as those of WMV.

FFmpeg's muxer has this mode, but PyAV refuses the streams that need it. They are therefore written as MPEG-4, whose
name has the same length, and renamed in the finished file.
"""

import io
import struct
from pathlib import Path
from typing import Any

import av

PLACEHOLDER_NAME, VFW_NAME = b"V_MPEG4/ISO/ASP", b"V_MS/VFW/FOURCC"
# Size, width, height, planes, bits per pixel, FourCC, and five fields that decoders ignore.
BITMAP_INFO_HEADER = struct.Struct("<IiiHH4s20x")
# For codecs from containers that have no FourCC.
FOURCCS = {"flv1": "FLV1", "vp6f": "VP6F", "h263": "H263", "dvvideo": "dvsd", "dnxhd": "AVdn", "vc1": "WVC1"}
MAX_HEADER_BYTES = 2**22


def build_codec_private(source: Any) -> bytes | None:
    """Return the codec's private data for the video stream `source`, or None if its FourCC is unknown."""
    if (decoder := source.codec_context) is None:
        return None
    has_fourcc = source.container.format.name in ("asf", "avi") and decoder.codec_tag.isprintable()
    if (fourcc := decoder.codec_tag if has_fourcc else FOURCCS.get(decoder.codec.canonical_name)) is None:
        return None
    extradata, bit_count = decoder.extradata or b"", decoder.bits_per_coded_sample or 24
    size = BITMAP_INFO_HEADER.size + len(extradata)
    return BITMAP_INFO_HEADER.pack(size, decoder.width, decoder.height, 1, bit_count, fourcc.encode()) + extradata


def add_placeholder_stream(container: Any, source: Any, codec_private: bytes) -> Any:
    """Add a stream to the Matroska output `container` that takes the packets of `source`, and return it."""
    with av.open(io.BytesIO(), "w", "null") as scratch:
        template = scratch.add_stream("mpeg4", source.guessed_rate or None)
        stream = container.add_stream_from_template(template, opaque=True)
    context = stream.codec_context
    context.width, context.height = source.codec_context.width, source.codec_context.height
    context.extradata = codec_private
    return stream


def rename_placeholder_codec(path: Path, codec_private: bytes) -> None:
    """Give the track with `codec_private` in the Matroska file `path`, which has no checksums, its true codec."""
    with path.open("r+b") as file:
        head = file.read(MAX_HEADER_BYTES)
        # Two tracks may have the same private data, so the search starts at the first placeholder that is left.
        stop = head.index(codec_private, head.index(PLACEHOLDER_NAME))
        file.seek(head.rindex(PLACEHOLDER_NAME, 0, stop))
        file.write(VFW_NAME)
