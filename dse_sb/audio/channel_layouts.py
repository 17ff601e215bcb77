"""Channel layouts, as tuples of FFmpeg's channel names. An empty tuple stands for channels without positions."""

from typing import Any

type Layout = tuple[str, ...]

# In the order of the bits of a WAV channel mask, which is also the order of the channels in WAV and in FFmpeg.
CHANNEL_NAMES = (
    *("FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "SL", "SR"),
    *("TC", "TFL", "TFC", "TFR", "TBL", "TBC", "TBR"),
)
SIDE_TO_BACK = {"SL": "BL", "SR": "BR"}


def decode_mask(mask: int, channel_count: int) -> Layout:
    """Return the layout of the WAV channel mask `mask`."""
    layout = tuple(name for bit, name in enumerate(CHANNEL_NAMES) if mask >> bit & 1)
    return layout if len(layout) == channel_count else ()


def encode_mask(layout: Layout) -> int:
    """Return the WAV channel mask of `layout`."""
    return sum(1 << CHANNEL_NAMES.index(name) for name in layout)


def get_stream_layout(stream: Any) -> Layout:
    """Return the layout of PyAV's audio `stream`, in the order of its decoder."""
    layout = tuple(channel.name for channel in stream.codec_context.layout.channels)
    return layout if len(set(layout) & set(CHANNEL_NAMES)) == len(layout) > 2 else ()


def sort_layout(layout: Layout) -> Layout:
    """Return `layout` in the order of `CHANNEL_NAMES`."""
    return tuple(sorted(layout, key=CHANNEL_NAMES.index))


def normalize_surround(layout: Layout) -> Layout:
    """Return `layout` with its only surround pair at the back. Formats disagree on which of two names that pair has."""
    return layout if "BL" in layout or "BC" in layout else tuple(SIDE_TO_BACK.get(name, name) for name in layout)
