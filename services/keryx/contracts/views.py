"""What the client and the commands show of jobs and workers."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from keryx.contracts.messages import (
    Failure,
    Outbound,
    Priority,
    Result,
    StreamMode,
    Usage,
    Wait,
    WaitReason,
)
from keryx.contracts.reruns import RerunLink
from keryx.contracts.scores import Score

JobStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]


class JobSummary(Outbound):
    id: str
    agent: str | None
    graph: str | None
    status: JobStatus
    priority: Priority
    thread: str | None
    parent: str | None
    usage: Usage
    error: Failure | None
    created_at: datetime
    ended_at: datetime | None


class StepView(Outbound):
    index: int
    superstep: int
    node: str
    role: str
    state: str
    worker: str | None
    attempt: int
    error: Failure | None
    due_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None


class DecisionView(Outbound):
    type: Literal["resume", "cancel", "retry"]
    wait_id: str | None
    reason: WaitReason | None
    value: Any
    by: str | None
    note: str | None
    decided_at: datetime


class JobDetail(JobSummary):
    """The job's `context` is left out, as it may hold credentials."""

    objective: str | None
    input: Any
    steps: list[StepView]
    children: list[str]
    waiting: list[Wait]
    decisions: list[DecisionView]
    result: Result | None
    score: Score | None = None
    rerun: RerunLink | None = None


class Chunk(Outbound):
    """A piece of a job's stream. A `reset` voids the earlier chunks of its step."""

    position: int
    step: int
    node: str
    mode: StreamMode | Literal["reset"]
    namespace: list[str] = Field([])  # the subgraph that it came from
    data: Any = None


class Drawing(Outbound):
    """The shape of an agent or graph."""

    roles: dict[str, str]  # of each node
    edges: list[tuple[str, str]]
    conditional_edges: list[tuple[str, str]]
    reduced_keys: list[str]  # of the state: a write is merged into these, and replaces any other


class Offer(Outbound):
    """An agent or graph that workers have."""

    target: str
    entry_role: str
    roles: list[str]
    max_active: int | None
    fingerprint: str = ""
    parts: list[str] = Field([])  # its nodes and tools
    drawing: Drawing | None = None
    share: float = 1  # of its subjects, for a follow-up


class WorkerView(Outbound):
    id: str
    roles: list[str]
    targets: list[str]
    alive: bool
    claims_from_kafka: int
    claims_from_postgres: int
