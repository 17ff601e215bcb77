"""Small models of each kind, as a user would write them."""

import torch
from torch import nn

from dse_sb.inference.export import save_model_with_graph
from dse_sb.inference.model_directory import build_value, save_model_directory
from dse_sb.models.denoiser import Denoiser

SPECTRUM_EXTRACTOR = {
    "class": "dse_sb.data.complex_spectrum.ComplexSpectrumExtractor",
    "arguments": {"sampling_rate": 16000},
}
MAGNITUDE_EXTRACTOR = {
    "class": "dse_sb.data.features.LogMagnitudeSpectrumExtractor",
    "arguments": {"sampling_rate": 16000, "window_length": 512, "hop_length": 256},
}


class RecurrentMask(nn.Module):
    """An LSTM that keeps no state between calls, on complex or log-magnitude frames."""

    window_seconds = 3.0

    def __init__(self, bin_count=256, is_bidirectional=True, activation=nn.Sigmoid):
        super().__init__()
        self.lstm = nn.LSTM(bin_count, 8, batch_first=True, bidirectional=is_bidirectional)
        self.output = nn.Sequential(nn.Dropout(0.5), nn.Linear(8 + 8 * is_bidirectional, bin_count), activation())

    def forward(self, features):
        if features.ndim == 3:
            return features + self.output(self.lstm(0.1 * features)[0]).log()
        return features * self.output(self.lstm(features.square().sum(2).log1p())[0])[:, :, None]


class ControlledGain(nn.Module):
    """Has every optional attribute. The gain is `1 - dereverb / 2` below 8 kHz, and half of that above."""

    full_bin_count = 768

    def __init__(self):
        super().__init__()
        self.state_indices = {"dereverb": 0, "speech_probability": 1}

    def create_state(self, batch_size):
        return torch.zeros(1, batch_size, 1), torch.zeros(1, batch_size, 1)

    def forward(self, spectrum, dereverb, _):
        gains = torch.where(torch.arange(spectrum.shape[3]) < 256, 1.0, 0.5) * (1 - dereverb[0, :, :, None, None] / 2)
        power = spectrum[:, -1].square().sum((1, 2))[None, :, None]
        return spectrum * gains, dereverb, power / (power + 1)


class LookAheadGain(nn.Module):
    """Halves the spectrum, two frames late."""

    delay_samples = 512

    def create_state(self, batch_size):
        return (torch.zeros(batch_size, 2, 2, 256),)

    def forward(self, spectrum, history):
        extended = torch.cat([history, spectrum], 1)
        return 0.5 * extended[:, :-2], extended[:, -2:]


def build_denoiser(model_class, extractor=SPECTRUM_EXTRACTOR, **arguments):
    """Return a denoiser with seeded weights, and its config."""
    config = {
        "extractor": extractor,
        "model": {"class": f"{model_class.__module__}.{model_class.__name__}", "arguments": arguments},
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Denoiser(**build_value(config, trust_model_code=True)), config


def save_model(directory, model_class, extractor=SPECTRUM_EXTRACTOR, has_graph=False, **arguments):
    save = save_model_with_graph if has_graph else save_model_directory
    save(directory, *build_denoiser(model_class, extractor, **arguments))
    return directory
