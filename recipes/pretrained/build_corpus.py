"""Builds the shipped model's training audio from public corpora, as 16 kHz WAV files.

The output holds `speech/<split>/<speaker>/*.wav` and `noise/<split>/<type>/*.wav`. `write_manifests.py` indexes it.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dse_sb.audio import find_audio_files, read_first_channel, write_audio
from dse_sb.errors import AudioError

SAMPLE_RATE, FRAME_SAMPLES = 16000, 512
MIN_DYNAMIC_RANGE_DB = 32
MARGIN_FRAMES = 10
MAX_SPEAKER_SECONDS, MAX_NOISE_CLIP_SECONDS = 1500, 120
TEST_SPEAKERS = ("p232", "p257")
DEMAND_GROUP_COUNT, DEMAND_STRIDE = 20, 7
# SoundFxLibrary's Attribution.xlsx marks these clips CC BY-NC.
NON_COMMERCIAL_CLIPS = re.compile(r"(market|chatter)-\d|door-close-2|water-splash-[34]")


def split_levels(waveform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the whole frames of `waveform`, `[frames, FRAME_SAMPLES]`, and each one's level in dBFS."""
    frames = waveform[: len(waveform) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    return frames, 10 * np.log10(frames.var(1) + 1e-12)


def trim_clip(waveform: np.ndarray, range_db: float) -> np.ndarray:
    """Drop frames that are more than `MARGIN_FRAMES` from any within `range_db` of the peak, and normalize the rest."""
    frames, levels_db = split_levels(waveform)
    if len(frames) == 0 or levels_db.max() < -70:
        return waveform[:0]
    is_active = np.convolve(levels_db > levels_db.max() - range_db, np.ones(2 * MARGIN_FRAMES + 1))
    clip = frames[is_active[MARGIN_FRAMES:-MARGIN_FRAMES] > 0].ravel()
    clip = clip - clip.mean()
    fade = np.minimum(1, np.minimum(np.arange(len(clip)), np.arange(len(clip))[::-1]) / 32)
    return (clip * fade * min(0.04 / clip.std(), 0.9 / np.abs(clip).max())).astype(np.float32)


def load_speech(paths: Iterable[Path], min_dynamic_range_db: float) -> Iterator[np.ndarray]:
    """Yield the trimmed utterances whose noise floor is at least `min_dynamic_range_db` under the speech."""
    total_samples = 0
    for path in paths:
        waveform = read_first_channel(path, SAMPLE_RATE)
        floor_db, speech_db = np.percentile(split_levels(waveform)[1], (5, 95))
        if speech_db - floor_db >= min_dynamic_range_db and total_samples < MAX_SPEAKER_SECONDS * SAMPLE_RATE:
            total_samples += len(waveform)
            yield trim_clip(waveform, 25)


def load_noise(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    """Yield each readable clip without its silent parts."""
    for path in paths:
        try:
            yield trim_clip(read_first_channel(path, SAMPLE_RATE)[: MAX_NOISE_CLIP_SECONDS * SAMPLE_RATE], 55)
        except AudioError as error:
            print(f"Skipped {error}")


def group_files(directory: Path, get_key: Callable[[Path], str]) -> dict[str, list[Path]]:
    """Group the audio files under `directory` by `get_key`."""
    groups = defaultdict(list)
    for path in find_audio_files(directory):
        groups[get_key(path)].append(path)
    return groups


def write_clips(path: Path, clips: Iterable[np.ndarray]) -> None:
    """Write `clips` end to end, if they last at least a second."""
    waveform = np.concatenate([np.zeros(0, np.float32), *clips])
    if len(waveform) >= SAMPLE_RATE:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_audio(path, waveform, SAMPLE_RATE, "PCM_16")


def write_speech(arguments: argparse.Namespace) -> None:
    """Write one file per training speaker, and a few utterances per validation and test speaker."""
    output_directory = arguments.output / "speech"
    sources: list[tuple[str, Path, Callable[[Path], str], float]] = [
        ("voicebank", arguments.voicebank / "clean_trainset_28spk_wav", lambda path: path.name[:4], 0),
        *(
            ("libri", root, lambda path: path.name.split("-")[0], MIN_DYNAMIC_RANGE_DB)
            for root in arguments.librispeech
        ),
        *((f"other{i}", root, lambda path: path.parent.name, 40) for i, root in enumerate(arguments.speech)),
    ]
    for index, (corpus, root, get_speaker, min_range_db) in enumerate(sources):
        for speaker, paths in group_files(root, get_speaker).items():
            if speaker not in TEST_SPEAKERS:
                path = output_directory / "train" / f"{corpus}-{speaker}" / f"{index}.wav"
                write_clips(path, load_speech(paths, min_range_db))
    held_out = group_files(arguments.held_out_speech, lambda path: path.name.split("-")[0])
    for index, (speaker, paths) in enumerate(held_out.items()):
        clips = (clip for clip in load_speech(paths[:12], MIN_DYNAMIC_RANGE_DB) if 3 < len(clip) / SAMPLE_RATE < 9)
        for clip_index, clip in zip(range(4), clips, strict=False):
            write_clips(output_directory / ("valid" if index % 4 else "test") / speaker / f"{clip_index}.wav", [clip])


def write_noise(arguments: argparse.Namespace) -> None:
    """Write one file per noise type. Two thirds of the source recordings in ESC-50's fifth fold are held out."""
    output_directory = arguments.output / "noise"
    licenses = (arguments.esc50 / "LICENSE").read_text(encoding="utf-8")
    open_clips = set(re.findall(r"^- \[(\S+)\.ogg\].*\[CC(?:0|-BY)\]\s*$", licenses, re.MULTILINE))
    table = pd.read_csv(arguments.esc50 / "meta" / "esc50.csv")
    table = table[table["filename"].str.rsplit("-", n=1).str[0].isin(open_clips)]
    splits = (table["src_file"] % 3).map({0: "valid", 1: "test", 2: "train"}).where(table["fold"] == 5, "train")
    for (split, category), rows in table.groupby([splits, "category"]):
        clips = load_noise(arguments.esc50 / "audio" / name for name in rows["filename"])
        write_clips(output_directory / str(split) / f"esc-{category}" / "0.wav", clips)
    for index, root in enumerate(arguments.noise):
        paths = [path for path in find_audio_files(root) if not NON_COMMERCIAL_CLIPS.fullmatch(path.stem)]
        write_clips(output_directory / "train" / f"{index}-{root.name}" / "0.wav", load_noise(paths))
    # The pairs reuse a few minutes of each environment, so a subset holds nearly all of their noise.
    noisy_paths = find_audio_files(arguments.voicebank / "noisy_trainset_28spk_wav")[::DEMAND_STRIDE]
    clean_directory = arguments.voicebank / "clean_trainset_28spk_wav"
    for index in range(DEMAND_GROUP_COUNT):
        paths = noisy_paths[index::DEMAND_GROUP_COUNT]
        clips = (
            trim_clip(
                read_first_channel(path, SAMPLE_RATE) - read_first_channel(clean_directory / path.name, SAMPLE_RATE), 55
            )
            for path in paths
        )
        write_clips(output_directory / "train" / f"demand-{index}" / "0.wav", clips)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voicebank", type=Path, required=True, help="holds {clean,noisy}_trainset_28spk_wav")
    parser.add_argument("--librispeech", type=Path, nargs="+", required=True, help="training subsets")
    parser.add_argument("--speech", type=Path, nargs="*", default=[], help="corpora with one directory per speaker")
    parser.add_argument("--held-out-speech", type=Path, required=True, help="LibriSpeech dev-clean")
    parser.add_argument("--esc50", type=Path, required=True, help="holds audio, meta and LICENSE")
    parser.add_argument("--noise", type=Path, nargs="*", default=[], help="one directory per further noise type")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parsed_arguments = parser.parse_args()
    write_noise(parsed_arguments)
    write_speech(parsed_arguments)
