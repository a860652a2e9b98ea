"""Reading all that is kept of a job and its children."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

Rows = Callable[..., Awaitable[list[tuple[Any, ...]]]]

_JOB_COLUMNS = (
    *("id", "target", "status", "request", "parent", "parent_seq", "root", "is_follow_up"),
    *("error", "step_count", "input_tokens", "output_tokens", "usd", "start"),
)
_PARTS = ("steps", "events", "exchanges", "answers")


async def family(rows: Rows, job_id: str) -> list[dict[str, Any]]:
    """The job first, each with its rows of every part. Empty if there is no such job."""
    found = await rows("read_recorded_jobs", job=job_id) if job_id.isprintable() else []
    jobs = [dict(zip(_JOB_COLUMNS, row, strict=True)) for row in found]
    for part in _PARTS if jobs else ():
        by_job = defaultdict(list)
        for id, *row in await rows(f"read_recorded_{part}", jobs=[job["id"] for job in jobs]):
            by_job[id].append(row)
        for job in jobs:
            job[part] = by_job[job["id"]]
    return sorted(jobs, key=lambda job: job["id"] != job_id)
