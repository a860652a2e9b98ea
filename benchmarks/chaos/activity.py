"""Which steps are running right now, going by the ledger, so that faults can be aimed at them."""

import threading
import time
from typing import Any, NamedTuple

from benchmarks.chaos.workload import has_effect, place_of
from benchmarks.harness.ledger import LedgerReader


class Running(NamedTuple):
    pid: int
    has_effect: bool


class Activity:
    def __init__(self, ledger: LedgerReader) -> None:
        self._ledger = ledger
        self._attempts: list[dict[str, Any]] = []
        self._lock = threading.Lock()

    def now(self) -> list[Running]:
        """The attempts that have begun, and whose stated time is not up."""
        with self._lock:
            self._attempts += [e for e in self._ledger.new_entries() if e["what"] == "attempt"]
            self._attempts = [entry for entry in self._attempts if entry["until"] > time.time()]
            return [Running(e["pid"], has_effect(place_of(e["link"]))) for e in self._attempts]
