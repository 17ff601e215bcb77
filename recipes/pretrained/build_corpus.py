"""Builds the shipped models' training audio from public corpora.

The output holds `{speech,noise}/<source>/<speaker or type>.wav` and `rooms/<room>/*.wav`. The model card lists the
directory of SOURCES that each corpus is unpacked to.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import soxr
from scipy.io import loadmat

from dse_sb.audio import find_audio_files, read_first_channel, write_audio
from dse_sb.errors import AudioError
from recipes.pretrained.voices import SAMPLE_RATE, VOICE_STYLES, analyze_voice

FRAME_SECONDS, MARGIN_FRAMES = 0.032, 8
DEMAND_GROUP_COUNT, DEMAND_STRIDE = 20, 7
RESYNTHESIZED_UTTERANCE_COUNT = 420
# A model that learns to remove these also removes laughter and high voices.
ESC_VOICES, ESC_NEAR_VOICES = (
    ("laughing", "crying_baby"),
    ("sneezing", "coughing", "breathing", "snoring", "cat", "sheep"),
)


@dataclass(frozen=True)
class Source:
    """The files below `directory` whose relative path matches `pattern`, grouped by the text of its first group.

    Attributes:
        max_group_seconds: Files beyond this duration of a group are left out.
        min_range_db: Speech whose noise floor is less than this far under its level is left out.
        is_full_band: Whether the audio has content above 8 kHz.
    """

    directory: str
    pattern: str
    max_group_seconds: float = 1500
    min_range_db: float = 0
    is_full_band: bool = False


SPEECH_SOURCES = {
    "voicebank": Source("voicebank", r"clean_trainset_28spk_wav/(p(?!232|257)\d+)_", 780),
    "librispeech": Source("librispeech", r"train-[^/]+/(\d+)/", 600, 32),
    "libritts": Source("libritts", r"(?:.*/)?(\d)[^/]*$", 3000),
    "speechocean": Source("speechocean", r"WAVE/(SPEAKER\d\d)", 300, 42),
    "freeswitch": Source("freeswitch", r"../../(\w+)/(?:ivr|voicemail|conference|directory|misc)/", 600, 0, True),
    "audiomnist": Source("audiomnist", r"data/(\d)", 360, 30, True),
    "rhasspy": Source("rhasspy", r"(kerstin|nathalie|flemishguy)/", 800, 40, True),
    "japanese": Source("tofugu", r"lib/(mp3)/", 1000, 0, True),
    "vctk": Source("vctk", r".*/(p239)/", 600, 0, True),
    "exclamations": Source("cc0", r"(kenney_voiceover\w+|warfork-cc0/sounds/(?:players/(?:fe)?male|vsay))/"),
}
NOISE_SOURCES = {
    "foley": Source(
        "cc0",
        r"(?!kenney_voice|warfork|80-CC0-creature|beast|Micro Pack - Cat|MissLavs|bb - Slide|bb - Novice)([^/]+)/",
        300,
        is_full_band=True,
    ),
    "ambience": Source(
        "ambience",
        # SoundFxLibrary's Attribution.xlsx marks these clips CC BY-NC.
        r"(?!.*(?:(?:market|chatter)-\d|door-close-2|water-splash-[34]|wolf|hell)\.)([^/]+)/",
        900,
        is_full_band=True,
    ),
    "game": Source("cdda", r".*CC-Sounds/(?!deal_|speech|radio|humming|mon_|close_door|music|plmove/fatigue)(.)", 400),
    "music": Source("openmusic", r"\w+/openrct2\.music\.(\w+)/", 70),
    "other": Source("noise", r"(ambience|factory|indoor|keyboard|machines|mixed|music|outdoor|weather)/"),
}


def split_levels(waveform: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the whole frames of `waveform`, `[frames, samples]`, and each one's level in dBFS."""
    size = round(FRAME_SECONDS * sample_rate)
    frames = waveform[: len(waveform) // size * size].reshape(-1, size)
    return frames, 10 * np.log10(frames.var(1) + 1e-12)


def trim_clip(waveform: np.ndarray, sample_rate: int, range_db: float) -> np.ndarray:
    """Drop frames that are more than `MARGIN_FRAMES` from any within `range_db` of the peak, and normalize the rest."""
    frames, levels_db = split_levels(waveform, sample_rate)
    if len(frames) == 0 or levels_db.max() < -70:
        return waveform[:0]
    is_active = np.convolve(levels_db > levels_db.max() - range_db, np.ones(2 * MARGIN_FRAMES + 1))
    clip = frames[is_active[MARGIN_FRAMES:-MARGIN_FRAMES] > 0].ravel()
    clip = clip - clip.mean()
    ramp = np.linspace(0, 1, sample_rate // 500)
    clip[: len(ramp)] *= ramp
    clip[-len(ramp) :] *= ramp[::-1]
    return clip * min(0.05 / clip.std(), 0.9 / np.abs(clip).max())


@dataclass(frozen=True)
class CorpusBuilder:
    """Writes the corpus at `sample_rate`. Above 16 kHz, it takes only the sources that have a full band."""

    source_directory: Path
    output_directory: Path
    sample_rate: int

    def group_files(self, source: Source) -> dict[str, list[Path]]:
        """Return the files of each of the source's groups, in a fixed random order."""
        root, groups = self.source_directory / source.directory, defaultdict(list)
        paths = find_audio_files(root)
        for index in np.random.default_rng(0).permutation(len(paths)):
            if match := re.match(source.pattern, paths[index].relative_to(root).as_posix()):
                groups[re.sub(r"\W+", "_", match[1])].append(paths[index])
        return groups

    def read_clips(self, paths: Iterable[Path], source: Source, range_db: float) -> Iterator[np.ndarray]:
        """Yield the trimmed clips that are readable and clean enough, up to the duration of a group."""
        remaining_samples = round(source.max_group_seconds * self.sample_rate)
        for path in paths:
            try:
                waveform = read_first_channel(path, self.sample_rate)[: min(remaining_samples, 150 * self.sample_rate)]
            except AudioError as error:
                print(f"Skipped {error}")
                continue
            levels_db = split_levels(waveform, self.sample_rate)[1]
            if len(levels_db) and np.ptp(np.percentile(levels_db, (5, 95))) >= source.min_range_db:
                clip = trim_clip(waveform, self.sample_rate, range_db)
                remaining_samples -= len(clip)
                yield clip
            if remaining_samples < self.sample_rate:
                return

    def write_clips(self, name: str, clips: Iterable[np.ndarray]) -> None:
        """Write `clips` end to end, if they last at least a second."""
        waveform, path = np.concatenate([np.zeros(0), *clips], dtype=np.float32), self.output_directory / f"{name}.wav"
        if len(waveform) >= self.sample_rate:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_audio(path, waveform, self.sample_rate, "PCM_16")

    def write_sources(self) -> None:
        """Write one file per group of each source."""
        for role, sources, range_db in (("speech", SPEECH_SOURCES, 28), ("noise", NOISE_SOURCES, 50)):
            for name, source in sources.items():
                if source.is_full_band or self.sample_rate <= SAMPLE_RATE:
                    for group, paths in self.group_files(source).items():
                        self.write_clips(f"{role}/{name}/{group}", self.read_clips(paths, source, range_db))

    def write_esc50(self) -> None:
        """Write the openly licensed clips of folds 1 to 4. Fold 5 is held out."""
        root = self.source_directory / "esc50"
        licenses = (root / "LICENSE").read_text(encoding="utf-8")
        open_clips = set(re.findall(r"^- \[(\S+)\.ogg\].*\[CC(?:0|-BY)\]\s*$", licenses, re.MULTILINE))
        table = pd.read_csv(root / "meta" / "esc50.csv")
        table = table[table["filename"].str.rsplit("-", n=1).str[0].isin(open_clips) & (table["fold"] < 5)]
        for category, rows in table[~table["category"].isin(ESC_NEAR_VOICES)].groupby("category"):
            name, range_db = ("speech/laughter", 28) if category in ESC_VOICES else ("noise/esc50", 50)
            paths = [root / "audio" / filename for filename in rows["filename"]]
            self.write_clips(f"{name}/{category}", self.read_clips(paths, Source("esc50", ""), range_db))

    def write_demand(self) -> None:
        """Write the noise of VoiceBank-DEMAND's training pairs. They reuse it, so a subset holds nearly all."""
        root = self.source_directory / "voicebank"
        paths = find_audio_files(root / "noisy_trainset_28spk_wav")[::DEMAND_STRIDE]
        for index in range(DEMAND_GROUP_COUNT):
            noises = (
                read_first_channel(path, self.sample_rate)
                - read_first_channel(root / "clean_trainset_28spk_wav" / path.name, self.sample_rate)
                for path in paths[index::DEMAND_GROUP_COUNT]
            )
            self.write_clips(f"noise/demand/{index}", (trim_clip(noise, self.sample_rate, 50) for noise in noises))

    def write_voices(self) -> None:
        """Resynthesize excerpts of the written speech in each of `VOICE_STYLES`."""
        generator, clips = np.random.default_rng(0), defaultdict(list)
        names = ("voicebank", "libritts", "freeswitch")
        paths = [path for name in names for path in find_audio_files(self.output_directory / "speech" / name)]
        for path in paths:
            waveform = read_first_channel(path, SAMPLE_RATE)
            for start in generator.integers(
                0, len(waveform) - 3 * SAMPLE_RATE, RESYNTHESIZED_UTTERANCE_COUNT // len(paths)
            ):
                voice = analyze_voice(waveform[start : start + 3 * SAMPLE_RATE])
                for style, create_voice in VOICE_STYLES.items() if len(voice.find_vowels()) else ():
                    clip = create_voice(voice, generator).synthesize_waveform()
                    clips[style].append(trim_clip(clip, SAMPLE_RATE, 35))
        for style, style_clips in clips.items():
            self.write_clips(f"speech/resynthesized/{style}", style_clips)

    def write_rooms(self) -> None:
        """Write the responses of the Aachen Impulse Response database."""
        for path in sorted((self.source_directory / "air" / "data").glob("*.mat")):
            response = soxr.resample(loadmat(path)["h_air"].ravel(), 48000, self.sample_rate).astype(np.float32)
            room = re.sub(r"air_(binaural|phone(_BT)?)_([a-z]+).*", r"\3", path.stem)
            output_path = self.output_directory / "rooms" / room / f"{path.stem}.wav"
            output_path.parent.mkdir(parents=True, exist_ok=True)
            write_audio(output_path, 0.9 * response / np.abs(response).max(), self.sample_rate, "FLOAT")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source_directory", type=Path, metavar="SOURCES")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--sample-rate", type=int, default=SAMPLE_RATE, help="48000 builds the high band's corpus")
    arguments = parser.parse_args()
    builder = CorpusBuilder(arguments.source_directory, arguments.output, arguments.sample_rate)
    builder.write_sources()
    builder.write_esc50()
    builder.write_rooms()
    if arguments.sample_rate == SAMPLE_RATE:
        builder.write_demand()
        builder.write_voices()
