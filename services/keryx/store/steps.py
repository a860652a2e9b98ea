"""What a worker asks of Postgres: claim, read the log, mark an effect, commit."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from keryx.batching import Batcher
from keryx.contracts.encoding import dumps
from keryx.store.database import Database
from keryx.store.jobs import NewJob
from keryx.watchdog import Turn

START, JOIN = "__start__", "__join__"


class Claim(NamedTuple):
    job_id: str
    seq: int
    token: int
    superstep: int
    base: int
    width: int
    node: str
    send: int | None
    role: str
    priority: int
    failures: int
    crashes: int
    deferrals: int
    answered: bool
    target: str
    traceparent: str
    steps_left: int
    tokens_left: int
    seconds_left: float | None
    waited: float | None  # since it was ready; unknown after a rescue or a hand-back
    noted: bool
    streamed: bool
    root: str | None  # of a child job
    callers: list[str] | None  # the targets of its ancestors
    usd_left: float | None
    deferred_seconds: float | None

    @property
    def attempt(self) -> int:
        return 1 + self.failures + self.crashes

    @property
    def fence(self) -> dict[str, Any]:
        return {"job": self.job_id, "seq": self.seq, "token": self.token}

    @property
    def is_node(self) -> bool:
        """A job's start and its joins are steps too, but only the graph's own nodes count."""
        return self.node not in (START, JOIN)


class Overdue(NamedTuple):
    job_id: str
    seq: int
    priority: int
    is_prime_suspect: bool | None  # None: it is no suspect at all


class Watch(NamedTuple):
    """If a suspect's worker dies within the seconds, the stake is added to its blame."""

    seconds: float
    stake: int


class LogEntry(NamedTuple):
    superstep: int
    node: str
    send: int | None
    writes: bytes


class Log(NamedTuple):
    request: str | None  # only for a worker that has nothing of the job
    snapshot_seq: int | None
    snapshot: bytes | None
    entries: list[LogEntry]


class Inheritance(NamedTuple):
    """What a thread holds for its next job."""

    snapshot: bytes | None
    seed: dict[str, Any] | None
    was_cut_short: bool
    entries: list[LogEntry]


@dataclass
class Report:
    """How an attempt ended: a `step_report`, and the two blobs that go with it."""

    job: str
    seq: int
    token: int
    outcome: Literal["done", "wait", "retry", "defer", "fail", "release"]
    counted: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    model_calls: list[dict[str, Any]] | None = None
    events: str | None = None
    effect: str | None = None
    tool: str | None = None
    arguments: str | None = None
    successors: Sequence[tuple[str, int | None, str]] = ()
    output: list[str] | None = None
    reason: str | None = None
    value: str | None = None
    error: str | None = None
    delay: float | None = None
    alive: bool = False  # on a release: the attempt runs on, and may still report
    new_jobs: list[NewJob] | None = None
    root: str | None = None
    key: str | None = None
    caller: str | None = None
    afresh: bool | None = None  # its subgraphs are to start again
    cuts: list[int] | None = None  # in the state with which a job of a thread begins
    recorded_size: int | None = None  # of the prompts and replies in `model_calls`
    writes: bytes | None = field(default=None, repr=False)
    state: bytes | None = field(default=None, repr=False)  # a snapshot, or the thread's new state

    @property
    def size(self) -> int:
        parts = (self.writes, self.state, self.events, self.value, *(self.output or ()))
        return sum(len(part) for part in parts if part) + (self.recorded_size or 0)


class Committed(NamedTuple):
    joined: bool  # it was the last of its siblings, and their join is now ready


