"""Real processes, stopped by real signals. DSE_SB_KILL_COUNT sets the number of kills at random times."""

import itertools
import multiprocessing.forkserver
import os
import random
import signal

import pytest

from tests.training.helpers import (
    SMALL_RECURRENT_RUN,
    assert_equal_runs,
    read_progress,
    train_in_child,
    train_without_test,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

KILL_COUNT = int(os.environ.get("DSE_SB_KILL_COUNT", 6))
TIMEOUT_SECONDS = 300
# The recurrent recipe has the most state: Muon, the remixer's draws and the state carried between batches.
OVERRIDES = SMALL_RECURRENT_RUN | {"number_of_epochs": 2, "batch_size": 4, "ckpt_interval_minutes": 0.001}


@pytest.fixture(scope="module")
def context():
    context = multiprocessing.get_context("forkserver")
    # Each child then starts without importing torch again. A server that an earlier test started has other modules.
    multiprocessing.forkserver._forkserver._stop()
    context.set_forkserver_preload(["tests.training.helpers", "torch._dynamo"])
    return context


@pytest.fixture(scope="module")
def uninterrupted_run(context, corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    assert run_child(context, corpus, directory) == 0
    return directory


def run_child(context, corpus, directory, overrides=OVERRIDES, fatal_write_index=None, stop=None):
    """Return the exit code of a run. `stop(process)` is called once it has begun its first checkpoint."""
    started_event = context.Event()
    process = context.Process(
        target=train_in_child, args=(corpus, directory, overrides, started_event, fatal_write_index)
    )
    process.start()
    try:
        if stop:
            while process.is_alive() and not started_event.wait(0.05):
                pass
            stop(process)
        process.join(TIMEOUT_SECONDS)
        return process.exitcode
    finally:
        process.kill()


def test_runs_killed_at_random_times_end_with_the_same_weights(context, corpus, uninterrupted_run, tmp_path):
    generator, kill_count = random.Random(0), 0
    training_seconds = read_progress(uninterrupted_run)["elapsed_seconds"]

    def kill_at_random_time(process):
        process.join(generator.uniform(0, training_seconds / 2))
        process.kill()

    for run_index in itertools.count():
        directory, exit_code = tmp_path / str(run_index), None
        while exit_code != 0:
            stop = kill_at_random_time if kill_count < KILL_COUNT else None
            exit_code = run_child(context, corpus, directory, stop=stop)
            assert exit_code in {0, -signal.SIGKILL}
            kill_count += exit_code != 0
        assert_equal_runs(directory, uninterrupted_run)
        if kill_count >= KILL_COUNT:
            print(f"{kill_count} kills in {run_index + 1} runs")
            break


def test_kills_during_checkpoint_writes_lose_nothing(context, corpus, uninterrupted_run, tmp_path):
    # Without the timer, the writes are: the initial checkpoint, then best.ckpt and latest.ckpt of epoch 1.
    overrides = OVERRIDES | {"ckpt_interval_minutes": 60}
    for write_index in (0, 1, 1):
        assert run_child(context, corpus, tmp_path, overrides, write_index) == -signal.SIGKILL
        assert list(tmp_path.glob("checkpoints/.partial-*"))
    assert run_child(context, corpus, tmp_path, overrides) == 0
    assert_equal_runs(tmp_path, uninterrupted_run)
    assert not list(tmp_path.rglob(".partial-*"))


@pytest.mark.parametrize(("signal_number", "worker_count"), [(signal.SIGINT, 0), (signal.SIGTERM, 1)])
def test_signal_to_the_process_group_saves_and_exits(context, corpus, tmp_path, signal_number, worker_count):
    def send_signal(process):
        while not (tmp_path / "history.csv").exists() and process.is_alive():
            process.join(0.01)
        assert train_without_test(corpus, tmp_path) == 1, "the directory is locked"
        os.killpg(process.pid, signal_number)

    overrides = {"number_of_epochs": 10**6, "worker_count": worker_count}
    assert run_child(context, corpus, tmp_path, overrides, stop=send_signal) == 128 + signal_number
    progress = read_progress(tmp_path)
    assert progress["elapsed_seconds"] > progress["history"][-1]["elapsed_seconds"] + 0.0005
