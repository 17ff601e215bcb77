"""The Brain that trains every recipe. Subclass it, and name the subclass in `brain_class`, to change the method."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import speechbrain as sb
import torch
from torch import Tensor, nn

from dse_sb.data.batches import Batch
from dse_sb.data.mixtures import Mixture
from dse_sb.models.denoiser import Denoiser, call_model
from dse_sb.training.data_path import create_batch_pipeline
from dse_sb.training.devices import GraphedFunction, allow_tf32, create_run_options
from dse_sb.training.loop import ResumableBrain
from dse_sb.training.optimizer import create_optimizer, step_unless_skipped
from dse_sb.training.schema import get_defaults
from dse_sb.training.state import CarriedState, SourceWeights
from dse_sb.training.validation import convert_mixture


class DenoisingBrain(ResumableBrain):
    """Trains `hparams["model"]` on the features of `hparams["extractor"]` to lower `hparams["loss"]`.

    The arguments are SpeechBrain's. Any other key of a recipe that `hparams` lacks has its default.

    Attributes:
        denoiser: The extractor and the model, never wrapped or compiled: what validation scores and a run saves.
        pipeline: The dynamic items from `speech` and `noise` to the features.

    Example:
        >>> brain = DenoisingBrain(hparams={"extractor": extractor, "model": model, "loss": torch.nn.L1Loss()})
        >>> brain.on_fit_start()
        >>> loss = brain.fit_batch({"speech": speech, "noise": noise})  # each [batch, brain.segment_samples]
    """

    def __init__(
        self,
        modules: Mapping[str, nn.Module] | None = None,
        opt_class: Callable[..., torch.optim.Optimizer] | None = None,
        hparams: Mapping[str, Any] | None = None,
        run_opts: Mapping[str, Any] | None = None,
        checkpointer: Any = None,
    ) -> None:
        hparams = get_defaults() | dict(hparams or {})
        self.denoiser, loss = Denoiser(hparams["extractor"], hparams["model"]), hparams["loss"]
        hparams["sample_rate"] = self.denoiser.sample_rate
        is_module = isinstance(loss, nn.Module)
        modules = {"model": hparams["model"], **(modules or hparams["modules"])} | ({"loss": loss} if is_module else {})
        opt_class = opt_class or hparams.get("opt_class", torch.optim.AdamW)
        super().__init__(modules, opt_class, hparams, create_run_options(hparams | dict(run_opts or {})), checkpointer)
        self.loss_keys = list(inspect.signature(loss.forward if is_module else loss).parameters)[2:]
        self.segment_samples = self.denoiser.round_to_blocks(round(hparams["segment_seconds"] * hparams["sample_rate"]))
        self.pipeline = create_batch_pipeline(hparams, self.segment_samples, self.device)
        self.run_pipeline: Callable[[Batch], Batch] = self.pipeline
        self.carried_state = CarriedState(hparams["state_carry_probability"], self.device)
        self.checkpointer.add_recoverable("carried_state", self.carried_state)
        self.is_gradient_finite = torch.tensor(True, device=self.device)

    def prepare_batch(self, batch: Mapping[str, Tensor], stage: sb.Stage = sb.Stage.TRAIN) -> Batch:
        """Run the pipeline, which adds `noisy`, `clean`, `noisy_features` and `clean_features`, unless it has run."""
        if "noisy_features" in batch:
            return Batch(batch)
        batch = Batch(batch).to(self.device)
        return self.run_pipeline(batch) if stage == sb.Stage.TRAIN else self.pipeline(batch, is_training=False)

    def compute_forward(self, batch: Batch, stage: sb.Stage) -> Batch:
        """Return `enhanced_features`, float32 in the shape of `batch.noisy_features`, and the final `state`."""
        features = self.denoiser.pad_look_ahead(batch.noisy_features)
        with self.use_model_precision(stage):
            features, *state = call_model(self.modules.model, features, *self.create_initial_state(batch, stage))
        return Batch(enhanced_features=features[:, self.denoiser.look_ahead_blocks :].float(), state=state)

    def compute_objectives(self, predictions: Batch, batch: Batch, stage: sb.Stage) -> Tensor:
        """Return the scalar loss. Its parameters after the first two receive the keys that have their names."""
        values = batch | predictions
        further_arguments = {key: values[key] for key in self.loss_keys if key in values}
        loss = self.modules.loss if "loss" in self.modules else self.hparams.loss
        return loss(predictions.enhanced_features, batch.clean_features, **further_arguments)

    def fit_batch(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Train on `batch`, and return its loss, or NaN if it was skipped. The host does not wait for the device."""
        batch, should_step = self.prepare_batch(batch), self.is_update_due()
        self.on_fit_batch_start(batch, should_step)
        statistics = [buffer.clone() for buffer in self.running_statistics]
        with self.no_sync(not should_step):
            loss, predictions = self.run_backward(batch)
        is_valid = loss.isfinite()
        if should_step:
            self.optimizers_step()
            is_valid = is_valid & self.is_gradient_finite
        # BatchNorm has already updated its statistics in the forward pass.
        for buffer, previous in zip(self.running_statistics, statistics, strict=True):
            buffer.copy_(buffer.where(is_valid, previous))
        self.on_fit_batch_end(batch, predictions, loss, should_step)
        return loss.where(is_valid, torch.nan)

    def accumulate_gradient(self, batch: Batch) -> tuple[Tensor, Any]:
        """Add the gradient of `batch`, and return the loss and the predictions, both detached."""
        predictions = self.compute_forward(batch, sb.Stage.TRAIN)
        loss = self.compute_objectives(predictions, batch, sb.Stage.TRAIN)
        with allow_tf32(self.hparams.precision == "tf32"):
            self.scaler.scale(loss / self.grad_accumulation_factor).backward()
        if self.carried_state.tensors:
            self.carried_state.store(predictions["state"])
        return loss.detach(), predictions.detach() if isinstance(predictions, Batch | Tensor) else predictions

    def optimizers_step(self) -> None:
        """Clip the gradient and update the weights, unless the gradient is not finite."""
        self.run_update()
        self.optimizer_step += 1
        self.weight_average.update(self.optimizer_step)

    def update_weights(self) -> None:
        """Do the part of `optimizers_step` that a CUDA graph captures."""
        optimizers = list(self.freeze_optimizers(self.optimizers_dict).values())
        norms = []
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            norms.append(nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, foreach=True).to(self.device))
        # The norm alone decides, because it is equal on all ranks. A non-finite loss has a non-finite gradient.
        self.is_gradient_finite = torch.stack(norms).sum().isfinite()
        for optimizer in optimizers:
            step_unless_skipped(optimizer, ~self.is_gradient_finite)
            self.source_weights.apply_decay(optimizer)
            # A CUDA graph reads and writes the gradients at fixed addresses.
            optimizer.zero_grad(set_to_none=not self.uses_cuda_graph)
        self.scaler.update()

    def init_optimizers(self) -> None:
        """Create `optimizer` for the extractor, the model and the loss. Extend this to train further `modules`."""
        hparams = self.hparams
        self.optimizer = create_optimizer(self.opt_class, self.get_trained_modules(), hparams.lr, hparams.lr_factors)
        self.optimizers_dict = {"opt_class": self.optimizer}
        self.checkpointer.add_recoverable("optimizer", self.optimizer)

    def get_trained_modules(self) -> nn.Module:
        """Return what `optimizer` trains. Its parameters are named `denoiser.model.*`, `loss.*` and so on."""
        return nn.ModuleDict({"denoiser": self.denoiser, "loss": getattr(self.plain_modules, "loss", nn.Module())})

    def on_fit_start(self) -> None:
        """Create the optimizers, recover or initialize the state, and select eager steps or CUDA graphs."""
        decay = self.hparams.source_weight_decay if self.hparams.init_from else 0
        self.source_weights = SourceWeights(self.denoiser.parameters(), decay)
        self.checkpointer.add_recoverable("source_weights", self.source_weights)
        super().on_fit_start()
        layers = [layer for layer in self.modules.modules() if getattr(layer, "track_running_stats", False)]
        self.running_statistics = [buffer for layer in layers for buffer in layer.buffers()]
        self.run_backward: Callable[[Batch], tuple[Tensor, Any]] = self.accumulate_gradient
        self.run_update: Callable[[], None] = self.update_weights
        if self.uses_cuda_graph:
            self.run_backward = GraphedFunction(self.accumulate_gradient)
            if self.pipeline.is_capturable():
                self.run_pipeline = GraphedFunction(self.pipeline)
            if self.schedule.is_capturable and type(self).freeze_optimizers is sb.Brain.freeze_optimizers:
                self.run_update = GraphedFunction(self.update_weights)

    @torch.no_grad()
    def evaluate_batch(self, batch: Mapping[str, Tensor], stage: sb.Stage) -> Tensor:
        """Return the loss of `batch`, which has `noisy` and `clean`."""
        batch = self.prepare_batch(batch, stage)
        return self.compute_objectives(self.compute_forward(batch, stage), batch, stage)

    def evaluate_mixture(self, mixture: Mixture) -> tuple[float, Tensor]:
        """Return the loss of a validation mixture, and the waveform that the saved model makes of it."""
        stage, extractor = sb.Stage.VALID, self.denoiser.extractor
        batch = self.prepare_batch(convert_mixture(mixture, self.denoiser, self.segment_samples), stage)
        span = slice(extractor.delay_samples, extractor.delay_samples + len(mixture.noisy))
        if type(self) is not DenoisingBrain:
            # The hooks of a subclass may do more than the saved model.
            return float(self.evaluate_batch(batch, stage)), self.denoiser(batch.noisy[:, span], None, batch.dereverb)[
                0
            ]
        predictions = self.compute_forward(batch, stage)
        enhanced = extractor.synthesize_waveform(predictions.enhanced_features, batch.noisy)
        return float(self.compute_objectives(predictions, batch, stage)), enhanced[0, span]

    def create_initial_state(self, batch: Batch, stage: sb.Stage) -> tuple[Tensor, ...]:
        """Return the state in which the model starts `batch`, with its `dereverb` if the model takes one."""
        state = self.denoiser.create_model_state(len(batch.noisy_features))
        if stage == sb.Stage.TRAIN and self.carried_state.probability:
            state = self.carried_state.draw_state(state)
        return self.denoiser.set_dereverb(state, batch.get("dereverb"))

    @contextmanager
    def use_model_precision(self, stage: sb.Stage) -> Iterator[None]:
        """Apply `precision` in training. Features, losses and validation stay in float32."""
        is_tf32 = stage == sb.Stage.TRAIN and self.hparams.precision == "tf32"
        with self.training_ctx if stage == sb.Stage.TRAIN else nullcontext(), allow_tf32(is_tf32):
            yield
