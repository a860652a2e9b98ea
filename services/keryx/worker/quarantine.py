"""A step that has lost two workers may be what killed them, so it runs alone. If that worker
dies too, the step is to blame; its earlier neighbours, run alone in turn, are cleared."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from keryx.store.steps import Overdue

_QUIET_SECONDS = 2.0  # for the other steps to end
_ALONE_SECONDS = 10.0
# Past this many crashes a short time alone has proved nothing, and the limits above are lifted.
_LENIENT_CRASHES = 3
_FOR_EVER = 1e9


class Quarantine:
    def __init__(self, others: Collection[asyncio.Task[None]]) -> None:
        self._others = others
        self._open = asyncio.Event()
        self._open.set()

    @property
    def is_open(self) -> bool:
        return self._open.is_set()

    async def wait_until_open(self) -> None:
        await self._open.wait()

    async def run_alone(
        self, suspect: Overdue, start: Callable[[float], Awaitable[list[asyncio.Task[None]]]]
    ) -> None:
        lenient = (suspect.crashes or 0) <= _LENIENT_CRASHES
        self._open.clear()
        try:
            if self._others:
                await asyncio.wait(self._others, timeout=_QUIET_SECONDS if lenient else None)
            seconds = _ALONE_SECONDS if lenient else _FOR_EVER
            if tasks := await start(seconds):
                await asyncio.wait(tasks, timeout=seconds)
        finally:
            self._open.set()
