import pytest
import torch

from dse_sb import Enhancer
from dse_sb.inference.model_directory import save_model_directory
from dse_sb.training.construction import create_brain
from dse_sb.training.recipe import load_recipe
from tests.inference.helpers import RECIPES


@pytest.fixture(scope="session")
def enhancer():
    return Enhancer.from_pretrained()


@pytest.fixture(scope="session", params=RECIPES)
def recipe_directory(request, tmp_path_factory):
    """A model directory of each recipe, with random weights and no graph."""
    brain = create_brain(load_recipe(request.param, ["--device=cpu"]))
    denoiser, directory = brain.denoiser, tmp_path_factory.mktemp(request.param) / "model"
    with torch.no_grad():
        # A layer that starts at zero would hide all layers before it.
        for parameter in denoiser.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    save_model_directory(directory, denoiser, brain.hparams.model_config)
    return directory
