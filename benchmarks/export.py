"""Export of each recipe's model, and the exported graph beside the torch module."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Case, Context
from dse_sb.inference.export import export_onnx, export_speechbrain
from dse_sb.inference.graph import StatefulFunction, silence_exporter
from dse_sb.inference.graph_network import GraphNetwork
from dse_sb.inference.model_directory import load_denoiser, save_model_directory
from dse_sb.inference.network import Network, find_backend
from dse_sb.inference.torch_network import TorchNetwork
from dse_sb.training.construction import create_brain
from dse_sb.training.recipe import load_recipe

RECIPES = ("dae_logmel", "dae_power", "dae_logmag", "waveunet", "dae_recurrent")


def save_recipe_models(directory: Path) -> Iterator[Path]:
    """Yield a model directory with initial weights for each recipe."""
    for name in RECIPES:
        brain = create_brain(load_recipe(name, ["--device=cpu"]))
        save_model_directory(directory / name, brain.denoiser, brain.hparams.model_config)
        yield directory / name


def export_directly(model_directory: Path, path: Path) -> None:
    """Call `torch.onnx.export` on `process_blocks`, with no check of the result."""
    denoiser = load_denoiser(model_directory)
    state, block_samples = denoiser.create_state(1), denoiser.block_samples
    shapes: tuple[object, ...] = ({1: block_samples * torch.export.Dim("block_count")}, tuple({} for _ in state))
    module, inputs = (
        StatefulFunction(TorchNetwork(denoiser)),
        (torch.zeros(1, 5 * block_samples), state),
    )
    with silence_exporter():
        torch.onnx.export(module.eval(), inputs, path, dynamic_shapes=shapes, external_data=False, verbose=False)


def run_blocks(network: Network, blocks: np.ndarray) -> None:
    """Pass each of `blocks`, `[n, 1, block_samples]`, to a new runner."""
    runner = network.create_runner()
    for block in blocks:
        runner(block)


def create_cases(context: Context) -> Iterator[Case]:
    """Yield the cases. Export does not depend on the scale, and is timed only at scale 1."""
    path, backend = context.work_directory / "model.onnx", find_backend()
    assert backend is not None
    for directory in save_recipe_models(context.work_directory):
        run_export = partial(export_onnx, directory, path)
        run_export()
        denoiser = load_denoiser(directory)
        block_count = 2 * context.scale * denoiser.sample_rate // denoiser.block_samples
        blocks = 0.1 * np.random.default_rng(0).standard_normal((block_count, 1, denoiser.block_samples), np.float32)
        run_graph, run_module = (
            partial(run_blocks, network, blocks)
            for network in (GraphNetwork(backend, path.read_bytes()), TorchNetwork(denoiser))
        )
        yield Case(f"{directory.name}, exported graph block by block", run_graph, "torch module", run_module)
        if context.scale == 1:
            baseline, note = partial(export_directly, directory, path), "A wrapper, which also verifies the graph"
            yield Case(f"{directory.name} to ONNX", run_export, "torch.onnx.export", baseline, note)
    if context.scale == 1:
        run = partial(export_speechbrain, "pretrained", context.work_directory / "speechbrain")
        yield Case(
            "shipped model to SpeechBrain",
            run,
            "load and torch.save",
            lambda: torch.save(load_denoiser().state_dict(), path),
            "A wrapper",
        )
