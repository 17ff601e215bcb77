"""Remove noise from an audio or video file, a directory of them, or a pipe."""

import argparse
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dse_sb.errors import SettingError
from dse_sb.processes import Rank, count_local_cores, handle_stop_signals, read_rank

if TYPE_CHECKING:
    from dse_sb.inference import Enhancer
    from dse_sb.inference.file_enhancement import FileOptions

EXAMPLES = """examples:
  dse-sb enhance noisy.wav -o clean.wav
  dse-sb enhance episode.wav -o episode.mp3 --dereverb --loudness -16
  dse-sb enhance interview.mp4 -o clean.mp4 --max-attenuation-db 15 --audio-track 0 1
  dse-sb enhance recordings/ -o enhanced/ --skip-existing --model results/my_run/model
  arecord -f S16_LE -r 48000 | dse-sb enhance - -o - | aplay"""
BARRIER_TIMEOUT = timedelta(days=7)
STANDARD_STREAM = "-"
# FFmpeg's names of the raw sample formats, and libsndfile's.
RAW_SUBTYPES = {
    "s16le": "PCM_16",
    "s24le": "PCM_24",
    "s32le": "PCM_32",
    "f32le": "FLOAT",
    "f64le": "DOUBLE",
    "u8": "PCM_U8",
    "mulaw": "ULAW",
    "alaw": "ALAW",
}
MAX_LISTED_SUFFIX_COUNT = 5
# The status of a process that a signal has stopped is this plus the signal's number.
SIGNAL_STATUS_BASE = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("input", nargs="?", metavar="INPUT", help="a file, a directory, or - for standard input")
    parser.add_argument("-o", "--output", required=True, help="a file, a directory, or - for standard output")
    parser.add_argument(
        "--model",
        metavar="{live,studio,DIRECTORY,HUB_ID}",
        help="default: studio for a file or a directory, live for standard input",
    )
    parser.add_argument(
        "--dereverb", nargs="?", const="1", metavar="AMOUNT", help="remove the room too, by 0 to 1 (default amount: 1)"
    )
    parser.add_argument(
        "--loudness", type=float, metavar="LUFS", help="normalize to this loudness, with true peaks below -1 dBTP"
    )
    parser.add_argument("--max-attenuation-db", type=float, metavar="N", help="lower noise by at most N dB")
    parser.add_argument(
        "--audio-track",
        nargs="+",
        action="extend",
        metavar="N",
        help="the audio tracks to enhance, counted from 0 (default: the default track); the others are copied",
    )
    parser.add_argument("--sample-rate", type=int, metavar="N", help="the output's rate in Hz (default: the input's)")
    parser.add_argument(
        "--independent-channels", action="store_true", help="filter each channel on its own, for unrelated tracks"
    )
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--overwrite", action="store_true", help="replace outputs that exist")
    existing.add_argument("--skip-existing", action="store_true", help="keep outputs that exist")
    parser.add_argument(
        "--copy-other-files", action="store_true", help="copy a directory's transcripts and other files too"
    )
    parser.add_argument("--thread-count", type=int, metavar="N", help="default: the number of cores")
    parser.add_argument("--device", default="cpu", help="a torch device such as cuda (default: cpu)")
    parser.add_argument("--trust-model-code", action="store_true", help="allow model classes from outside dse_sb")
    raw = parser.add_argument_group("raw PCM in place of WAV, wherever the input or the output is -")
    raw.add_argument("--raw-format", choices=RAW_SUBTYPES, help="the sample format")
    raw.add_argument("--raw-sample-rate", type=int, metavar="N", help="the rate of standard input in Hz")
    raw.add_argument("--raw-channel-count", type=int, metavar="N", help="the channels of standard input (default: 1)")
    parser.set_defaults(exit_with_usage=parser.error)


def is_number(text: str, convert: Callable[[str], Any]) -> bool:
    """Return whether `convert` accepts `text`."""
    try:
        convert(text)
    except ValueError:
        return False
    return True


def parse_optional_values(arguments: argparse.Namespace) -> None:
    """Convert the values of `--dereverb` and `--audio-track`, which also receive an INPUT that follows them."""
    tracks = arguments.audio_track or []
    if arguments.input is None and arguments.dereverb is not None and not is_number(arguments.dereverb, float):
        arguments.input, arguments.dereverb = arguments.dereverb, "1"
    if arguments.input is None and len(tracks) > 1 and not is_number(tracks[-1], int):
        arguments.input = tracks.pop()
    if arguments.input is None:
        arguments.exit_with_usage("the following arguments are required: INPUT")
    if arguments.dereverb is not None and not is_number(arguments.dereverb, float):
        arguments.exit_with_usage(f"argument --dereverb: expected a number from 0 to 1, not {arguments.dereverb!r}")
    if invalid := [text for text in tracks if not is_number(text, int)]:
        arguments.exit_with_usage(f"argument --audio-track: expected an index from 0, not {invalid[0]!r}")
    arguments.dereverb, arguments.audio_track = float(arguments.dereverb or 0), list(map(int, tracks)) or None


