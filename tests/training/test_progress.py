import pytest
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.training.progress import Progress, Schedule


def create_progress(step, steps_per_epoch=100, elapsed_seconds=0.0):
    epoch, epoch_step = divmod(step, steps_per_epoch)
    return Progress(epoch=epoch + 1, epoch_step=epoch_step, step=step, elapsed_seconds=elapsed_seconds)


@pytest.mark.parametrize(("step", "expected"), [(0, 0.1), (4, 0.5 * 0.996), (9, 0.991), (500, 0.5), (1000, 0)])
def test_warmup_then_linear_decay(step, expected):
    assert Schedule(2.0, 10, 100, 10, None).compute_lr(create_progress(step)) == pytest.approx(2 * expected)


def test_decay_follows_the_limit_that_comes_first():
    schedule = Schedule(1.0, 0, 100, 10, 2)
    assert schedule.compute_lr(create_progress(100, elapsed_seconds=90)) == pytest.approx(0.25)
    assert schedule.compute_lr(create_progress(900, elapsed_seconds=30)) == pytest.approx(0.1)
    assert schedule.compute_lr(create_progress(100, elapsed_seconds=500)) == 0


def test_warmup_takes_at_most_a_tenth_of_the_run():
    assert Schedule(1.0, 10_000, 100, 1, None).compute_lr(create_progress(10)) == pytest.approx(0.9)


@given(st.integers(1, 50), st.integers(1, 9), st.integers(0, 500))
def test_every_step_has_a_positive_learning_rate(steps_per_epoch, epoch_count, warmup_steps):
    schedule = Schedule(1.0, warmup_steps, steps_per_epoch, epoch_count, None)
    steps = range(steps_per_epoch * epoch_count)
    assert all(0 < schedule.compute_lr(create_progress(step, steps_per_epoch)) <= 1 for step in steps)
    assert schedule.compute_fraction(Progress(epoch=epoch_count, epoch_step=steps_per_epoch)) == 1
