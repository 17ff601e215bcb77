"""A run from its recipe to its test scores, and a preview of its first batch."""

import dataclasses
import importlib.util
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from dse_sb.audio import write_audio
from dse_sb.corpora import Corpus
from dse_sb.data.mixtures import Mixture
from dse_sb.errors import ModelError, SettingError
from dse_sb.evaluation import evaluate_mixtures, format_summary
from dse_sb.evaluation.metrics import resolve_metric
from dse_sb.inference import Enhancer
from dse_sb.inference.export import write_model_graph
from dse_sb.inference.model_settings import has_external_class, read_model_settings
from dse_sb.processes import count_local_cores
from dse_sb.training import corpus as corpora
from dse_sb.training.brain import DenoisingBrain
from dse_sb.training.checkpoints import AtomicCheckpointer
from dse_sb.training.construction import create_brain
from dse_sb.training.data_path import create_loader, create_mixtures
from dse_sb.training.devices import retain_freed_memory, select_backend, select_device
from dse_sb.training.distributed import call_on_main, gather_objects, get_rank, get_world_size, join_process_group
from dse_sb.training.recipe import Recipe
from dse_sb.training.run_directory import (
    CHECKPOINT_DIRECTORY_NAME,
    check_limits,
    open_run_directory,
    read_history,
    read_trained_config,
    write_run_record,
)
from dse_sb.training.validation import LOSS

logger = logging.getLogger(__name__)

CORES_PER_CPU_WORKER, MAX_AUTOMATIC_WORKER_COUNT = 6, 16
DEBUG_EPOCH_COUNT, DEBUG_STEP_COUNT, DEBUG_UTTERANCE_COUNT = 2, 2, 2


def run_training(recipe: Recipe) -> dict[str, Any] | None:
    """Start or continue the run that `recipe` describes, test its best model, and print the scores.

    Returns:
        The test summary on rank 0, and None on other ranks.
    """
    settings = recipe.settings
    corpora.check_directories(settings)
    if settings["tensorboard"] and not importlib.util.find_spec("tensorboard"):
        raise SettingError("tensorboard is true, but that package is not installed; install dse-sb[tensorboard]")
    with ExitStack() as stack:
        # Arithmetic on subnormal numbers is many times slower. Threads inherit the mode, so it is set first.
        torch.set_flush_denormal(True)
        stack.callback(torch.set_flush_denormal, False)
        with join_process_group(select_backend(select_device(settings["device"]))):
            if get_rank() > 0:
                logging.getLogger("dse_sb.training").setLevel(logging.ERROR)
            world_size = get_world_size()
            directory = recipe.get_output_directory(world_size)
            if settings["debug"]:
                directory = Path(call_on_main(lambda: stack.enter_context(TemporaryDirectory(prefix="dse-sb-debug-"))))
            if settings["init_from"] == str(directory / "model"):
                raise SettingError("init_from is this run's own model directory; choose another output_directory")
            checkpointer = AtomicCheckpointer(directory / CHECKPOINT_DIRECTORY_NAME)
            brain = create_brain(recipe, checkpointer, call_on_main(lambda: read_trained_config(directory)))
            call_on_main(lambda: stack.enter_context(open_run_directory(directory, recipe, world_size)))
            corpus = call_on_main(lambda: corpora.load_corpus(recipe, directory / "manifests"))
            responses = call_on_main(lambda: corpora.load_room_responses(settings))
            call_on_main(lambda: corpora.check_held_out_rows(corpus, responses, directory))
            if not settings["test_only"]:
                train_brain(brain, recipe, corpus, responses, directory)
            if get_rank() > 0:
                return None
        summary = evaluate_best_model(brain.hparams.__dict__, corpus, responses, directory)
        if corpus.is_demo:
            logger.warning(corpora.DEMO_NOTICE)
        return summary


def train_brain(
    brain: DenoisingBrain, recipe: Recipe, corpus: Corpus, responses: corpora.Splits | None, directory: Path
) -> None:
    """Record the run's settings, train to a limit, and leave the best model in `directory/model`."""
    hparams, rank, world_size = brain.hparams.__dict__, get_rank(), get_world_size()
    worker_count, is_cpu = hparams["worker_count"], brain.device == "cpu"
    if worker_count is None:
        # On a CPU, the workers compete with the model for cores.
        free_core_count = count_local_cores() // CORES_PER_CPU_WORKER if is_cpu else count_local_cores() - 2
        worker_count = 0 if brain.debug else max(0, min(free_core_count, MAX_AUTOMATIC_WORKER_COUNT))
    if brain.debug:
        hparams.update(number_of_epochs=DEBUG_EPOCH_COUNT, valid_utterance_limit=DEBUG_UTTERANCE_COUNT)
    loader = create_loader(
        hparams,
        corpus,
        brain.segment_samples,
        responses,
        worker_count=worker_count,
        rank=rank,
        world_size=world_size,
        pin_memory=not is_cpu,
        max_step_count=DEBUG_STEP_COUNT * hparams["grad_accumulation_factor"] if brain.debug else None,
    )
    mixtures = create_mixtures(hparams, corpus, "valid", hparams["valid_utterance_limit"], responses)
    if state := brain.checkpointer.newest_state:
        check_limits(hparams, state["progress"], directory)
    metric_name = LOSS if hparams["valid_metric"] == LOSS else resolve_metric(hparams["valid_metric"]).name
    details = {
        "seed": hparams["seed"],
        "device": brain.device,
        "worker_count": worker_count,
        "valid_metric": metric_name,
    }
    details |= {"world_size": world_size, "is_demo": corpus.is_demo, "manifest_checksums": corpus.checksums}
    call_on_main(lambda: write_run_record(directory, recipe, **details, model_config=hparams["model_config"]))
    call_on_main(lambda: corpora.record_trained_rows(corpus, responses, directory))
    parameter_count = sum(parameter.numel() for parameter in brain.denoiser.parameters())
    logger.info(
        "Training %s (%s parameters) on %s, %d steps an epoch, in %s",
        *(recipe.path.stem, f"{parameter_count:,}", brain.device, len(loader), directory),
    )
    retain_freed_memory()
    valid_checksums = sorted(checksum for name, checksum in corpus.checksums.items() if "valid" in name)
    valid_set = [mixtures[index] for index in range(rank, len(mixtures), world_size)]
    brain.fit_to_limit(loader, valid_set, directory, " ".join([metric_name, *valid_checksums]))
    if skipped_paths := set().union(*gather_objects(set(loader.skipped_files))):
        logger.warning("Unusable training files that were skipped: %d", len(skipped_paths))
    logger.info("The best model is from epoch %d.", brain.progress.best_epoch)


