"""The model that adapters are promoted on, and the server that holds them."""

from dataclasses import dataclass

from keryx.adapters.host import Host
from keryx.contracts.errors import RefusedError, UsageError, did_you_mean
from keryx.models.clients import key_for
from keryx.settings import Settings
from keryx.store import adapters as store
from keryx.store.database import Database


@dataclass(frozen=True)
class Serving:
    """Behind a gateway, that does the loading, as only it has the server's address and key."""

    route: str
    base: str  # the server's name for the model
    weights: str | None  # where the server says that it got the model
    host: Host
    is_gateway: bool

    @classmethod
    async def find(cls, settings: Settings, route: str | None) -> "Serving":
        if settings.model_url is None:
            raise UsageError("Set KERYX_MODEL_URL to the gateway or model server of the workers.")
        url = settings.model_url.rstrip("/")
        host = Host(url, key_for(url, settings))
        entries, is_gateway = await host.listing()
        models = [name for name, entry in entries.items() if not entry.get("parent")]
        route = route or settings.model or (models[0] if len(models) == 1 else None)
        if route is None or route not in models:
            what = f"There is no model {route!r}.{did_you_mean(route, models)} " if route else ""
            raise UsageError(f"{what}Name one with --model: {', '.join(models)}.")
        known = await host.of_gateway(route, settle=False) if is_gateway else entries[route]
        return cls(
            route, known["base"] if is_gateway else route, known.get("root"), host, is_gateway
        )

    async def in_service(self, database: Database) -> store.Adapter | None:
        """The route's promoted adapter, even if it is for a model that the route no longer has."""
        return await store.in_service(database.rows, self.route)

    async def loaded(self) -> set[str]:
        if self.is_gateway:
            return set((await self.host.of_gateway(self.route, settle=False))["loaded"])
        return set((await self.host.listing()).entries)

    async def settle(self, database: Database) -> None:
        """Has the server load what is in service or on trial, and unload what is spent."""
        live = await store.live(database.rows)
        wanted = [a for a in live if (a.route, a.base) == (self.route, self.base)]
        if self.is_gateway:
            await self.host.of_gateway(self.route, settle=True)
        else:
            await self.host.settle(wanted, await store.spent(database.rows, self.route))
        if missing := {adapter.name for adapter in wanted} - await self.loaded():
            advice = "Give the gateway this command's KERYX_DATABASE_URL and KERYX_NAMESPACE."
            raise RefusedError(
                f"The server does not list {', '.join(sorted(missing))}. {advice * self.is_gateway}"
            )
