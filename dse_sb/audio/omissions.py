"""Finds what an output lacks of its input, by reading both, so that no table of the formats' abilities can be wrong."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from dse_sb.audio.channel_layouts import normalize_surround, sort_layout
from dse_sb.audio.formats import WAV_SUFFIXES, AudioFormat
from dse_sb.audio.input_file import Contents, read_contents
from dse_sb.audio.metadata import chunks
from dse_sb.audio.metadata.description import find_missing_tags, list_omissions
from dse_sb.audio.output import Output

# Tags that MP4 has on every track, and that say nothing about the recording.
ROUTINE_TRACK_TAGS = ("handler_name", "creation_time")


def find_omissions(path: Path | None, output: Output, formats: Sequence[AudioFormat]) -> list[str]:
    """Describe all that the file `path`, or for None the standard output, lacks. `formats` are the encoded tracks."""
    input_file, omissions = output.input_file, list(output.omissions)
    is_wav = path is None or output.suffix in WAV_SUFFIXES
    if input_file.source is None or (is_wav and input_file.chunk_layout is chunks.WAV):
        return list(dict.fromkeys(omissions))
    expected = input_file.contents
    indices = output.stream_indices or [input_file.get_stream_index(formats[0])]
    actual = Contents() if path is None else read_contents(path)
    if path is not None:
        omissions += compare_contents(expected, actual, indices) + list_undecoded_chunks(path, output)
    tag_sets = [actual.metadata.tags, *(stream.tags for stream in actual.streams.values())]
    tag_values = {value for tags in tag_sets for value in tags.values()}
    omissions += [
        stream.label
        for index, stream in expected.streams.items()
        # A timecode track may have become a tag, or a new track.
        if index not in indices and not (stream.media_type == "data" and stream.tags.get("timecode") in tag_values)
    ]
    return list(dict.fromkeys(omissions))


def compare_contents(expected: Contents, actual: Contents, indices: Sequence[int]) -> list[str]:
    """Describe the metadata that `actual` lacks. Its streams come from the streams `indices` of `expected`."""
    all_tags = {name: value for stream in actual.streams.values() for name, value in stream.tags.items()}
    omissions = list_omissions(expected.metadata, replace(actual.metadata, tags=all_tags | actual.metadata.tags))
    for media_type in ("audio", "video", "subtitle"):
        sources = [
            stream for index in indices if (stream := expected.streams.get(index)) and stream.media_type == media_type
        ]
        copies = [stream for stream in actual.streams.values() if stream.media_type == media_type]
        for source, copy in zip(sources, copies, strict=False):
            if source.layout and len({normalize_surround(sort_layout(item.layout)) for item in (source, copy)}) > 1:
                omissions.append(f"channel layout {'+'.join(source.layout)}")
            omissions += [f"{name} of {source.label}" for name in source.properties if name not in copy.properties]
            tags = {name: value for name, value in source.tags.items() if name.lower() not in ROUTINE_TRACK_TAGS}
            missing_names = find_missing_tags(tags, actual.metadata.tags | copy.tags)
            omissions += [
                f"tag {name} of {source.label}" for name in missing_names if name not in expected.metadata.tags
            ]
    return omissions


def list_undecoded_chunks(path: Path, output: Output) -> list[str]:
    """Describe the input's chunks that FFmpeg does not read, such as `iXML`, and that the file `path` lacks."""
    names = []
    with path.open("rb") as output_file:
        for file in (output.input_file.file, output_file):
            layout = chunks.detect_layout(file)
            found = islice(chunks.scan_chunks(file, layout), chunks.MAX_CHUNK_COUNT) if layout else ()
            names.append([name[:4] for name, _, _ in found if layout and name[:4] not in layout.audio_names])
    return [chunks.describe_chunk(name) for name in names[0] if name not in {*chunks.DECODED_NAMES, *names[1]}]