def build_file_options(arguments: argparse.Namespace) -> FileOptions:
    """Return the options of each file, or raise `SettingError` if the arguments contradict each other."""
    from dse_sb.audio.formats import AudioFormat
    from dse_sb.inference.file_enhancement import FileOptions

    is_live, is_directory = arguments.input == STANDARD_STREAM, Path(arguments.input).is_dir()
    for path, stream in ((arguments.input, sys.stdin), (arguments.output, sys.stdout)):
        if path == STANDARD_STREAM and (stream is None or stream.isatty() or is_directory):
            raise SettingError("- is one stream in a pipe, so it cannot be a terminal or the output of a directory")
    if arguments.copy_other_files and not is_directory:
        raise SettingError(f"--copy-other-files needs a directory as the input, not {arguments.input}")
    subtype, raw_input = RAW_SUBTYPES.get(arguments.raw_format), None
    if subtype and STANDARD_STREAM not in (arguments.input, arguments.output):
        raise SettingError("--raw-format applies only to a pipe: give - as the input or the output")
    if subtype and is_live:
        if arguments.raw_sample_rate is None:
            raise SettingError("raw PCM has no header, so --raw-format needs --raw-sample-rate")
        channel_count = 1 if arguments.raw_channel_count is None else arguments.raw_channel_count
        raw_input = AudioFormat(arguments.raw_sample_rate, channel_count, subtype)
    elif (arguments.raw_sample_rate, arguments.raw_channel_count) != (None, None):
        raise SettingError("--raw-sample-rate and --raw-channel-count describe the input -, and need --raw-format")
    return FileOptions(
        arguments.sample_rate, arguments.overwrite, arguments.loudness, arguments.audio_track, raw_input, subtype
    )


def load_enhancer(arguments: argparse.Namespace, rank: Rank) -> Enhancer:
    """Load the model that `arguments` select."""
    from dse_sb.inference import Enhancer

    default_model = "live" if arguments.input == STANDARD_STREAM else "studio"
    return Enhancer.from_pretrained(
        default_model if arguments.model is None else arguments.model,
        device=f"cuda:{rank.local_index}" if arguments.device == "cuda" else arguments.device,
        thread_count=count_local_cores() if arguments.thread_count is None else arguments.thread_count,
        max_attenuation_db=arguments.max_attenuation_db,
        dereverb=arguments.dereverb,
        link_channels=not arguments.independent_channels,
        trust_model_code=arguments.trust_model_code,
    )


def wait_for_ranks() -> None:
    """Block until all ranks have finished, since `torchrun` terminates them when one exits with an error status."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from torch import distributed

        distributed.init_process_group("gloo", timeout=BARRIER_TIMEOUT)
        distributed.barrier()
        distributed.destroy_process_group()


def run_on_directory(enhancer: Enhancer, arguments: argparse.Namespace, rank: Rank) -> int:
    """Enhance the input directory, print the counts, and return the exit status."""
    from dse_sb.inference.directory_enhancement import enhance_directory

    result = enhance_directory(
        enhancer,
        arguments.input,
        arguments.output,
        sample_rate=arguments.sample_rate,
        overwrite=arguments.overwrite,
        skip_existing=arguments.skip_existing,
        loudness_lufs=arguments.loudness,
        audio_tracks=arguments.audio_track,
        copy_other_files=arguments.copy_other_files,
        rank=rank.global_index,
        world_size=rank.world_size,
    )
    summary = f"{result.enhanced_count} enhanced, {result.skipped_count} skipped, {len(result.errors)} failed"
    summary += f", {result.copied_count} copied" if arguments.copy_other_files else ""
    if suffixes := Counter(ascii(path.suffix.lower())[1:-1] or "no suffix" for path in result.left_out_paths):
        listed = [suffix for suffix, _ in suffixes.most_common(MAX_LISTED_SUFFIX_COUNT)]
        summary += f", {suffixes.total()} left out ({', '.join(listed + ['...'] * (len(listed) < len(suffixes)))})"
    print(f"rank {rank.global_index} of {rank.world_size}: {summary}" if rank.world_size > 1 else summary)
    wait_for_ranks()
    return 1 if result.errors else 0


def run_on_file(enhancer: Enhancer, arguments: argparse.Namespace, options: FileOptions, rank: Rank) -> int:
    """Enhance the input file or pipe, and return the exit status."""
    from dse_sb.audio.formats import get_fallback_suffix
    from dse_sb.inference.file_enhancement import enhance_file

    input_path, output_path = Path(arguments.input), Path(arguments.output)
    is_stream = STANDARD_STREAM in (arguments.input, arguments.output)
    if not is_stream and (output_path.is_dir() or arguments.output.endswith(("/", os.sep))):
        output_path /= input_path.name + get_fallback_suffix(input_path)
    if arguments.skip_existing and output_path.is_file():
        print(f"{output_path} exists: skipped")
    elif rank.global_index == 0 or "TORCHELASTIC_RUN_ID" not in os.environ:
        enhance_file(enhancer.enhance_blocks, input_path, output_path, options, enhancer.thread_count)
    return 0


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command and return its exit status."""
    parse_optional_values(arguments)
    is_live, rank = arguments.input == STANDARD_STREAM, read_rank()
    with handle_stop_signals(is_live, is_recording=is_live and arguments.output != STANDARD_STREAM) as signal_numbers:
        try:
            options, enhancer = build_file_options(arguments), load_enhancer(arguments, rank)
            if Path(arguments.input).is_dir():
                status = run_on_directory(enhancer, arguments, rank)
            else:
                status = run_on_file(enhancer, arguments, options, rank)
        except KeyboardInterrupt:
            status = SIGNAL_STATUS_BASE + signal.SIGINT
    return SIGNAL_STATUS_BASE + signal_numbers[0] if signal_numbers else status
