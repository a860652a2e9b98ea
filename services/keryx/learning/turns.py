"""Keeps scoring to half of a worker's slots, and half of its calls to the model."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from keryx.runtime import DeferSignal, current_step
from keryx.settings import Settings

_SOONEST, _LATEST = 0.2, 10.0  # seconds until a step that found no room looks again


class Turns:
    def __init__(self, settings: Settings) -> None:
        self._free_slots = max(1, settings.concurrency // 2)
        # Calls queue for the model in order, so a real job's would wait behind all of these.
        self.at_the_model = asyncio.Semaphore(
            max(1, (settings.model_concurrency or settings.concurrency) // 2)
        )

    @contextmanager
    def slot(self) -> Iterator[None]:
        if not self._free_slots:
            seconds = min(_SOONEST + current_step().deferred_seconds / 2, _LATEST)
            raise DeferSignal(seconds, "Scoring has its share of this worker's slots.")
        self._free_slots -= 1
        try:
            yield
        finally:
            self._free_slots += 1


_of_workers: WeakKeyDictionary[asyncio.AbstractEventLoop, Turns] = WeakKeyDictionary()


def turns() -> Turns:
    """Those of the running step's worker, which all its agents share."""
    loop = asyncio.get_running_loop()
    if loop not in _of_workers:
        _of_workers[loop] = Turns(current_step().settings)
    return _of_workers[loop]
