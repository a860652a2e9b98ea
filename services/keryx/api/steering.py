"""Open waits, and what people decide about jobs."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from keryx.api.backend import JobId, Limit, Served
from keryx.api.showing import title_of
from keryx.contracts.messages import Inbound, Name, Outbound, Wait, WaitReason
from keryx.store import browsing

router = APIRouter(tags=["people"])

_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class Decider(Inbound):
    by: Name = Field("api", description="Who decided, on the caller's word.")
    note: str | None = None


class Answer(Decider):
    wait_id: Name = Field(description="So that a request sent twice cannot answer the next wait.")
    value: Any = Field(None, description="`true` approves, and `false` rejects.")
    force: bool = Field(False, description="Retry although the first call may still be running.")


class Outcome(Outbound):
    outcome: Literal["applied", "kept"] = Field(
        "applied", description="`kept`: no such job has arrived, and the cancel waits for it."
    )


class OpenWait(Wait):
    job: str
    step: int
    target: str
    title: str | None
    opened_at: datetime


class WaitPage(Outbound):
    waits: list[OpenWait]
    next: str | None


@router.get("/waits")
async def list_waits(
    served: Served,
    reason: WaitReason | None = None,
    cursor: Annotated[
        str | None,
        Query(pattern=r"^[0-9]{1,17}_[0-9a-f-]{36}$", description="The `next` of the page before."),
    ] = None,
    limit: Limit = 50,
) -> WaitPage:
    """Every question that waits for a person, the oldest first."""
    ticks, _, wait_id = (cursor or "").partition("_")
    after = (_EPOCH + int(ticks) * _TICK, wait_id) if cursor else None
    rows, last = await browsing.waits(served.database, reason, after, limit)
    following = f"{(last[0] - _EPOCH) // _TICK}_{last[1]}" if last else None
    return WaitPage(waits=[OpenWait(**row, title=title_of(row)) for row in rows], next=following)


@router.post("/jobs/{id}/resume")
async def resume_job(served: Served, id: JobId, answer: Answer) -> Outcome:
    """Answer one wait. The same answer again does nothing, and another is refused."""
    await served.client.resume(id, **dict(answer))
    return Outcome()


@router.post("/jobs/{id}/cancel")
async def cancel_job(served: Served, id: JobId, decider: Decider | None = None) -> Outcome:
    """Stop a job, and its running steps."""
    was_there = await served.client.cancel(id, **dict(decider or Decider()))
    return Outcome(outcome="applied" if was_there else "kept")


@router.post("/jobs/{id}/retry")
async def retry_job(served: Served, id: JobId, decider: Decider | None = None) -> Outcome:
    """Run a failed or cancelled job on from where it stopped."""
    await served.client.retry(id, **dict(decider or Decider()))
    return Outcome()
