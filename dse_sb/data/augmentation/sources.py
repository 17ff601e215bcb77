"""AddNoise and AddReverb, fed by seeded reads in place of SpeechBrain's stateful loaders."""

from pathlib import Path

import numpy as np
import scipy.signal
import torch
import torch.nn.functional as F
from speechbrain.augment import time_domain
from torch import Tensor

from dse_sb.corpora import read_manifest
from dse_sb.data.augmentation.adapters import (
    STAGES,
    Adapter,
    PinkNoiseAdapter,
    copy_transform,
    draw_uniform,
    get_function,
)
from dse_sb.data.checks import check_setting
from dse_sb.data.noise_source import NoiseSource
from dse_sb.data.reading import AudioReader


def derive_generator() -> np.random.Generator:
    """Return a NumPy generator that is seeded from torch's global one."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


class SourceAdapter(Adapter):
    """Draws from the rows of `transform.csv_file`, at the sample rate that each file's header states."""

    source: NoiseSource | None = None

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Read the manifest."""
        super().prepare(reader, segment_samples)
        check_setting(
            self.transform.sorting == "random", "sorting must be random: another order depends on earlier calls"
        )
        if self.transform.csv_file is not None:
            data_root = self.transform.replacements.get("data_root")
            manifest = read_manifest(Path(self.transform.csv_file), data_root and Path(data_root))
            self.source = NoiseSource(manifest, reader)


class AddNoiseAdapter(SourceAdapter):
    """Undoes the attenuation that AddNoise gives its input, which would leave the target too loud."""

    stages = ("noise", "mixture")
    refusal = "the target would contain the noise"

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Read the manifest, and correct the slope of `pink_noise_like`."""
        super().prepare(reader, segment_samples)
        check_setting(self.transform.start_index is None, "start_index is not supported: each excerpt starts at random")
        self.generate_noise = self.transform.noise_funct
        if get_function(self.generate_noise) is time_domain.pink_noise_like:
            self.generate_noise = PinkNoiseAdapter(self.generate_noise, "noise")
            self.generate_noise.prepare(reader, segment_samples)

    def draw_noise(self, waveforms: Tensor) -> Tensor:
        """Return noise in the shape of `waveforms`."""
        if self.source is None:
            return self.generate_noise(waveforms)
        return torch.from_numpy(self.source.draw_noise(waveforms.shape[1], derive_generator())[0])[None]

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Add noise at an SNR between `snr_low` and `snr_high`."""
        snr_db = draw_uniform(self.transform.snr_low, self.transform.snr_high)
        transform = copy_transform(
            self.transform, snr_low=snr_db, snr_high=snr_db, csv_file=None, noise_funct=self.draw_noise, normalize=False
        )
        return transform(waveforms, torch.ones(1)) * (1 + 10 ** (-snr_db / 20))


class AddReverbAdapter(SourceAdapter):
    """Replaces AddReverb's circular convolution by a linear one, with the direct path at lag 0 and a known gain.

    At the stage `mixture` the direct path has a gain of 1, so that it is the dry target. Elsewhere the response
    has unit energy.
    """

    stages = STAGES

    def prepare(self, reader: AudioReader, segment_samples: int) -> None:
        """Read the manifest."""
        check_setting(type(self.transform) is time_domain.AddReverb, "a subclass of AddReverb is not supported")
        check_setting(self.transform.csv_file is not None, "csv_file must name a manifest of room impulse responses")
        check_setting(self.transform.rir_scale_factor > 0, "rir_scale_factor must be above 0")
        super().prepare(reader, segment_samples)

    def draw_response(self, sample_count: int) -> Tensor:
        """Return at most `sample_count` taps of a random response, from its peak on."""
        assert self.source is not None
        response = torch.from_numpy(self.source.draw_response(derive_generator()))
        if (factor := self.transform.rir_scale_factor) != 1:
            response = F.interpolate(response[None, None], scale_factor=factor, mode="linear")[0, 0]
        response = response[int(np.abs(response.numpy()).argmax()) :][:sample_count]
        response = response / response[0]
        return response if self.stage == "mixture" else response / response.norm()

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Convolve all rows with one response."""
        response = self.draw_response(waveforms.shape[1]).numpy()
        return torch.from_numpy(
            scipy.signal.fftconvolve(waveforms.numpy(), response[None], axes=1)[:, : waveforms.shape[1]]
        )
