"""The first training batch of a recipe, as audio files."""

import tempfile
from pathlib import Path

from dse_sb.audio import write_audio
from dse_sb.errors import SettingError
from dse_sb.training.components import build_components
from dse_sb.training.corpus_setup import check_directories, prepare_corpus
from dse_sb.training.recipe import Recipe


def write_preview(recipe: Recipe, output_directory: Path) -> int:
    """Write `NN_noisy.wav` and `NN_clean.wav` for each row of the first batch, and return the number of rows."""
    if output_directory.exists() and any(output_directory.iterdir()):
        raise SettingError(f"{output_directory} is not empty; choose another output directory")
    check_directories(recipe.settings)
    components = build_components(recipe)
    hparams = components.hparams
    with tempfile.TemporaryDirectory() as manifest_parent:
        corpus = prepare_corpus(recipe, Path(manifest_parent))
    noisy, clean, lengths = next(iter(components.create_loader(corpus)))
    if hparams["remixer"]:
        noisy, clean = hparams["remixer"](noisy, clean)
    output_directory.mkdir(parents=True, exist_ok=True)
    for side, waveforms in (("noisy", noisy), ("clean", clean)):
        for index, (waveform, length) in enumerate(zip(waveforms.numpy(), lengths, strict=True), 1):
            write_audio(
                output_directory / f"{index:02d}_{side}.wav", waveform[:length], hparams["sample_rate"], "FLOAT"
            )
    return len(lengths)
