"""Read-only questions, for the client and the commands."""

import asyncio
import json
import time
from collections.abc import Sequence
from typing import Any

from keryx.contracts.messages import PRIORITIES, DeadLetter, LetterKind, Result, Usage, Wait
from keryx.contracts.views import Chunk, JobDetail, JobSummary, Offer, WorkerView
from keryx.store import scores
from keryx.store.database import Database
from keryx.store.jobs import NoSuchJobError

_EVENT_ROWS = 500
_WHOLE_PAYLOAD = 2**30


async def digests(database: Database, ids: Sequence[str]) -> dict[str, str]:
    return dict(await database.rows("find_digests", ids=list(ids)))


async def await_arrival(database: Database, ids: Sequence[str], seconds: float) -> set[str]:
    """Gives keepers so long to take the jobs in. Returns those that are still missing."""
    deadline, missing = time.monotonic() + seconds, set(ids)
    while True:
        missing -= (await digests(database, list(missing))).keys()
        if not missing or time.monotonic() >= deadline:
            return missing
        await asyncio.sleep(0.01)


async def results(
    database: Database, ids: Sequence[str]
) -> dict[str, Result | NoSuchJobError | None]:
    """None for a job under way, an error for a removed one; an id not yet seen is left out."""
    return {
        id: NoSuchJobError(id) if removed else result and Result.model_validate(result)
        for id, removed, result in await database.rows("read_results", ids=list(ids))
    }


async def jobs(database: Database, status: str | None, most: int) -> list[JobSummary]:
    rows = await database.records("list_jobs", id=None, status=status, most=most)
    return [JobSummary(**summary_of(row)) for row in rows]


async def job(database: Database, job_id: str) -> JobDetail:
    rows = await database.records("list_jobs", id=job_id, status=None, most=1)
    requests = await database.column("read_request", job=job_id)
    if not rows or not requests:
        raise NoSuchJobError(job_id)
    request = requests[0] or {}
    result = (await results(database, [job_id])).get(job_id)
    steps = await database.records("read_steps", job=job_id)
    return JobDetail.model_validate(
        summary_of(rows[0])
        | {
            "objective": request.get("objective"),
            "input": request.get("input"),
            "rerun": request.get("rerun"),
            # A start or a join is bookkeeping, of interest only when the job stands there.
            "steps": [
                s for s in steps if not (s["node"].startswith("__") and s["state"] == "done")
            ],
            "children": await database.column("read_children", job=job_id),
            "waiting": await open_waits(database, job_id),
            "decisions": await database.records("read_decisions", job=job_id),
            "result": result if isinstance(result, Result) else None,
            "score": await scores.of_job(database, job_id),
        }
    )


async def open_waits(database: Database, job_id: str) -> list[Wait]:
    return [Wait(**wait) for wait in await database.column("read_open_waits", job=job_id)]


async def event_lines(database: Database, job_id: str, after: int) -> tuple[list[str], int]:
    """The next events as JSON, and where to go on from."""
    rows = await database.rows("read_events", job=job_id, after=after, most=_EVENT_ROWS)
    return [line for _, lines in rows for line in lines.split("\n")], rows[-1][0] if rows else after


async def streams(database: Database, job_id: str) -> bool | None:
    """Whether the job asked for a stream; None if it has not arrived."""
    counts = await database.column("count_chunks", job=job_id)
    return counts[0] is not None if counts else None


async def chunks(database: Database, job_id: str, after: int) -> list[Chunk]:
    return [
        Chunk(position=position, **json.loads(line))
        for last, lines in await database.rows("read_chunks", job=job_id, after=after, most=100)
        for position, line in enumerate(lines, last - len(lines) + 1)
        if position > after
    ]


async def thread(database: Database, target: str, name: str) -> tuple[Any, ...]:
    """Its stored state and its seed; at most one is not None."""
    rows = await database.rows("read_thread", target=target, thread=name)
    return rows[0] if rows else (None, None)


async def letters(
    database: Database, most: int, with_redriven: bool, kind: LetterKind | None = None
) -> list[DeadLetter]:
    rows = await database.column(
        "list_letters", id=None, kind=kind, with_redriven=with_redriven, most=most, payload_bytes=0
    )
    return [DeadLetter(**row) for row in rows]


async def letter(database: Database, letter_id: int) -> DeadLetter | None:
    rows = await database.column(
        "list_letters",
        id=letter_id,
        kind=None,
        with_redriven=True,
        most=1,
        payload_bytes=_WHOLE_PAYLOAD,
    )
    return DeadLetter(**rows[0]) if rows else None


async def offers(database: Database) -> list[Offer]:
    return [Offer(**row) for row in await database.records("list_offers")]


async def workers(database: Database) -> list[WorkerView]:
    return [WorkerView(**row) for row in await database.records("list_workers")]


async def backlog(database: Database) -> dict[str, int]:
    """Ready and running steps by role; for the keeper, what it has to admit, fire or publish."""
    return dict(await database.rows("count_backlog"))


async def census(database: Database) -> list[tuple[str, list[str], float]]:
    """Each gauge's name, label values and value."""
    return await database.rows("census")


async def unpublished(database: Database, job_id: str) -> int:
    return int(await database.value("count_unpublished", job=job_id))


def summary_of(row: dict[str, Any]) -> dict[str, Any]:
    kind, _, name = row["target"].partition(":")
    return row | {
        "agent": name if kind == "agent" else None,
        "graph": name if kind == "graph" else None,
        "priority": PRIORITIES[row["priority"]],
        "usage": Usage.model_validate(row),
    }
