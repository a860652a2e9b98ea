"""Moves routes to the adapters that Postgres says are in service, and loads those at the provider.

A caller can make the gateway load only what Postgres already names.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from keryx.adapters import FOLLOW_SECONDS
from keryx.adapters.presence import Presence
from keryx.contracts.errors import KeryxError
from keryx.gateway.completions import Json
from keryx.gateway.errors import ApiError
from keryx.gateway.route import Route, Serving
from keryx.gateway.sharing import Sharing, UnsharedError
from keryx.store import adapters as store

log = logging.getLogger("keryx")


class Adapters:
    def __init__(self, routes: Mapping[str, Route], sharing: Sharing) -> None:
        self.pinned: dict[str, Route] = {}  # each live adapter, under its own name
        self._routes = routes
        self._sharing = sharing
        self._live: dict[store.Adapter, Serving] = {}
        self._reading = asyncio.Lock()  # so that an older answer never follows a newer

    async def follow(self) -> None:
        while self._sharing.database:
            await asyncio.sleep(FOLLOW_SECONDS)
            await self.refresh()

    async def refresh(self) -> None:
        """While Postgres is away, routes stay as they are."""
        async with self._reading:
            if self._sharing.database and self._sharing.is_up:
                with suppress(UnsharedError):
                    self._take(await self._sharing.ask(store.live(self._sharing.database.rows)))

    async def status(self, route: Route, *, settle: bool) -> Json:
        """With `settle`, the provider is first made to hold what it should, and no more."""
        database, host = self._sharing.database, route.upstream.host
        if database is None:
            message = "The gateway follows promotions only with KERYX_DATABASE_URL."
            raise ApiError(409, "no_database", message)
        await self.refresh()
        live = [adapter for adapter in self._live if adapter.route == route.name]
        try:
            if settle:
                await host.settle(live, await store.spent(database.rows, route.name))
            listed = (await host.listing()).entries
        except KeryxError as error:
            raise ApiError(502, "provider_refused", str(error)) from None
        return {
            "base": route.upstream.model,
            "root": listed.get(route.upstream.model, {}).get("root"),
            "loaded": [adapter.name for adapter in live if adapter.name in listed],
        }

    def _take(self, live: list[store.Adapter]) -> None:
        fitting = [a for a in live if a.route in self._routes and a.base == self._base_of(a)]
        if set(fitting) == self._live.keys():
            return
        self._live = {a: self._live.get(a) or self._serving(a) for a in fitting}
        self.pinned = {a.name: self._routes[a.route].pinned_to(s) for a, s in self._live.items()}
        promoted = {a.route: serving for a, serving in self._live.items() if a.state == "promoted"}
        for name, route in self._routes.items():
            if (serving := promoted.get(name)) is not route.serving:
                route.serving = serving
                log.info("The model %r is now %s", name, (serving or route).upstream.model)

    def _base_of(self, adapter: store.Adapter) -> str:
        return self._routes[adapter.route].upstream.model

    def _serving(self, adapter: store.Adapter) -> Serving:
        upstream = self._routes[adapter.route].upstream
        return Serving(upstream.for_model(adapter.name), Presence(upstream.host, adapter))
