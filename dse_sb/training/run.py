"""A run from its recipe to its test scores."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from dse_sb.corpora import Corpus
from dse_sb.data.allocator import retain_large_blocks
from dse_sb.data.mixtures import create_evaluation_mixtures
from dse_sb.errors import ModelError, SettingError
from dse_sb.evaluation import evaluate_mixtures, format_summary
from dse_sb.inference.export import write_model_graph
from dse_sb.inference.model_settings import has_external_class, read_model_settings
from dse_sb.processes import count_local_cores
from dse_sb.training.brain import DenoisingBrain
from dse_sb.training.components import Components, build_components
from dse_sb.training.corpus_setup import DEMO_NOTICE, check_directories, prepare_corpus, record_trained_rows
from dse_sb.training.curves import check_tensorboard
from dse_sb.training.distributed import (
    call_on_main,
    gather_objects,
    get_rank,
    get_world_size,
    join_process_group,
    select_device,
)
from dse_sb.training.progress import Progress
from dse_sb.training.recipe import Recipe
from dse_sb.training.run_directory import open_run_directory, write_run_record
from dse_sb.training.validation import select_metric

logger = logging.getLogger(__name__)

CORES_PER_CPU_WORKER, MAX_AUTOMATIC_WORKER_COUNT = 6, 16


def run_training(recipe: Recipe) -> dict[str, Any] | None:
    """Start or continue the run that `recipe` describes, test its best model, and print the scores.

    Returns:
        The test summary on rank 0, and None on other ranks.
    """
    with ExitStack() as stack:
        # Arithmetic on subnormal numbers is many times slower. Threads inherit the mode, so it is set first.
        torch.set_flush_denormal(True)
        stack.callback(torch.set_flush_denormal, False)
        components = build_checked_components(recipe)
        hparams = components.hparams
        with join_process_group(hparams["device"]):
            if get_rank() > 0:
                logging.getLogger("dse_sb.training").setLevel(logging.ERROR)
            world_size = get_world_size()
            directory = recipe.get_output_directory(world_size)
            call_on_main(lambda: stack.enter_context(open_run_directory(directory, recipe, world_size)))
            corpus = call_on_main(lambda: prepare_corpus(recipe, directory))
            retain_large_blocks()
            progress = train_on_corpus(recipe, components, corpus, directory)
            if get_rank() > 0:
                return None
        summary = evaluate_best_model(hparams, corpus, directory, progress)
        if corpus.is_demo:
            logger.warning(DEMO_NOTICE)
        return summary


def build_checked_components(recipe: Recipe) -> Components:
    """Check what depends on the machine, and construct the recipe's objects. Nothing is written."""
    settings = recipe.settings
    check_directories(settings)
    if settings["tensorboard"]:
        check_tensorboard()
    if settings["init_from"] == str(recipe.get_output_directory() / "model"):
        raise SettingError("init_from is this run's own model directory; choose another output_directory")
    device = select_device(settings["device"])
    components = build_components(recipe)
    components.hparams.update(device=device, valid_metric=select_metric(settings["valid_metric"]))
    if settings["worker_count"] is None:
        # On a CPU, the workers compete with the model for cores.
        worker_count = count_local_cores() // CORES_PER_CPU_WORKER if device == "cpu" else count_local_cores() - 2
        components.hparams["worker_count"] = max(0, min(worker_count, MAX_AUTOMATIC_WORKER_COUNT))
    return components


def train_on_corpus(recipe: Recipe, components: Components, corpus: Corpus, directory: Path) -> Progress:
    """Record the run's settings, train to a limit, and leave the best model in `directory/model`."""
    hparams, rank, world_size = components.hparams, get_rank(), get_world_size()
    loader = components.create_loader(
        corpus,
        worker_count=hparams["worker_count"],
        rank=rank,
        world_size=world_size,
        pin_memory=hparams["device"] != "cpu",
    )
    mixtures = create_evaluation_mixtures(
        corpus,
        "valid",
        sample_rate=hparams["sample_rate"],
        snrs_db=hparams["snrs_db"],
        limit=hparams["valid_utterance_limit"],
    )
    valid_checksums = sorted(checksum for name, checksum in corpus.checksums.items() if "valid" in name)
    brain = DenoisingBrain(components, loader, directory, " ".join([hparams["valid_metric"], *valid_checksums]))
    facts = {key: hparams[key] for key in ("seed", "device", "worker_count", "valid_metric")}
    facts |= {"world_size": world_size, "is_demo": corpus.is_demo, "manifest_checksums": corpus.checksums}
    call_on_main(lambda: write_run_record(directory, recipe, **facts))
    call_on_main(lambda: record_trained_rows(corpus, directory))
    logger.info(
        "Training %s (%s parameters) on %s, %d steps an epoch, in %s",
        recipe.path.stem,
        f"{sum(parameter.numel() for parameter in components.objective.parameters()):,}",
        hparams["device"],
        len(loader),
        directory,
    )
    brain.train_model([mixtures[index] for index in range(rank, len(mixtures), world_size)])
    if skipped_paths := set().union(*gather_objects(set(loader.skipped_files))):
        logger.warning("Unusable training files that were skipped: %d", len(skipped_paths))
    return brain.progress


def evaluate_best_model(hparams: dict[str, Any], corpus: Corpus, directory: Path, progress: Progress) -> dict[str, Any]:
    """Score `directory/model` on the test split, write `directory/test`, and print and return the summary."""
    settings = read_model_settings(directory / "model")
    if settings.is_spectral or not has_external_class(settings.config):
        # With the graph, enhancement starts without importing torch. The directory is complete without it.
        try:
            write_model_graph(directory / "model", trust_model_code=True)
        except (ModelError, ImportError) as error:
            logger.warning("The model has no ONNX graph and will run on torch: %s", error)
    logger.info("Testing the best model, from epoch %d.", progress.best_epoch)
    mixtures = create_evaluation_mixtures(
        corpus, "test", sample_rate=hparams["sample_rate"], snrs_db=hparams["snrs_db"]
    )
    # The model directory names only classes that the recipe has already imported.
    summary = evaluate_mixtures(
        mixtures, directory / "model", directory / "test", history=progress.history, trust_model_code=True
    )
    print(f"{format_summary(summary)}\nModel: {directory / 'model'}\nReport: {directory / 'test' / 'report.html'}")
    return summary
