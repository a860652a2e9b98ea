"""Keeps an adapter in a server that forgets it at each restart."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from keryx.adapters.host import Host
from keryx.contracts.errors import RefusedError, UnreachableError
from keryx.store.adapters import Adapter

T = TypeVar("T")
log = logging.getLogger("keryx")

_TRUSTED_SECONDS = 30  # some servers answer to any name, and so never say that one is missing
_DOUBTED_SECONDS = 5
_TRIES = 3  # behind one address, the replica that loaded it need not get the next call


class NotLoadedError(RefusedError):
    """The server lacks the adapter, and does not take it."""


class Presence:
    def __init__(self, host: Host, adapter: Adapter) -> None:
        self.adapter = adapter
        self.is_behind_gateway = False  # which then does all this itself
        self._host = host
        self._checked_at = -math.inf
        self._next_check = 0.0
        self._refusal: str | None = None
        self._checking: asyncio.Task[None] | None = None

    async def call(
        self, send: Callable[[], Awaitable[T]], is_missing: Callable[[Exception], bool]
    ) -> T:
        """Sends, loading the adapter first or in between. Raises NotLoadedError."""
        failed_at = -math.inf
        for _ in range(_TRIES - 1):
            await self.ensure(failed_at)
            try:
                return await send()
            except Exception as error:
                if not is_missing(error):
                    raise
                failed_at = time.monotonic()
        await self.ensure(failed_at)
        return await send()

    async def ensure(self, failed_at: float = -math.inf) -> None:
        """Waits for the server only the first time, and after a call that found it missing."""
        must_wait = self._checked_at <= failed_at
        if must_wait or time.monotonic() > self._next_check:
            if self._checking is None or self._checking.done():
                self._checking = asyncio.create_task(self._check())
            if must_wait:
                await asyncio.shield(self._checking)
        if self._refusal:
            raise NotLoadedError(self._refusal)

    async def _check(self) -> None:
        stands = _DOUBTED_SECONDS
        try:
            listing = await self._host.listing()
            self.is_behind_gateway = listing.is_gateway
            if not listing.is_gateway and self.adapter.name not in listing.entries:
                await self._host.load(self.adapter)
                log.info("Loaded the adapter %s, which its server lacked", self.adapter.name)
            self._refusal, stands = None, _TRUSTED_SECONDS
        except UnreachableError:
            pass  # the call that follows says so
        except RefusedError as error:
            if self._refusal is None:
                log.warning("The adapter %s is out of service. %s", self.adapter.name, error)
            self._refusal = str(error)
        self._checked_at = time.monotonic()
        self._next_check = self._checked_at + stands
