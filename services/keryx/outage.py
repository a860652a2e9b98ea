"""Backing off from a server that is down, with one log line at each end of the outage."""

import logging
import random
import threading
import time

log = logging.getLogger("keryx")


def backoff(failures: int, first: float, most: float) -> float:
    """Seconds before the next try: doubling, with jitter so that a fleet does not act as one."""
    return min(most, first * 2.0 ** min(failures, 30)) * random.uniform(0.5, 1)


class Outage:
    def __init__(self, server: str) -> None:
        self._server = server
        self._since: float | None = None
        self._lock = threading.Lock()

    @property
    def is_on(self) -> bool:
        return self._since is not None

    def begin(self, cause: str) -> None:
        with self._lock:
            if self._since is None:
                self._since = time.monotonic()
                log.warning(
                    "%s is unreachable (%s); retrying until it is back", self._server, cause
                )

    def end(self) -> None:
        if self._since is None:
            return
        with self._lock:
            if self._since is not None:
                log.warning("%s is back after %.1f s", self._server, time.monotonic() - self._since)
                self._since = None
