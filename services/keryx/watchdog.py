"""Finds a process that is alive but stuck, and ends it.

Its heartbeat would go on, while no claim, commit or cancel could. Once it is gone, its steps are
rescued, and one that blocks is found as any other that kills its worker.
"""

import asyncio
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NamedTuple

log = logging.getLogger("keryx")

_TICK = 0.5
_EVENT_LOOP = "the event loop"
_turns: set["Turn"] = set()


class Turn:
    """`with Turn(name)` encloses a piece of a loop's work that is always soon over."""

    __slots__ = ("name", "seconds")

    def __init__(self, name: str) -> None:
        self.name = name
        self.seconds = 0.0

    def __enter__(self) -> None:
        _turns.add(self)

    def __exit__(self, *failure: object) -> None:
        _turns.discard(self)


class Stall(NamedTuple):
    seconds: float
    name: str


class Watchdog:
    """Counts its own ticks, not the clock, so a suspend adds nothing."""

    def __init__(self, most_seconds: float, is_excused: Callable[[], bool]) -> None:
        self._most_seconds = most_seconds
        self._is_excused = is_excused  # a server is away, so loops rightly wait
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._unanswered = 0.0

    @property
    def longest_stall(self) -> Stall:
        if self._unanswered > 2 * _TICK:  # and so, only as a result, is every other loop
            return Stall(self._unanswered - _TICK, _EVENT_LOOP)
        return max((Stall(t.seconds, t.name) for t in _turns.copy()), default=Stall(0, ""))

    async def run(self) -> None:
        stopping = threading.Event()
        threading.Thread(target=self._watch, args=(stopping,), daemon=True).start()
        try:
            await asyncio.Future()
        finally:
            stopping.set()

    def _watch(self, stopping: threading.Event) -> None:
        while not stopping.wait(_TICK):
            is_excused = self._unanswered > 0 or self._is_excused()
            for turn in _turns.copy():
                turn.seconds = 0 if is_excused else turn.seconds + _TICK
            self._unanswered += _TICK
            if (stall := self.longest_stall).seconds > self._most_seconds:
                self._exit(stall.name)
            self._loop.call_soon_threadsafe(self._answer)

    def _answer(self) -> None:
        self._unanswered = 0

    def _exit(self, name: str) -> None:
        advice = ""
        if name == _EVENT_LOOP:
            where = "".join(traceback.format_stack(sys._current_frames()[self._loop_thread], 5))
            advice = f" Make blocking calls from a plain def, not an async one. It is at:\n{where}"
        message = "Exiting: %s has been stuck for KERYX_STUCK_SECONDS (%g).%s"
        log.error(message, name, self._most_seconds, advice)
        os._exit(1)
