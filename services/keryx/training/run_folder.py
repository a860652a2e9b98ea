"""The folder of a training run: which run it holds, how far that came, and in the end its adapter.

`training.json` is replaced in one step, and names a checkpoint only once that is whole. So a kill
at any moment leaves a run that can be resumed.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded.files import try_lock, write_private
from keryx.training.options import Trained, TrainOptions

_RECORD, _LOCK = "training.json", ".training.lock"
_ADVICE = "Delete it, or choose another --out."


class Progress(BaseModel):
    steps: int = 0
    tokens: int = 0
    seconds: float = 0
    has_ended: bool = False  # no step is left, or no time
    loss_before: float | None = None


class _Record(BaseModel):
    run: dict[str, Any]
    progress: Progress = Progress()
    result: Trained | None = None


class RunFolder:
    def __init__(self, path: Path, record: _Record) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self._record = record

    @property
    def progress(self) -> Progress:
        """As of the checkpoint."""
        return self._record.progress.model_copy()

    @property
    def checkpoint(self) -> Path | None:
        steps = self._record.progress.steps
        return self.checkpoints / f"checkpoint-{steps}" if steps else None

    @property
    def result(self) -> Trained | None:
        result = self._record.result
        return result and replace(result, adapter=self.path)  # the folder may have been moved

    def keep(self, progress: Progress) -> None:
        """Once the checkpoint of its step has been written."""
        self._record.progress = progress.model_copy()
        self._write()
        for other in self.checkpoints.glob("checkpoint-*"):
            if other != self.checkpoint:
                shutil.rmtree(other)

    def finish(self, result: Trained) -> None:
        self._record.result = result
        self._write()
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def _write(self) -> None:
        write_private(self.path / _RECORD, self._record.model_dump_json(indent=2))


@contextmanager
def claimed(options: TrainOptions, data: str, held_out: str | None) -> Iterator[RunFolder]:
    """The folder, for this process alone. `data` and `held_out` are digests of the rows."""
    path = options.out.absolute()
    run = asdict(options) | {"data": data, "held_out": held_out}
    del run["out"]
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not (path / _LOCK).exists() and not (path / _RECORD).exists() and any(path.iterdir()):
            raise UsageError(f"{path} is not empty, and holds no run of `keryx train`. {_ADVICE}")
        lock = try_lock(path / _LOCK)
    except OSError as error:
        raise UsageError(f"{path} cannot be the adapter's folder: {error.strerror}.") from None
    if lock is None:
        raise KeryxError(f"Another `keryx train` is at work in {path}.")
    with lock:
        yield RunFolder(path, _record_of(run, path))


def _record_of(run: dict[str, Any], path: Path) -> _Record:
    try:
        record = _Record.model_validate_json((path / _RECORD).read_bytes())
    except FileNotFoundError:
        return _Record(run=run)
    except (OSError, ValueError):
        raise UsageError(f"{path} has a {_RECORD} that cannot be read. {_ADVICE}") from None
    if changes := [_in_words(n, record.run.get(n)) for n in run if run[n] != record.run.get(n)]:
        state = "a finished" if record.result else "an unfinished"
        raise UsageError(f"{path} holds {state} run with {', '.join(changes)}. {_ADVICE}")
    return record


def _in_words(name: str, was: Any) -> str:
    flag = f"--{name.replace('_', '-')}"
    if was is None:
        return f"no {flag}"
    return {"data": "other data", "held_out": "other held-out rows"}.get(name, f"{flag} {was}")
