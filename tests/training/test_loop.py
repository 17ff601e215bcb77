from types import SimpleNamespace

from dse_sb.training.loop import TrainingLoop
from dse_sb.training.progress import Progress, Schedule


def test_time_limit_that_passes_during_validation_is_saved_once():
    progress = Progress(epoch=1, epoch_step=4, step=4, elapsed_seconds=59, validated_step=4, scored_step=4)
    schedule = Schedule(peak_lr=1, warmup_steps=0, steps_per_epoch=4, number_of_epochs=10, time_limit_minutes=1)
    saved_seconds = []
    for _ in range(2):
        loop = TrainingLoop(
            range(4),
            progress,
            schedule,
            lambda: saved_seconds.append(progress.elapsed_seconds),
            SimpleNamespace(device="cpu"),
        )
        loop.start_time -= 2
        assert list(loop.iterate_epochs()) == []
    assert len(saved_seconds) == 1
    assert saved_seconds[0] >= 60
