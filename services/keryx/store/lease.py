"""A process's row in `workers`. Its own thread writes it, so a busy event loop cannot stall it."""

import asyncio
import logging
import math
import os
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import psycopg

from keryx.contracts.encoding import dumps
from keryx.contracts.views import Offer
from keryx.store.database import Database, first_line

log = logging.getLogger("keryx")

_BEATS_PER_LEASE = 6


class Holding(NamedTuple):
    """A step that is running, or whose `outcome_unknown` a late result would settle."""

    job_id: str
    seq: int
    token: int


def new_worker_id() -> str:
    host = "".join(c for c in socket.gethostname() if c.isascii() and c.isprintable())[:40]
    return f"{host}-{os.getpid()}-{secrets.token_hex(3)}"  # fits an application_name


class Lease:
    def __init__(
        self,
        database: Database,
        id: str,
        roles: Sequence[str],
        offers: Sequence[Offer],
        seconds: float,
    ) -> None:
        self.id = id
        self.seconds = seconds
        self.claims: Counter[str] = Counter(from_kafka=0, from_postgres=0)
        # Called on the event loop with when the beat began, and the steps held in its name.
        self.on_beat: Callable[[float, list[Holding]], None] = lambda began, holdings: None
        self._database = database
        self._offers = offers
        targets = [offer.target for offer in offers]
        self._row = {"id": id, "roles": list(roles), "targets": targets, "lease": seconds}
        self._connection: psycopg.Connection[Any] | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._renewed = -math.inf

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._renewed < self.seconds

    @property
    def has_stopped(self) -> bool:
        return self._thread is not None and not self._thread.is_alive()

    async def start(self) -> None:
        offers = dumps(self._offers)
        versions = dict(await self._database.rows("register_versions", offers=offers))
        self._row["versions"] = [versions[offer.target] for offer in self._offers]
        try:
            await asyncio.to_thread(self._beat)
        except psycopg.Error as error:
            raise self._database.unreachable(error) from None
        await self._database.rows("register_offers", offers=offers, worker=self.id)
        loop = asyncio.get_running_loop()
        self._thread = threading.Thread(target=self._run, args=(loop,), daemon=True)
        self._thread.start()

    async def stop(self) -> None:
        """Gives the lease up, so that whatever is still held in its name is rescued at once."""
        self._stopping.set()
        if self._thread:
            await asyncio.to_thread(self._thread.join, 2)

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopping.wait(self.seconds / _BEATS_PER_LEASE):
            began = time.monotonic()
            try:
                holdings = self._beat()
            except psycopg.Error as error:
                self._disconnect()
                log.debug("A heartbeat failed: %s", first_line(error))
            else:
                loop.call_soon_threadsafe(self.on_beat, began, holdings)
        try:
            self._execute("retire_worker")
        except psycopg.Error as error:
            log.debug("The lease will have to run out: %s", first_line(error))
        self._disconnect()

    def _beat(self) -> list[Holding]:
        rows = self._execute("heartbeat").fetchall()
        self._renewed = time.monotonic()
        return [Holding(*row) for row in rows]

    def _execute(self, query: str) -> psycopg.Cursor[Any]:
        if self._connection is None:
            self._connection = psycopg.connect(**self._database.options)
        parameters = self._row | self.claims | {"pid": self._connection.info.backend_pid}
        return self._connection.execute(self._database.queries[query], parameters)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