def evaluate_best_model(
    hparams: dict[str, Any], corpus: Corpus, responses: corpora.Splits | None, directory: Path
) -> dict[str, Any]:
    """Score `directory/model` on the test split, write `directory/test`, and print and return the summary.

    A fine-tuned model is scored beside its source, and once more on other noise, in `test/other_noise`.
    """
    model_directory, test_directory, source = directory / "model", directory / "test", hparams["init_from"]
    settings = read_model_settings(model_directory)
    if not hparams["debug"] and not settings.graph_checksum:
        # With the graph, enhancement starts without importing torch. The directory is complete without it.
        try:
            if settings.is_spectral or not has_external_class(settings.config):
                write_model_graph(model_directory, trust_model_code=True)
        except (ModelError, ImportError) as error:
            logger.warning("The model has no ONNX graph and will run on torch: %s", error)
    limit = DEBUG_UTTERANCE_COUNT if hparams["debug"] else None
    mixtures = create_mixtures(hparams, corpus, "test", limit, responses)
    try:
        baseline_models = {"source": read_model_settings(source).directory} if source else None
    except ModelError as error:
        logger.warning("The source model is not tested: %s", error)
        baseline_models = None
    # The model directories name only classes that the recipe has already imported.
    options = {"metrics": hparams["test_metrics"], "baseline_models": baseline_models, "trust_model_code": True}
    summary = evaluate_mixtures(mixtures, model_directory, test_directory, history=read_history(directory), **options)
    print(format_summary(summary))
    if source:
        other_corpus = dataclasses.replace(corpus, noise=corpora.load_other_noise(hparams, directory / "manifests"))
        other_mixtures = create_mixtures(hparams | {"evaluate_degradations": False}, other_corpus, "test", limit)
        other_summary = evaluate_mixtures(other_mixtures, model_directory, test_directory / "other_noise", **options)
        print(f"\nOn other noise ({hparams['other_noise_directory'] or 'the demo noise'}):")
        print(format_summary(other_summary))
    if hparams["write_test_audio"]:
        write_mixtures(mixtures, model_directory, test_directory / "audio")
    if not hparams["debug"]:
        print(f"Model: {model_directory}\nReport: {test_directory / 'report.html'}")
    return summary


def write_mixtures(mixtures: Sequence[Mixture], model_directory: Path, directory: Path) -> None:
    """Write each mixture, its target and its enhanced form to `directory/{noisy,clean,enhanced}/NAME.wav`."""
    enhancer = Enhancer.from_pretrained(model_directory, trust_model_code=True)
    names: set[str] = set()
    for index, mixture in enumerate(mixtures):
        # A manifest's ID may be any text.
        name = "".join(character if character.isalnum() or character in "-_." else "_" for character in mixture.name)
        name = f"{name}-{index}" if name.lower() in names or name.startswith(".") else name
        names.add(name.lower())
        enhanced = enhancer.enhance_waveform(mixture.noisy, enhancer.sample_rate)
        for side, waveform in (("noisy", mixture.noisy), ("clean", mixture.clean), ("enhanced", enhanced)):
            write_audio(directory / side / f"{name.lstrip('.')}.wav", waveform, enhancer.sample_rate, "FLOAT")


def write_preview(recipe: Recipe, output_directory: Path) -> int:
    """Write `NN_noisy.wav` and `NN_clean.wav` for each row of the first batch, and return the number of rows."""
    if output_directory.exists() and any(output_directory.iterdir()):
        raise SettingError(f"{output_directory} is not empty; choose another output directory")
    corpora.check_directories(recipe.settings)
    brain = create_brain(recipe)
    with TemporaryDirectory() as manifest_directory:
        corpus = corpora.load_corpus(recipe, Path(manifest_directory))
    brain.train_set = create_loader(
        vars(brain.hparams), corpus, brain.segment_samples, corpora.load_room_responses(recipe.settings)
    )
    batch = next(brain.load_batches(epoch=1, first_step=0)).to("cpu")
    for side in ("noisy", "clean"):
        for index, (waveform, length) in enumerate(zip(batch[side].numpy(), batch.lengths, strict=True), 1):
            path = output_directory / f"{index:02d}_{side}.wav"
            write_audio(path, waveform[:length], brain.denoiser.sample_rate, "FLOAT")
    return len(batch.lengths)
