import pytest
import torch

from dse_sb import Enhancer
from dse_sb.inference.model_directory import save_model_directory
from dse_sb.training.components import build_components
from dse_sb.training.recipe import load_recipe
from tests.inference.helpers import RECIPES


@pytest.fixture(scope="session")
def enhancer():
    return Enhancer.from_pretrained()


@pytest.fixture(scope="session", params=RECIPES)
def recipe_directory(request, tmp_path_factory):
    """A model directory of each recipe, with random weights and no graph."""
    components = build_components(load_recipe(request.param))
    denoiser, directory = components.objective.denoiser, tmp_path_factory.mktemp(request.param) / "model"
    with torch.no_grad():
        # A layer that starts at zero would hide all layers before it.
        for parameter in denoiser.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    save_model_directory(directory, denoiser, components.model_config)
    return directory
