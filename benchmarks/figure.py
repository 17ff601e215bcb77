"""Draw a recording's spectrogram before and after enhancement, on one color scale.

Usage: python -m benchmarks.figure NOISY_FILE -o FIGURE.png
"""

import argparse
from pathlib import Path

from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

import dse_sb
from benchmarks.comparison_sets import SAMPLE_RATE
from dse_sb.audio import read_first_channel
from dse_sb.evaluation.report.media import COLOR_STOPS, DYNAMIC_RANGE_DB, compute_spectrogram_db


def draw_figure(noisy_path: Path, model: str) -> Figure:
    """Return the two spectrograms of the first channel of `noisy_path`, up to 8 kHz."""
    noisy = read_first_channel(noisy_path, SAMPLE_RATE)
    enhanced = dse_sb.Enhancer.from_pretrained(model).enhance_waveform(noisy, SAMPLE_RATE)
    spectrograms_db = [compute_spectrogram_db(waveform, SAMPLE_RATE) for waveform in (noisy, enhanced)]
    max_db = max(levels_db.max() for levels_db in spectrograms_db)
    colormap = LinearSegmentedColormap.from_list("level", COLOR_STOPS / 255)
    scale, extent = Normalize(max_db - DYNAMIC_RANGE_DB, max_db), (0, len(noisy) / SAMPLE_RATE, 0, 8)
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, title, levels_db in zip(panels, ("Noisy", "Enhanced"), spectrograms_db, strict=True):
        image = axes.imshow(levels_db, colormap, scale, origin="lower", aspect="auto", extent=extent)
        axes.set(title=title, xlabel="Time (s)")
    panels[0].set_ylabel("Frequency (kHz)")
    figure.colorbar(image, ax=panels, label="Level (dBFS)", pad=0.015)
    return figure


def main() -> None:
    """Write the figure."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("noisy_path", type=Path, help="an audio file of a few seconds")
    parser.add_argument("--model", default="pretrained", help="a model directory (default: the shipped model)")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the image file")
    arguments = parser.parse_args()
    draw_figure(arguments.noisy_path, arguments.model).savefig(arguments.output, dpi=110)


if __name__ == "__main__":
    main()
