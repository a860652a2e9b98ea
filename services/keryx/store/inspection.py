"""Read-only questions about the database itself, and about work that nobody may be doing."""

from typing import NamedTuple

from keryx.store.database import Database
from keryx.store.schema import TABLE_PRIVILEGES


class Session(NamedTuple):
    role: str
    database: str
    encoding: str
    is_read_only: bool


class Privilege(NamedTuple):
    action: str
    kind: str  # schema, table or function
    name: str


async def session(database: Database) -> Session:
    [row] = await database.records("describe_session")
    return Session(**row)


async def missing_privileges(database: Database) -> list[Privilege]:
    """Asks only the catalog, so it works for a role that has none."""
    rows = await database.rows(
        "find_missing_privileges", schema=database.schema, on_tables=list(TABLE_PRIVILEGES)
    )
    return [Privilege(*row) for row in rows]


async def jobs_by_target(database: Database) -> dict[str, int]:
    """Queued and running jobs."""
    return dict(await database.rows("count_jobs_by_target"))


async def steps_by_target(database: Database) -> dict[tuple[str, str], int]:
    """Steps that wait for a worker, by target and role."""
    rows = await database.rows("count_steps_by_target")
    return {(target, role): count for target, role, count in rows}


async def steps_left_to_others(database: Database) -> dict[tuple[str, str], int]:
    """By target and role, steps whose whole pool has another version of their graph."""
    rows = await database.rows("count_steps_left_to_others")
    return {(target, role): count for target, role, count in rows}
