"""Lets one pipeline at a time work on a route."""

import asyncio
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from keryx.contracts.errors import KeryxError, RefusedError
from keryx.settings import Settings
from keryx.store import adapters as store
from keryx.store.database import Database

_WORKER_LEASES = 12  # training can keep a thread waiting far longer than a step does


@contextmanager
def leased(settings: Settings, route: str) -> Iterator[int]:
    """Yields the holder. One that stalls and loses the lease can no longer promote."""
    holder, seconds = random.SystemRandom().getrandbits(62), _WORKER_LEASES * settings.lease_seconds
    over = threading.Event()

    async def extend(by: float, *, is_new: bool = False) -> bool:
        database = Database(settings, "keryx adapters")
        try:
            if is_new:
                return await store.lease(database, route, holder, by)
            await store.renew(database, route, holder, by)
            return True
        finally:
            await database.close()

    def keep() -> None:
        while not over.wait(seconds / 6):
            with suppress(KeryxError):
                asyncio.run(extend(seconds))
        with suppress(KeryxError):
            asyncio.run(extend(0))

    if not asyncio.run(extend(seconds, is_new=True)):
        raise RefusedError(
            f"Another pipeline is at work on {route!r}. "
            f"If it was killed, try again in {seconds:g} s."
        )
    (keeping := threading.Thread(target=keep, daemon=True)).start()
    try:
        yield holder
    finally:
        over.set()
        keeping.join(2 * settings.connect_seconds)
