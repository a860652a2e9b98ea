"""Finding the step that keeps killing its worker, among the neighbours that died with it.

Steps that have lost two workers are started one at a time, a moment apart, and a death in that
moment puts some blame on the one just started. One with any blame, or with more deaths, is a prime
suspect: it runs to its end with the worker to itself. Postgres fails a step at a blame of 3.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from keryx.store.steps import Overdue, Watch

_MOMENT = Watch(seconds=0.5, stake=1)
_ALONE = Watch(seconds=1e9, stake=2)
_BESIDE_SLOW_STEPS = Watch(seconds=10, stake=1)
_QUIET_SECONDS = 10  # for the worker's other steps to end


class Quarantine:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._open = asyncio.Event()
        self._open.set()

    async def wait_until_open(self) -> None:
        await self._open.wait()

    async def run_apart(
        self, suspect: Overdue, start: Callable[[Watch], Awaitable[list[asyncio.Task[None]]]]
    ) -> None:
        self._open.clear()
        try:
            watch = await self._make_room() if suspect.is_prime_suspect else _MOMENT
            if tasks := await start(watch):
                await asyncio.wait(tasks, timeout=watch.seconds)
        finally:
            self._open.set()

    async def _make_room(self) -> Watch:
        deadline = time.monotonic() + _QUIET_SECONDS
        while True:
            await asyncio.sleep(0.02)  # first of all, for a claim that had just passed the gate
            if not self._is_busy():
                return _ALONE
            if time.monotonic() > deadline:
                return _BESIDE_SLOW_STEPS
