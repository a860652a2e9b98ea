"""Removes jobs that ended long ago, a bounded batch at a time."""

from keryx.store import upkeep
from keryx.store.database import Database


async def apply_retention(database: Database, days: float) -> bool:
    return days > 0 and await upkeep.apply_retention(database, days * 86_400) > 0
