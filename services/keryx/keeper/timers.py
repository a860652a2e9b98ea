"""One timer for retries, deferrals and answered waits; and the expiry of waits."""

from keryx.bus.producer import Bus
from keryx.store import upkeep
from keryx.store.database import Database


async def fire_timers(database: Database, bus: Bus) -> bool:
    due = await upkeep.fire_timers(database)
    bus.announce(due)
    return len(due) >= upkeep.BATCH


async def expire_waits(database: Database) -> bool:
    return await upkeep.expire_waits(database) >= upkeep.BATCH
