"""Writes to whole jobs: accepting, rejecting, deciding and deleting."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from keryx.contracts.encoding import dumps
from keryx.contracts.errors import NotFoundError, RefusedError
from keryx.contracts.messages import PRIORITIES, Budget, Decision, Job, Resume
from keryx.contracts.parsing import RejectedMessageError
from keryx.contracts.reruns import RerunJob
from keryx.redaction import redact
from keryx.settings import Settings
from keryx.store.database import Database

_REFUSALS = {
    "no_such_job": "There is no job {id}.",
    "no_such_wait": "Job {id} has no wait with that id. `keryx show` lists its open waits.",
    "already_settled": "That wait of job {id} is already settled, so this answer changes nothing.",
    "needs_boolean": "That wait of job {id} takes true or false.",
    "needs_action": 'That wait of job {id} takes {{"action": "retry"}}, "fail", or '
    '{{"action": "done", "result": ...}}.',
    "needs_force": "The first call of job {id} may still be running, and its result would settle "
    "the wait. Let it finish, or answer again with force.",
    "already_ended": "Job {id} has already ended.",
    "never_a_job": "The message for {id} was rejected, so there is nothing to retry. "
    "Correct it with `keryx dlq redrive`.",
    "not_failed": "Job {id} has neither failed nor been cancelled, so there is nothing to retry.",
    "thread_moved_on": "The thread of job {id} has changed since. Send a new job instead.",
    "is_a_child": "Job {id} was delegated by another. Retry or delete that one.",
    "still_live": "Job {id}, or one that would go with it, has not ended. Cancel it first.",
    "unpublished": "The result of job {id} is not published yet. Run a keeper, or use force.",
}


class DecisionRefusedError(RefusedError):
    def __init__(self, code: str, job_id: str) -> None:
        super().__init__(_REFUSALS[code].format(id=job_id))
        self.code = code


class NoSuchJobError(DecisionRefusedError, NotFoundError):
    def __init__(self, job_id: str) -> None:
        super().__init__("no_such_job", job_id)


@dataclass(frozen=True)
class NewJob:
    """A row for `accept_jobs`."""

    id: str
    digest: str
    target: str
    thread: str | None
    priority: int
    request: str
    metadata: str
    traceparent: str
    parent_span: str | None
    max_steps: int
    max_tokens: int
    max_seconds: float | None
    max_usd: float | None
    wait_seconds: float | None
    source: str | None  # the message, which a conflict turns into a dead letter
    if_busy: str
    streams: bool
    rerun_of: str | None

    @classmethod
    def of(
        cls,
        job: Job,
        request: str,
        trace: tuple[str, str | None],
        settings: Settings,
        source: str | None = None,
    ) -> "NewJob":
        budget = job.budget or Budget()
        return cls(
            id=job.id,
            digest=job.digest(),
            target=job.target,
            thread=job.thread,
            priority=PRIORITIES.index(job.priority),
            request=request,
            metadata=dumps(job.metadata),
            traceparent=trace[0],
            parent_span=trace[1],
            max_steps=budget.steps or settings.max_steps,
            max_tokens=budget.tokens or settings.max_tokens,
            max_seconds=budget.seconds,
            max_usd=budget.usd,
            wait_seconds=job.wait_seconds or settings.wait_seconds,
            source=source,
            if_busy=job.if_busy,
            streams=bool(job.stream),
            rerun_of=job.rerun.source if isinstance(job, RerunJob) else None,
        )


async def accept(
    database: Database, jobs: Sequence[NewJob]
) -> list[Literal["accepted", "repeat", "conflict"]]:
    return await database.column("accept_jobs", jobs=dumps(jobs))


async def reject(
    database: Database,
    rejection: RejectedMessageError,
    payload: bytes | None,
    source: str,
    trace: tuple[str, str | None],
) -> None:
    await database.rows(
        "reject_message",
        job=rejection.id,
        reason=dumps({"code": rejection.code, "message": redact(str(rejection))}),
        payload=payload,
        source=source,
        metadata=dumps(rejection.metadata) if rejection.is_job else None,
        traceparent=trace[0],
        parent_span=trace[1],
    )


async def decide(
    database: Database, decision: Decision, source: str
) -> Literal["applied", "repeat", "kept"]:
    """`source` names the request, so that it takes effect once however often it arrives."""
    resume = decision if isinstance(decision, Resume) else None
    verdict: Literal["applied", "repeat", "kept"] = await database.value(
        "decide",
        type=decision.type,
        job=decision.id,
        wait=resume and resume.wait_id,
        # Canonical, so that a repeat is known by its text.
        answer=resume and json.dumps(json.loads(dumps(resume.value)), sort_keys=True),
        shape=resume and _shape(resume.value),
        force=bool(resume and resume.force),
        by=decision.by,
        note=dumps(decision.note),
        source=source,
    )
    _raise_if_refused(verdict, decision.id)
    return verdict


async def delete(database: Database, job_id: str, *, with_thread: bool, force: bool) -> None:
    verdict = await database.value("delete_job", job=job_id, with_thread=with_thread, force=force)
    _raise_if_refused(verdict, job_id)


async def reset_thread(database: Database, target: str, thread: str, seed: str | None) -> None:
    if live := await database.value("reset_thread", target=target, thread=thread, seed=seed):
        raise RefusedError(f"Thread {thread!r} is busy with job {live}. Wait for it, or cancel it.")


async def mark_redriven(database: Database, letter_id: int) -> None:
    await database.rows("mark_redriven", id=letter_id)


async def free_rejected_id(database: Database, job_id: str) -> None:
    """Lets the corrected form of a rejected message take the id that it had."""
    await database.rows("free_rejected_id", job=job_id)


def _raise_if_refused(verdict: str, job_id: str) -> None:
    if verdict == "no_such_job":
        raise NoSuchJobError(job_id)
    if verdict in _REFUSALS:
        raise DecisionRefusedError(verdict, job_id)


def _shape(answer: Any) -> str:
    if isinstance(answer, bool):
        return "boolean"
    action = answer.get("action") if isinstance(answer, dict) else None
    return str(action) if action in ("retry", "done", "fail") else "other"
