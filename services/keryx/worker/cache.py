"""Job state, kept between steps so that a claim needs only the writes made since.

It holds only supersteps that are whole and committed, so losing it changes nothing but speed.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keryx.batching import Batcher
from keryx.contracts.messages import Job
from keryx.contracts.parsing import read_job
from keryx.graph.inheritance import inherited
from keryx.graph.program import Program
from keryx.graph.state import GraphState
from keryx.store.steps import START, Claim, Log, StepStore

_OVERHEAD = 4096  # of a state's channels, roughly


class Cached(NamedTuple):
    state: GraphState
    seq: int  # the last step folded in
    size: int


class StateCache:
    def __init__(self, store: StepStore, programs: Mapping[str, Program], most_bytes: int) -> None:
        self._store = store
        self._read_log = Batcher(store.read_logs)
        self._programs = programs
        self._most_bytes = most_bytes
        self._bytes = 0
        self._jobs: OrderedDict[str, Cached] = OrderedDict()

    async def load(self, claims: Sequence[Claim]) -> dict[str, Cached | Exception | None]:
        """By job, the state that its claimed steps start from. None: they are no longer ours."""
        by_job: dict[str, list[Claim]] = {}
        for claim in claims:
            by_job.setdefault(claim.job_id, []).append(claim)
        found: dict[str, Cached | Exception | None] = {}
        stale: list[tuple[list[Claim], Cached | None]] = []
        for job_id, siblings in by_job.items():
            cached = self._jobs.get(job_id)
            if cached and cached.seq == siblings[0].base:
                found[job_id] = cached
            else:
                stale.append(
                    (siblings, cached if cached and cached.seq < siblings[0].base else None)
                )
        logs = [self._read_log((siblings, c.seq if c else None)) for siblings, c in stale]
        slow = {}
        for ((claim, *_), cached), reply in zip(stale, logs, strict=True):
            try:
                log = await reply
                if log is None:
                    found[claim.job_id] = None
                elif cached and log.snapshot is None:
                    found[claim.job_id] = self._catch_up(claim, cached, log)
                elif cached:
                    found[claim.job_id] = self._restore(
                        claim, cached.state.program, cached.state.job, log
                    )
                else:
                    program, job = self._programs[claim.target], read_job(log.request or "")
                    if program.for_job or (job.thread and claim.node == START):
                        slow[claim.job_id] = self._build(claim, program, job, log)
                    else:
                        found[claim.job_id] = self._restore(claim, program, job, log)
            except Exception as error:  # the log is past reading, or the user's reducer raised
                found[claim.job_id] = error
        built: list[Any] = await asyncio.gather(*slow.values(), return_exceptions=True)
        return found | dict(zip(slow, built, strict=True))

    def keep(self, job_id: str, cached: Cached) -> None:
        self.forget(job_id)
        self._jobs[job_id] = cached
        self._bytes += cached.size
        while self._bytes > self._most_bytes:
            self._bytes -= self._jobs.popitem(last=False)[1].size

    def forget(self, job_id: str) -> None:
        if old := self._jobs.pop(job_id, None):
            self._bytes -= old.size

    async def _build(self, claim: Claim, program: Program, job: Job, log: Log) -> Cached:
        if program.for_job:
            program = await program.for_job(job)
        thread = job.thread if claim.node == START else None
        if thread and (left := await self._store.read_inheritance(claim.target, thread)):
            state = inherited(program, job, *left).started()
            return Cached(state, claim.base, _OVERHEAD + len(left.snapshot or b""))
        return self._restore(claim, program, job, log)

    def _restore(self, claim: Claim, program: Program, job: Job, log: Log) -> Cached:
        if log.snapshot:
            state = GraphState.restore(program, job, log.snapshot)
        else:
            state = GraphState.holding(program, job, {})
            state = state if log.entries else state.started()  # the start's writes hold the input
        size = _OVERHEAD + len(log.request or "") + len(log.snapshot or b"")
        return self._catch_up(claim, Cached(state, claim.base, size), log)

    def _catch_up(self, claim: Claim, cached: Cached, log: Log) -> Cached:
        size = cached.size + sum(len(entry.writes) for entry in log.entries)
        caught_up = Cached(cached.state.folded(log.entries), claim.base, size)
        if claim.node != START:  # a retried start may find its thread changed
            self.keep(claim.job_id, caught_up)
        return caught_up
