"""The Brain, constructed and driven from Python."""

import copy
import os
import subprocess
import sys

import pytest
import speechbrain as sb
import torch

from dse_sb.data.complex_spectrum import ComplexSpectrumExtractor
from dse_sb.data.remixing import Remixer
from dse_sb.errors import SettingError
from dse_sb.models.recurrent import RecurrentAutoencoder
from dse_sb.models.speech_loss import SpeechLoss
from dse_sb.training.brain import DenoisingBrain
from dse_sb.training.optimizer import MuonAdamW
from tests.training.helpers import assert_equal_tensors

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def create_brain(brain_class=DenoisingBrain, **hparams):
    torch.manual_seed(0)
    extractor, model = ComplexSpectrumExtractor(16000), RecurrentAutoencoder(width=8, context_width=8, summary_width=2)
    parts = {"extractor": extractor, "model": model, "loss": SpeechLoss(extractor), "opt_class": MuonAdamW}
    brain = brain_class(hparams=parts | {"lr": 0.01, "device": "cpu"} | hparams)
    brain.on_fit_start()
    return brain


def create_batch(noise_gain=0.05):
    speech = 0.1 * torch.sin(torch.arange(4096) * torch.tensor([[0.1], [0.3]]))
    return {"speech": speech, "noise": noise_gain * torch.randn(2, 4096, generator=torch.Generator().manual_seed(1))}


def copy_weights(brain):
    return copy.deepcopy(brain.denoiser.state_dict())


def test_steps_lower_the_loss():
    brain = create_brain()
    losses = [brain.fit_batch(create_batch()) for _ in range(20)]
    assert losses[-1] < 0.75 * losses[0]


@pytest.mark.parametrize("opt_class", [MuonAdamW, torch.optim.Adam, lambda x, lr: torch.optim.AdamW(x, lr, fused=True)])
def test_non_finite_batch_leaves_no_trace(opt_class):
    brains = [create_brain(opt_class=opt_class) for _ in range(2)]
    for _ in range(2):
        assert brains[0].fit_batch(create_batch(torch.nan)).isnan()
        for brain in brains:
            assert brain.fit_batch(create_batch()).isfinite()
    assert_equal_tensors(*map(copy_weights, brains))


def test_step_reads_no_value_from_the_device(monkeypatch):
    brain = create_brain(remixer=Remixer(16000), state_carry_probability=0.5, ema_decay=0.9)
    brain.fit_batch(create_batch())
    # Only a CPU selects the rows that get a room.
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    for name in ("item", "tolist", "numpy", "nonzero", "__bool__", "__float__", "__int__"):
        monkeypatch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(f"Tensor.{name} was called"))
    loss = brain.fit_batch(create_batch())
    monkeypatch.undo()
    assert loss.isfinite()


def test_loss_scaling_does_not_change_the_update():
    plain, scaled = create_brain(), create_brain()
    scaled.scaler = torch.GradScaler("cpu", init_scale=1024)
    for brain in (plain, scaled):
        brain.fit_batch(create_batch())
        brain.fit_batch(create_batch(torch.inf))
    torch.testing.assert_close(copy_weights(scaled), copy_weights(plain))
    assert scaled.scaler.get_scale() == 512


def test_moving_average_follows_its_closed_form():
    brain = create_brain(ema_decay=0.15)
    parameter, expected = next(brain.denoiser.parameters()), 0
    for decay in (0, 0.1, 0.15, 0.15):
        brain.fit_batch(create_batch())
        expected = decay * expected + (1 - decay) * parameter.detach()
    weights = copy_weights(brain)
    with brain.use_validation_modules():
        torch.testing.assert_close(parameter.detach(), expected)
    assert_equal_tensors(copy_weights(brain), weights)


def test_tf32_is_off_although_speechbrain_turns_it_on():
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    create_brain()
    assert not torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
def test_gpu_precision_is_refused_on_a_cpu(precision):
    with pytest.raises(SettingError, match=f"{precision} needs a GPU"):
        create_brain(precision=precision)


def test_bf16_trains_on_a_cpu_without_its_instructions():
    code = (
        "from tests.training.test_brain import create_batch, create_brain\n"
        "assert create_brain(precision='bf16').fit_batch(create_batch()).isfinite()"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)


def test_hooks_of_a_subclass_receive_both_stages():
    stages = []

    class RecordingBrain(DenoisingBrain):
        def compute_forward(self, batch, stage):
            stages.append(stage)
            return super().compute_forward(batch, stage)

    brain = create_brain(RecordingBrain)
    brain.fit_batch(create_batch())
    brain.evaluate_batch(create_batch(), sb.Stage.VALID)
    assert stages == [sb.Stage.TRAIN, sb.Stage.VALID]


def test_module_without_an_optimizer_is_refused():
    with pytest.raises(SettingError, match="no optimizer trains critic"):
        create_brain(modules={"critic": torch.nn.Linear(1, 1)})


@pytest.mark.parametrize(("shape", "tolerance"), [((7,), 1e-6), ((6, 10), 2e-3), ((10, 6), 2e-3)])
def test_optimizer_equals_torch(shape, tolerance):
    torch.manual_seed(0)
    actual = torch.randn(shape, requires_grad=True)
    expected = actual.detach().clone().requires_grad_()
    if len(shape) == 1:
        reference = torch.optim.AdamW([expected], 0.05, (0.9, 0.98), weight_decay=0)
    else:
        reference = torch.optim.Muon([expected], 0.05, 0.03, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimizer = MuonAdamW([("weight", actual)], 0.05)
    for _ in range(3):
        actual.grad = expected.grad = torch.randn(shape)
        optimizer.step()
        reference.step()
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
@pytest.mark.parametrize("grad_accumulation_factor", [1, 2])
def test_cuda_graph_equals_eager_steps(precision, grad_accumulation_factor):
    options = {"precision": precision, "grad_accumulation_factor": grad_accumulation_factor, "ema_decay": 0.9}
    losses = []
    for cuda_graph in (False, True):
        brain = create_brain(device="cuda", cuda_graph=cuda_graph, state_carry_probability=1, **options)
        losses.append([])
        for brain.step in range(1, 25):
            brain.schedule.set_factor(1 / brain.step)
            losses[-1].append(float(brain.fit_batch(create_batch())))
    assert losses[1] == pytest.approx(losses[0], rel=0.03, nan_ok=True)
    assert losses[1][-1] < 0.99 * losses[1][0] or precision == "fp16"


@needs_gpu
def test_captured_pipeline_draws_anew():
    brain = create_brain(device="cuda", cuda_graph=True, remixer=Remixer(16000), room_target="conditioned")
    assert len({float(brain.prepare_batch(create_batch()).noisy.square().sum()) for _ in range(8)}) == 8
