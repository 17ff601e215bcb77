import copy
import math

import pytest
import torch

from dse_sb.data.complex_spectrum import ComplexSpectrumExtractor
from dse_sb.data.remixing import Remixer
from dse_sb.models.denoiser import Denoiser
from dse_sb.models.recurrent import RecurrentAutoencoder
from dse_sb.models.speech_loss import SpeechLoss
from dse_sb.training.optimizer import MuonAdamW
from dse_sb.training.step import Objective, TrainingStep


def create_step(device="cpu", use_cuda_graph=False, **objective_settings):
    torch.manual_seed(0)
    extractor = ComplexSpectrumExtractor(16000)
    denoiser = Denoiser(extractor, RecurrentAutoencoder(width=8, context_width=8, summary_width=2))
    objective = Objective(denoiser, SpeechLoss(extractor), **objective_settings).to(device)
    return TrainingStep(objective, MuonAdamW(objective.named_parameters(), 0.01), 1.0, use_cuda_graph)


def create_pair(device="cpu"):
    clean = 0.1 * torch.sin(torch.arange(4096) * torch.tensor([[0.1], [0.3]]))
    noise = 0.05 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(1))
    return (clean + noise).to(device), clean.to(device)


def test_steps_lower_the_loss():
    step = create_step()
    losses = [step(*create_pair(), 0.01) for _ in range(20)]
    assert losses[-1] < 0.75 * losses[0]


def test_non_finite_batch_changes_no_weight_and_training_continues():
    step, (noisy, clean) = create_step(state_carry_probability=1), create_pair()
    step(noisy, clean, 0.01)
    expected = copy.deepcopy(step.parameters)
    assert math.isnan(step(noisy * math.nan, clean, 0.01))
    torch.testing.assert_close(step.parameters, expected, atol=0, rtol=0)
    assert math.isfinite(step(noisy, clean, 0.01))


def test_state_dicts_continue_exactly():
    first, second = (create_step(remixer=Remixer(16000), state_carry_probability=1) for _ in range(2))
    first(*create_pair(), 0.01)
    second.objective.load_state_dict(copy.deepcopy(first.objective.state_dict()))
    second.optimizer.load_state_dict(copy.deepcopy(first.optimizer.state_dict()))
    for step in (first, second):
        torch.manual_seed(5)
        step(*create_pair(), 0.01)
    torch.testing.assert_close(first.parameters, second.parameters, atol=0, rtol=0)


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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graph_equals_eager_steps():
    steps = [create_step("cuda", use_cuda_graph, state_carry_probability=1) for use_cuda_graph in (False, True)]
    eager, graphed = ([step(*create_pair("cuda"), 0.01 / (1 + index)) for index in range(8)] for step in steps)
    assert graphed == pytest.approx(eager, rel=0.01)
