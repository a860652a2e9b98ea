"""Pages of jobs, waits and dead letters. Each comes with the key that the next one starts from."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from keryx.store.database import Database
from keryx.store.reading import summary_of

Row = dict[str, Any]
NEWEST = 2**63 - 1
# No index serves a search, as one would cost every job its upkeep. So one request reads this many
# jobs at most, and no request larger than this as Postgres stores it.
SEARCHED_JOBS, _SEARCHED_BYTES = 25_000, 32_768


async def jobs(
    database: Database,
    *,
    status: str | None,
    target: str | None,
    thread: str | None,
    search: str | None,
    before: int,
    most: int,
) -> tuple[list[Row], int | None]:
    """The newest first. A search for a job's whole id gives that job alone, however old."""
    asked = {"status": status, "target": target, "thread": thread, "most_bytes": _SEARCHED_BYTES}
    [(first, last)] = await database.rows("read_arrivals")
    if last is None:
        return [], None
    floor = min(before, last + 1) - SEARCHED_JOBS if search or target or thread else 0
    asked |= {"before": before, "floor": floor, "most": most + 1}
    if search and (named := await database.records("page_jobs", id=search, patterns=None, **asked)):
        return [summary_of(named[0])], None
    rows = await database.records("page_jobs", id=None, patterns=_patterns(search), **asked)
    page = [summary_of(row) for row in rows[:most]]
    if len(rows) > most:
        return page, page[-1]["arrival"]
    return page, floor if floor > first else None


async def waits(
    database: Database, reason: str | None, after: tuple[datetime, str] | None, most: int
) -> tuple[list[Row], tuple[datetime, str] | None]:
    """Those that are open, the oldest first."""
    opened_at, id = after or (None, None)
    rows = await database.records(
        "page_waits",
        reason=reason,
        opened_at=opened_at,
        id=id,
        most=most + 1,
        most_bytes=_SEARCHED_BYTES,
    )
    page = rows[:most]
    return page, (page[-1]["opened_at"], page[-1]["wait_id"]) if len(rows) > most else None


async def letters(
    database: Database, kinds: Sequence[str], redriven: bool, before: int, most: int
) -> tuple[list[Row], int | None]:
    """The newest first, without their payloads."""
    rows = await database.column(
        "page_letters", kinds=list(kinds), redriven=redriven, before=before, most=most + 1
    )
    return rows[:most], rows[most - 1]["letter_id"] if len(rows) > most else None


def _patterns(search: str | None) -> list[str] | None:
    """The words as they are, and as each sender's JSON may have spelt them."""
    if not search:
        return None
    cases = (search, search.lower(), search.title(), search.upper())  # an escape has no case
    spelt = {json.dumps(case)[1:-1] for case in cases if not search.isascii()}
    forms = {search, json.dumps(search, ensure_ascii=False)[1:-1], *spelt}
    return ["%" + re.sub(r"[\\%_]", r"\\\g<0>", form) + "%" for form in sorted(forms)]
