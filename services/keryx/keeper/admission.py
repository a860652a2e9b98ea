"""Starts queued jobs as places come free, and fails those that no worker can run."""

from keryx.bus.producer import Bus
from keryx.store import upkeep
from keryx.store.database import Database


async def admit(database: Database, bus: Bus) -> bool:
    starts = await upkeep.admit(database, bus.settings.max_active)
    bus.announce(starts)
    return len(starts) >= upkeep.BATCH


async def fail_unknown_jobs(database: Database, keeper: str, grace: float) -> bool:
    return await upkeep.fail_unknown_jobs(database, keeper, grace) >= upkeep.BATCH
