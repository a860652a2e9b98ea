"""Harvested jobs, and what their models were asked."""

import json
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from keryx.store.database import Database

_PAGE = 100


class Recorded(NamedTuple):
    """One model call of an attempt that completed its step."""

    step: int
    messages: list[dict[str, Any]]
    tools: list[Any]
    reply: dict[str, Any]


async def harvested(
    database: Database, agent: str | None
) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    """Each job's id, and its message as it was sent."""
    target, after = agent and f"agent:{agent}", ""
    while page := await database.records("list_harvested", target=target, after=after, most=_PAGE):
        for row in page:
            yield row["id"], row["request"]
        after = page[-1]["id"]


async def recorded_calls(database: Database, job: str) -> list[Recorded]:
    [found] = await database.column("read_conversations", job=job)
    pieces = {int(hash): json.loads(body) for hash, body in (found["pieces"] or {}).items()}
    return [
        Recorded(step, [pieces[m] for m in messages], pieces.get(tools, []), json.loads(reply))
        for step, messages, tools, reply in found["exchanges"] or ()
    ]
