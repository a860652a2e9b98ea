"""What a run does apart from its arithmetic, which needs no torch."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from keryx.contracts.errors import KeryxError, UsageError
from keryx.training.pacing import Pace
from keryx.training.run_folder import Progress, claimed
from keryx.training.trainer import TrainOptions, train


@pytest.fixture
def options(tmp_path):
    return TrainOptions(tmp_path / "data.jsonl", tmp_path / "out", batch_size=1)


def checkpoint(folder, step):
    (folder.checkpoints / f"checkpoint-{step}").mkdir(parents=True)


def test_without_the_extra_the_message_says_how_to_get_it(options, monkeypatch):
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant")]
    options.data.write_text(json.dumps({"messages": turns}))
    monkeypatch.setitem(sys.modules, "trl", None)
    with pytest.raises(UsageError, match="uv sync --extra train"):
        train(options)
    assert not options.out.exists()


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_a_bound_that_is_no_bound_is_refused(value):
    with pytest.raises(UsageError, match="--max-minutes"):
        TrainOptions(Path("a"), Path("b"), max_minutes=value)


def test_a_run_resumes_from_its_last_whole_checkpoint_and_only_as_itself(options):
    with claimed(replace(options, rank=2), "other rows", None):
        pass  # it came to nothing, so it binds nobody
    with claimed(options, "rows", None) as folder:
        for step in (3, 5):
            checkpoint(folder, step)
            folder.keep(Progress(steps=step))
        checkpoint(folder, 7)  # killed while writing it
        with pytest.raises(KeryxError, match="Another"), claimed(options, "rows", None):
            pass
    with claimed(replace(options, data=Path("renamed")), "rows", None) as folder:
        assert folder.checkpoint.name == "checkpoint-5"
        assert not (folder.checkpoints / "checkpoint-3").exists()
    for other, rows, words in [
        (options, "other rows", "other data"),
        (replace(options, rank=8), "rows", "--rank 16"),
        (replace(options, max_minutes=1), "rows", "no --max-minutes"),
    ]:
        with pytest.raises(UsageError, match=f"run with {words}\\."), claimed(other, rows, None):
            pass


def test_a_folder_of_other_things_is_left_alone(options):
    options.out.mkdir()
    (options.out / "README.md").touch()
    with pytest.raises(UsageError, match="not empty"), claimed(options, "rows", None):
        pass
    assert [file.name for file in options.out.iterdir()] == ["README.md"]


@pytest.mark.parametrize("spent", [0, 33])
def test_the_time_bound_holds_over_resumptions_and_the_rate_falls_towards_it(options, spent):
    clock = iter(range(0, 1000, 7))
    pace = Pace(
        replace(options, max_minutes=1), 10, Progress(seconds=spent), print, lambda: next(clock)
    )
    rates = []
    while not pace.should_stop:
        rates.append(pace.learning_rate)
        pace.end_step()
    assert 53 < pace.progress.seconds <= 60
    assert pace.should_save
    assert rates == sorted(rates, reverse=True)
    assert 0 < rates[-1] < options.learning_rate / 4
