"""Job state, kept between steps so that a claim needs only the writes made since.

It holds only supersteps that are whole and committed, so losing it changes nothing but speed.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from keryx.batching import Batcher
from keryx.contracts.parsing import read_job
from keryx.graph.program import Program
from keryx.graph.state import GraphState
from keryx.store.steps import Claim, Log, StepStore

_OVERHEAD = 4096  # of a state's channels, roughly


class Cached(NamedTuple):
    state: GraphState
    seq: int  # the last step folded in
    size: int


class StateCache:
    def __init__(self, store: StepStore, programs: Mapping[str, Program], most_bytes: int) -> None:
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
        for ((claim, *_), cached), reply in zip(stale, logs, strict=True):
            try:
                log = await reply
                found[claim.job_id] = log and self._catch_up(claim, cached, log)
            except Exception as error:  # the log is past reading, or the user's reducer raised
                found[claim.job_id] = error
        return found

    def keep(self, job_id: str, cached: Cached) -> None:
        self.forget(job_id)
        self._jobs[job_id] = cached
        self._bytes += cached.size
        while self._bytes > self._most_bytes:
            self._bytes -= self._jobs.popitem(last=False)[1].size

    def forget(self, job_id: str) -> None:
        if old := self._jobs.pop(job_id, None):
            self._bytes -= old.size

    def _catch_up(self, claim: Claim, cached: Cached | None, log: Log) -> Cached:
        if cached and log.snapshot is None:
            state, size = cached.state, cached.size
        else:
            job = cached.state.job if cached else read_job(log.request or "")
            state = GraphState.restore(self._programs[claim.target], job, log.snapshot)
            size = _OVERHEAD + len(log.request or "") + len(log.snapshot or b"")
        size += sum(len(entry.writes) for entry in log.entries)
        caught_up = Cached(state.folded(log.entries), claim.base, size)
        self.keep(claim.job_id, caught_up)
        return caught_up
