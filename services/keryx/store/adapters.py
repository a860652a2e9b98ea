"""Which adapter serves each route, which were tried, and which pipeline may try the next."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from keryx.contracts.encoding import dumps
from keryx.store.database import Database
from keryx.store.statements import Rows

ROW_DIGEST_BYTES = 8


class Adapter(NamedTuple):
    id: int
    route: str
    base: str
    name: str
    path: str
    state: str


async def live(rows: Rows) -> list[Adapter]:
    """Those in service, and those on trial."""
    return [Adapter(*row) for row in await rows("live_adapters")]


async def in_service(rows: Rows, route: str) -> Adapter | None:
    return next((a for a in await live(rows) if (a.route, a.state) == (route, "promoted")), None)


async def spent(rows: Rows, route: str) -> list[str]:
    """The names that a server may forget. The one before that in service stays, for a rollback."""
    return [name for (name,) in await rows("spent_adapters", route=route)]


async def history(database: Database, route: str | None, most: int) -> list[dict[str, Any]]:
    """The newest first."""
    return await database.records("adapter_history", route=route, most=most)


async def lease(database: Database, route: str, holder: int, seconds: float) -> bool:
    """Taking it ends the trials of its earlier holders, which can then promote nothing."""
    taken = await database.value("lease_pipeline", route=route, holder=holder, seconds=seconds)
    return bool(taken)


async def renew(database: Database, route: str, holder: int, seconds: float) -> None:
    await database.rows("renew_pipeline", route=route, holder=holder, seconds=seconds)


async def rows_seen(database: Database, route: str) -> set[bytes]:
    packed: bytes = await database.value("read_rows_seen", route=route)
    return {packed[at : at + ROW_DIGEST_BYTES] for at in range(0, len(packed), ROW_DIGEST_BYTES)}


async def keep_rows_seen(database: Database, route: str, digests: Collection[bytes]) -> None:
    await database.rows("keep_rows_seen", route=route, rows=b"".join(digests))


async def begin_trial(
    database: Database, route: str, holder: int, *, base: str, name: str, path: str
) -> Adapter | None:
    """None if the lease has passed to another."""
    begun = await database.rows(
        "begin_trial", route=route, holder=holder, base=base, name=name, path=path
    )
    return Adapter(*begun[0]) if begun else None


async def end_trial(
    database: Database,
    trial: Adapter,
    state: Literal["promoted", "rejected", "abandoned"],
    reason: str,
    report: Any = None,
    replaces: Adapter | None = None,
) -> bool:
    """False if it was abandoned or, for a promotion, if `replaces` is no longer in service."""
    ended = await database.rows(
        "end_trial",
        id=trial.id,
        state=state,
        reason=reason,
        report=dumps(report),
        replaces=replaces and replaces.id,
    )
    return bool(ended)


async def roll_back(database: Database, adapter: Adapter) -> None:
    await database.rows("roll_back_adapter", id=adapter.id)
