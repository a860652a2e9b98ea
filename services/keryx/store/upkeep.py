"""What a keeper asks of Postgres. Each call does a bounded amount of work."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from keryx.contracts.messages import Announcement
from keryx.store.database import Database

OutboxKind = Literal["result", "events", "letter", "webhook"]
BATCH = 500


class Rescue(NamedTuple):
    step: Announcement
    node: str
    worker: str
    state: str
    started: float


class Outgoing(NamedTuple):
    id: int
    job_id: str | None
    body: str | None  # None: what it referred to has been deleted
    trace: dict[str, Any] | None
    tries: int


async def admit(database: Database, max_active: int) -> list[Announcement]:
    rows = await database.rows("admit_jobs", max_active=max_active, most=BATCH)
    return [Announcement(*row) for row in rows]


async def fire_timers(database: Database) -> list[Announcement]:
    return [Announcement(*row) for row in await database.rows("fire_timers", most=BATCH)]


async def expire_waits(database: Database) -> int:
    return int(await database.value("expire_waits", most=BATCH))


async def rescue(database: Database, keeper: str) -> list[Rescue]:
    rows = await database.rows("rescue_steps", keeper=keeper, most=BATCH)
    return [Rescue(Announcement(*row[:5]), *row[5:]) for row in rows]


async def fail_unknown_jobs(database: Database, keeper: str, grace: float) -> int:
    await database.rows("review_offers", keeper=keeper)
    await database.rows("adopt_stranded_steps", keeper=keeper, most=BATCH)
    return int(await database.value("fail_unknown_jobs", grace=grace, most=BATCH))


async def apply_retention(database: Database, seconds: float) -> int:
    """Returns how many jobs and letters went."""
    removed = await database.value(
        "apply_retention", seconds=seconds, most_jobs=BATCH, most_steps=10 * BATCH
    )
    return int(removed)


async def claim_outbox(
    database: Database, kind: OutboxKind, *, seconds: float, most: int, payload_bytes: int = 0
) -> list[Outgoing]:
    """The rows come back, to any keeper, unless they are cleared within the seconds."""
    ids = await database.column("claim_outbox", kind=kind, seconds=seconds, most=most)
    if not ids:
        return []
    rows = await database.rows("read_outbox", ids=ids, payload_bytes=payload_bytes)
    return [Outgoing(*row) for row in rows]


async def clear_outbox(database: Database, rows: Sequence[Outgoing]) -> None:
    if rows:
        await database.rows("clear_outbox", ids=list({row.id for row in rows}))


async def postpone_outbox(database: Database, rows: Sequence[Outgoing], seconds: float) -> None:
    if rows:
        await database.rows("postpone_outbox", ids=[row.id for row in rows], seconds=seconds)
