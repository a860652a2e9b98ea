"""What is asked of Postgres about memories, from a step or from a command."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from keryx.store.statements import Rows as Rows

# pgvector's index is tried for once a scan takes milliseconds, while building it takes seconds.
# The extension is never created unasked: one built for another processor crashes its server.
_INDEXED_AT = range(5000, 20_001, 1000)
_EVENT_ROWS = 100


class Embedding(NamedTuple):
    embedder: str
    signature: str | None  # of 0s and 1s
    embedding: bytes | None


NO_EMBEDDING = Embedding("", None, None)


class Likeness(NamedTuple):
    """What there is to tell how near a candidate comes to what was asked."""

    embedding: bytes | None
    common: int  # words
    asked: int
    held: int


class Memory(NamedTuple):
    job_id: str
    agent: str
    status: str
    objective: str
    outcome: str
    summary: str
    ended_at: datetime


class Subject(NamedTuple):
    """The job that a follow-up is about."""

    request: dict[str, Any]
    status: str
    error: dict[str, str] | None
    ended_at: datetime | None


class Forgotten(NamedTuple):
    memories: int
    skill_versions: int


async def subject(rows: Rows, job_id: str) -> Subject | None:
    return next(map(Subject._make, await rows("read_subject", job=job_id)), None)


async def event_rows(rows: Rows, job_id: str, after: int) -> list[tuple[int, str]]:
    return await rows("read_events", job=job_id, after=after, most=_EVENT_ROWS)


async def work_left(rows: Rows, job_id: str) -> int:
    """The memory follow-ups of the job, and of those that it delegated, that have not ended."""
    return int((await rows("count_live_follow_ups", job=job_id))[0][0])


async def add(rows: Rows, namespace: str, memory: Memory, embedding: Embedding) -> bool:
    """False: its job has been deleted or retried since."""
    [(id,)] = await rows(
        "store_memory",
        job=memory.job_id,
        ended_at=memory.ended_at,
        namespace=namespace,
        objective=memory.objective,
        outcome=memory.outcome,
        summary=memory.summary,
        **embedding._asdict(),
    )
    if id in _INDEXED_AT:
        await rows("index_memories_if_installed")
    return id is not None


async def candidates(
    rows: Rows, namespace: str, text: str, near: Embedding, most: int
) -> list[tuple[Memory, Likeness]]:
    found = await rows(
        "memory_candidates",
        namespace=namespace,
        text=text,
        embedder=near.embedder,
        signature=near.signature,
        most=most,
    )
    return [(Memory(*row[:7]), Likeness(*row[7:])) for row in found]


async def unembedded(
    rows: Rows, namespace: str, embedder: str, most: int
) -> list[tuple[int, str, str, str]]:
    """Each one's id, objective, summary and outcome."""
    return await rows("list_unembedded_memories", namespace=namespace, embedder=embedder, most=most)


async def set_embedding(rows: Rows, id: int, embedding: Embedding) -> None:
    await rows("embed_memory", id=id, **embedding._asdict())


async def forget_jobs(rows: Rows, job_ids: Sequence[str], namespace: str | None) -> Forgotten:
    """With a namespace, jobs of any other are left alone."""
    return Forgotten(*(await rows("forget_jobs", jobs=list(job_ids), namespace=namespace))[0])


async def forget_namespace(rows: Rows, namespace: str) -> Forgotten:
    return Forgotten(*(await rows("forget_namespace", namespace=namespace))[0])
