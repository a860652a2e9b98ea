"""Reserved slots do not help an urgent job when processors are what is short. So a pool with such
a backlog briefly claims nothing else, for at most half of its time."""

import asyncio
from collections.abc import Callable

_HOLD_SECONDS = 0.4  # enough for a job of quick steps to come round again
_SHARE = 0.5
_MOST_SAVED_SECONDS = 2.0
_CROWDED_SECONDS = 2.0  # a flood moves from pool to pool in waves, with lulls between them


class RightOfWay:
    def __init__(self, on_release: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_release = on_release
        self._saved = _MOST_SAVED_SECONDS
        self._counted_at = self._loop.time()
        self._crowded_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_held(self) -> bool:
        return self._timer is not None

    def note_crowd(self) -> None:
        self._crowded_until = self._loop.time() + _CROWDED_SECONDS

    def take(self) -> None:
        """Starts or renews the hold, if the pool is crowded and has saved up enough time."""
        now = self._loop.time()
        if now > self._crowded_until:
            return
        self._saved = min(_MOST_SAVED_SECONDS, self._saved + _SHARE * (now - self._counted_at))
        self._counted_at = now
        cost = now + _HOLD_SECONDS - (self._timer.when() if self._timer else now)
        if self._saved >= cost:
            self._saved -= cost
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(_HOLD_SECONDS, self._release)

    def _release(self) -> None:
        self._timer = None
        self._on_release()
