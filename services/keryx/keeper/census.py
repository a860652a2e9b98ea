"""The fleet's backlog as gauges. Every keeper reports the same, so query them with `max`."""

import time
from collections.abc import Iterable

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from keryx import metrics
from keryx.store import reading
from keryx.store.database import Database

SECONDS = 5
_STALE_SECONDS = 6 * SECONDS  # without Postgres, no figure is better than an old one
_GAUGES = {
    "steps": ("Steps that have not ended.", ["role", "state"]),
    "oldest_ready_step_seconds": ("How long the oldest ready step has waited.", ["role"]),
    "jobs": ("Jobs that are queued or running.", ["target", "status"]),
    "open_waits": ("Questions that nobody has answered.", ["reason"]),
    "oldest_wait_seconds": ("How long the oldest open wait has stood.", ["reason"]),
    "outbox": ("What is still to be published.", ["kind", "state"]),
    "workers": ("Processes with a live lease.", ["role"]),
}


class Census(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._rows: list[tuple[str, list[str], float]] = []
        self._taken = 0.0
        REGISTRY.register(self)

    async def take(self) -> bool:
        offers = await reading.offers(self._database)
        roles = {role for offer in offers for role in offer.roles}
        metrics.start_keeper_series(
            roles, [o.target for o in offers if not o.target.startswith("score:")]
        )
        self._rows, self._taken = await reading.census(self._database), time.monotonic()
        return False

    def collect(self) -> Iterable[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"keryx_{name}", meaning, labels=labels)
            for name, (meaning, labels) in _GAUGES.items()
        }
        if time.monotonic() - self._taken < _STALE_SECONDS:
            for name, labels, value in self._rows:
                gauges[name].add_metric(labels, value)
        return gauges.values()
