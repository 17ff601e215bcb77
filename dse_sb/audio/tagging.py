"""Adds the input's metadata to a finished file whose encoder cannot write all of it."""

from pathlib import Path

from dse_sb.audio.formats import MEDIA_FORMATS
from dse_sb.audio.metadata import chunks, id3, vorbis_comments
from dse_sb.audio.metadata.byte_ranges import replace_header
from dse_sb.audio.output import Output

CHUNK_LAYOUTS = {"aiff": chunks.AIFF, "caf": chunks.CAF, "w64": chunks.W64}


def write_metadata(path: Path, output: Output) -> None:
    """Add the metadata of `output.input_file` to the file `path`."""
    muxer = MEDIA_FORMATS[output.suffix][0] if output.suffix in MEDIA_FORMATS else output.suffix[1:]
    if muxer in ("mp3", "adts"):
        write_id3_tags(path, output)
    elif muxer in ("flac", "ogg", "opus"):
        write_comments(path, output, is_ogg=muxer != "flac")
    elif muxer in CHUNK_LAYOUTS:
        write_chunks(path, output, CHUNK_LAYOUTS[muxer])


def write_id3_tags(path: Path, output: Output) -> None:
    """Put the input's own tags, or new ones, around the frames of an MP3 or ADTS file."""
    file, streams = output.input_file.file, output.input_file.contents.streams
    leading, trailing = id3.read_leading_tags(file), id3.read_trailing_tags(file)
    # A FLAC file may have an ID3 tag besides its own, and a WAV file may end with any bytes.
    if not ((leading or trailing) and all(stream.codec_name in ("mp2", "mp3", "aac") for stream in streams.values())):
        leading, trailing = id3.build_tag(output.get_metadata()), b""
    if leading:
        replace_header(path, 0, [leading])
    with path.open("ab") as output_file:
        output_file.write(trailing)


def write_comments(path: Path, output: Output, is_ogg: bool) -> None:
    """Put the input's own Vorbis comments and picture blocks, or new ones, into a FLAC or Ogg file."""
    comments = vorbis_comments.read_comments(output.input_file.file)
    if comments is None or not any(comments):
        comments = vorbis_comments.build_comments(output.get_metadata())
    # A cue sheet counts samples, and Ogg holds only pictures.
    omitted_types = {vorbis_comments.CUESHEET: "cue sheet"} if is_ogg or output.rate_ratio != 1 else {}
    omitted_types |= {vorbis_comments.APPLICATION: "application block"} if is_ogg else {}
    output.omissions += [omitted_types[kind] for kind, _ in comments.blocks if kind in omitted_types]
    comments = comments._replace(blocks=[block for block in comments.blocks if block[0] not in omitted_types])
    if any(comments):
        (vorbis_comments.write_ogg_comments if is_ogg else vorbis_comments.write_flac_comments)(path, comments)


def write_chunks(path: Path, output: Output, layout: chunks.ChunkLayout) -> None:
    """Append the input's own chunks to an AIFF, CAF or Wave64 file, or an ID3 chunk to AIFF."""
    input_file, parts = output.input_file, []
    if input_file.chunk_layout is layout:
        leading, trailing = chunks.read_chunks(input_file.file, layout, output.omissions)
        parts = chunks.rescale_chunks(leading + trailing, output.rate_ratio, output.omissions)
    elif layout is chunks.AIFF and (tag := id3.build_tag(output.get_metadata())):
        parts = [chunks.Chunk(b"ID3 ", tag)]
    if parts:
        chunks.append_chunks(path, parts, layout)
