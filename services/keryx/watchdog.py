"""Ends a process whose event loop is blocked for good.

Its heartbeat would go on, while no timeout, cancel or commit could. Once it is gone, its steps are
rescued, and the one that blocks is found as any other that kills its worker.
"""

import asyncio
import logging
import os
import sys
import threading
import traceback

log = logging.getLogger("keryx")


class Watchdog:
    def __init__(self, most_seconds: float) -> None:
        self._most_seconds = most_seconds
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._unanswered = 0.0

    def tick(self, seconds: float) -> None:
        """Call from another thread. Ticks are counted, not the clock, so sleep adds nothing."""
        self._unanswered += seconds
        if self._unanswered > self._most_seconds + seconds:
            where = "".join(traceback.format_stack(sys._current_frames()[self._loop_thread], 5))
            log.error(
                "Exiting: the event loop has been blocked for KERYX_STUCK_SECONDS (%g). Make "
                "blocking calls from a plain def, not an async one. It is at:\n%s",
                self._most_seconds,
                where,
            )
            os._exit(1)
        self._loop.call_soon_threadsafe(self._answer)

    def _answer(self) -> None:
        self._unanswered = 0
