"""A corpus that stays on the training device, because no loader keeps up with a GPU that trains so small a network."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dse_sb.audio import find_audio_files, read_first_channel
from dse_sb.data.augmentation.synthesis import draw_mask, match_power
from dse_sb.data.batches import Batch

# The relative frequency with which each source of build_corpus.py is drawn.
SPEECH_WEIGHTS = {
    **{"voicebank": 25, "librispeech": 20, "libritts": 14, "speechocean": 7, "freeswitch": 8, "audiomnist": 3},
    **{"rhasspy": 3, "japanese": 2, "vctk": 1, "exclamations": 1.5, "laughter": 1.5, "resynthesized": 14},
}
NOISE_WEIGHTS = {"esc50": 28, "demand": 22, "foley": 15, "ambience": 13, "other": 13, "music": 5, "game": 4}
VOICE_SOURCES = ("exclamations", "laughter", "resynthesized")
MEASURED_ROOM_FRACTION = 0.25


class SegmentSource:
    """The audio of the subdirectories of `directory` that `weights` names, end to end in one tensor."""

    def __init__(self, directory: Path, weights: Mapping[str, float], sample_rate: int, device: str) -> None:
        names = [name for name in weights if (directory / name).is_dir()]
        sources = [
            np.concatenate([read_first_channel(path, sample_rate) for path in find_audio_files(directory / name)])
            for name in names
        ]
        self.samples = torch.cat([torch.from_numpy(source).to(device, torch.half) for source in sources])
        self.lengths = torch.tensor([len(source) for source in sources], device=device)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.bounds = F.normalize(torch.tensor([float(weights[name]) for name in names], device=device), 1, 0).cumsum(0)

    def draw_segments(self, batch_size: int, sample_count: int) -> Tensor:
        """Return `[batch_size, sample_count]`. A segment may span two files, as a change of speaker or noise does."""
        indices = torch.searchsorted(self.bounds[:-1], torch.rand(batch_size, device=self.samples.device))
        offsets = torch.randint_like(indices, 2**62) % (self.lengths[indices] - sample_count)
        return self.samples[
            (self.starts[indices] + offsets)[:, None] + torch.arange(sample_count, device=offsets.device)
        ].float()


class DeviceCorpus:
    """Draws training batches from the output of build_corpus.py in `directory`.

    `voice_factor` multiplies the weights of `VOICE_SOURCES`, which are not ordinary speech.
    """

    def __init__(self, directory: Path, sample_rate: int, device: str, voice_factor: float = 1) -> None:
        weights = SPEECH_WEIGHTS | {name: voice_factor * SPEECH_WEIGHTS[name] for name in VOICE_SOURCES}
        self.speech = SegmentSource(directory / "speech", weights, sample_rate, device)
        self.noise = SegmentSource(directory / "noise", NOISE_WEIGHTS, sample_rate, device)
        responses = [
            torch.from_numpy(read_first_channel(x, sample_rate)) for x in find_audio_files(directory / "rooms")
        ]
        self.responses = torch.stack([F.pad(x, (0, 2 * sample_rate - len(x))) for x in responses]).to(device)

    def draw_batch(self, batch_size: int, sample_count: int, snrs_db: Tensor) -> Batch:
        """Return `speech`, `noise` at one of `snrs_db`, and `room_response`."""
        speech, noise = (source.draw_segments(batch_size, sample_count) for source in (self.speech, self.noise))
        snr_db, responses = (
            x[torch.randint(len(x), (batch_size,), device=x.device)] for x in (snrs_db, self.responses)
        )
        return Batch(
            speech=speech,
            noise=match_power(noise, speech) * 10 ** (-snr_db[:, None] / 20),
            room_response=responses * draw_mask(speech, MEASURED_ROOM_FRACTION),
        )