class StepStore:
    def __init__(self, database: Database, worker: str) -> None:
        self._database = database
        self.worker = worker
        self._commits = Batcher(self._commit_batch)
        self._marks = Batcher(self._mark_batch)

    async def claim(
        self, steps: Sequence[tuple[str, int]], token: int, watch: Watch | None = None
    ) -> list[Claim]:
        """Those of the steps that were ready. Repeating it with the token gives the same."""
        seconds, stake = watch or (None, None)
        rows = await self._database.value(
            "claim_steps",
            worker=self.worker,
            token=token,
            wanted=dumps(steps),
            seconds=seconds,
            stake=stake,
        )
        known = len(Claim._fields)  # a later schema may add more
        return [Claim._make(row[:known]) for row in from_json(rows)]

    async def read_logs(
        self, wanted: Sequence[tuple[Sequence[Claim], int | None]]
    ) -> list[Log | None]:
        """For the claims of one job each, what follows the cached step. None: they were lost."""
        rows = [
            {"n": n, "job": first.job_id, "token": first.token, "base": first.base}
            | {"seqs": [first.seq, *(claim.seq for claim in rest)], "cached": cached}
            for n, ((first, *rest), cached) in enumerate(wanted)
        ]
        logs: list[Log | None] = [None] * len(wanted)
        for n, request, seq, snapshot, tasks, writes in await self._database.rows(
            "read_logs", wanted=dumps(rows)
        ):
            logs[n] = Log(request, seq, snapshot, _entries(from_json(tasks), writes))
        return logs

    async def read_inheritance(self, target: str, thread: str) -> Inheritance | None:
        rows = await self._database.rows("read_inheritance", target=target, thread=thread)
        for snapshot, seed, was_cut_short, tasks, writes in rows:
            return Inheritance(snapshot, seed, was_cut_short, _entries(tasks, writes))
        return None

    async def read_notes(self, claim: Claim) -> dict[int, bytes]:
        return dict(await self._database.rows("read_notes", job=claim.job_id, seq=claim.seq))

    async def read_family_calls(self, claim: Claim, tool: str) -> list[Any]:
        """The arguments with which other jobs of its family have called the tool."""
        root = claim.root or claim.job_id
        return await self._database.column(
            "read_family_calls", root=root, job=claim.job_id, tool=tool
        )

    async def add_chunks(self, claim: Claim, lines: list[str]) -> None:
        batch = secrets.randbits(63)
        await self._database.rows("add_chunks", **claim.fence, batch=batch, lines=lines)

    async def read_answers(self, claim: Claim) -> list[tuple[Any, ...]]:
        return await self._database.rows("read_answers", job=claim.job_id, seq=claim.seq)

    async def mark_effect(self, claim: Claim, tool: str | None, arguments: str | None) -> bool:
        """False: the step is no longer this attempt's, and the effect must not start."""
        return await self._marks(
            claim.fence | {"tool": tool, "arguments": arguments}, len(arguments or "")
        )

    async def commit(self, report: Report) -> Committed | None:
        """None: the fence kept it out."""
        return await self._commits(report, report.size)

    async def find_overdue(self, role: str, seconds: float, most: int) -> list[Overdue]:
        rows = await self._database.rows(
            "find_overdue", worker=self.worker, role=role, seconds=seconds, most=most
        )
        return [Overdue(*row) for row in rows]

    async def _mark_batch(self, marks: Sequence[dict[str, Any]]) -> list[bool]:
        rows = dumps([mark | {"n": n} for n, mark in enumerate(marks)])
        passed = set(await self._database.column("mark_effects", marks=rows))
        return [n in passed for n in range(len(marks))]

    async def _commit_batch(self, reports: Sequence[Report]) -> list[Committed | None]:
        rows = [
            {"n": n}
            | {k: v for k, v in vars(report).items() if v is not None and type(v) is not bytes}
            for n, report in enumerate(reports)
        ]
        states = [report.state for report in reports]
        with Turn("committing"):
            passed = await self._database.rows(
                "commit_steps",
                reports=dumps(rows),
                writes=[report.writes for report in reports],
                states=states if any(states) else None,
            )
        replies = {n: Committed(joined) for n, joined in passed}
        return [replies.get(n) for n in range(len(reports))]


def _entries(tasks: list[list[Any]] | None, writes: list[bytes] | None) -> list[LogEntry]:
    pairs = zip(tasks or (), writes or (), strict=True)
    return [LogEntry(step, node, send, body) for (step, node, send), body in pairs]
