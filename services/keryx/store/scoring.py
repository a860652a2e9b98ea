"""What the step that scores a job reads and stores."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from keryx.contracts.encoding import dumps
from keryx.contracts.scores import DIMENSIONS, Rating, ScorerResult
from keryx.store.statements import Rows

_PAGE = 64
_TURNS = 10  # as many as an agent is shown


class Ending(NamedTuple):
    sequence: int
    request: dict[str, Any]
    output: Any
    error: dict[str, str] | None
    is_an_experiment: bool
    turns: list[tuple[str, Any]]  # its thread's last objectives and answers


async def ending(rows: Rows, job_id: str) -> Ending | None:
    """None unless the job has completed or failed."""
    for sequence, request, result, is_trial in await rows("read_ending", job=job_id):
        earlier = await rows("read_turns", job=job_id, most=_TURNS) if request.get("thread") else []
        turns = [(asked["objective"], told["output"]) for asked, told in reversed(earlier)]
        return Ending(sequence, request, result["output"], result["error"], is_trial, turns)
    return None


async def event_lines(rows: Rows, job_id: str) -> AsyncIterator[str]:
    async for lines in _paged(rows, "read_events", job_id):
        for line in lines.split("\n"):
            yield line


def writes(rows: Rows, job_id: str) -> AsyncIterator[bytes]:
    """Those of each step that is done, in order."""
    return _paged(rows, "read_writes", job_id)


async def keep(
    rows: Rows,
    job_id: str,
    sequence: int,
    follow_up: str,
    rating: Rating,
    scorers: Sequence[ScorerResult],
    why_not: Sequence[str],
    shortfalls: Sequence[str],
) -> str:
    """Returns stored, repeat, kept or stale. With `shortfalls`, the run is dead-lettered."""
    dimensions = (getattr(rating, name) for name in DIMENSIONS)
    [(verdict,)] = await rows(
        "store_score",
        job=job_id,
        sequence=sequence,
        by=follow_up,
        values=[rating.overall, *(one and one.value for one in dimensions)],
        earned=not why_not,
        findings=dumps(dict(rating) | {"scorers": scorers, "why_not": why_not}),
        letter=dumps({"code": "low_score", "message": " ".join(shortfalls)})
        if shortfalls
        else None,
    )
    return str(verdict)


async def _paged(rows: Rows, query: str, job_id: str) -> AsyncIterator[Any]:
    after = -1
    while True:
        page = await rows(query, job=job_id, after=after, most=_PAGE)
        for _, value in page:
            yield value
        if len(page) < _PAGE:
            return
        after = page[-1][0]
