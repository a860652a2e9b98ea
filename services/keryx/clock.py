"""Timeouts that count only the time for which this process was awake.

Closing a laptop's lid, or pausing a virtual machine, must not time out the steps inside it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

_TICK = 0.25
_LONGEST_GAP = 1.0  # between ticks; the rest of a longer gap was spent asleep


class _AwakeClock:
    def __init__(self) -> None:
        self._slept = 0.0
        self._ticked: float | None = None

    def now(self) -> float:
        real = time.monotonic()
        if self._ticked is not None:
            self._slept += max(0.0, real - self._ticked - _LONGEST_GAP)
            self._ticked = real
        return real - self._slept

    async def run(self) -> None:
        """Without this task there is no way to tell sleep, and the clock is a plain one."""
        self._ticked = time.monotonic()
        try:
            while True:
                await asyncio.sleep(_TICK)
                self.now()
        finally:
            self._ticked = None


awake = _AwakeClock()


class Alarm:
    """Calls back once, after so many waking seconds."""

    def __init__(self, seconds: float, ring: Callable[[], object]) -> None:
        self.due = awake.now() + seconds
        self._ring = ring
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def cancel(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        left = self.due - awake.now()
        if left > 0.001:
            self._timer = asyncio.get_running_loop().call_later(left, self._check)
        else:
            self._ring()


@asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
    """Like `asyncio.timeout`, in waking seconds."""
    async with asyncio.timeout(None) as limit:
        alarm = None if seconds is None else Alarm(seconds, lambda: limit.reschedule(0))
        try:
            yield limit
        finally:
            if alarm:
                alarm.cancel()
