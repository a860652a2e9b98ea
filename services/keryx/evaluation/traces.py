"""Scores the runs in a file, which is read as the guard reads it."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from keryx.bus.topics import STANDARD_ROLES
from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Outbound
from keryx.contracts.scores import DIMENSIONS, Dimension, Rating
from keryx.evaluation.report import SCORES, Mean
from keryx.guard import Anomaly
from keryx.guard.lines import opened
from keryx.guard.sessions import Sessions
from keryx.guard.traces import TraceReader
from keryx.learning.scoring import rate
from keryx.redaction import redact
from keryx.settings import Settings

Fields = Mapping[str, Any]


class ScoredTrace(Outbound):
    session_id: str
    line: int | None
    scores: dict[str, float]  # those that there are
    evidence: dict[str, list[str]]
    unscored: str | None  # why there is no overall score


class TraceReport(Outbound):
    scores: dict[str, Mean]
    runs: list[ScoredTrace]
    bad_lines: list[str]  # the first few
    bad_line_count: int


class Traces(Sessions):
    """Keeps each session's events, where the guard would run its detectors."""

    def __init__(self) -> None:
        super().__init__(())
        self.runs: list[tuple[int | None, list[Fields]]] = []
        self.bad_lines: list[str] = []
        self.bad_line_count = 0
        self._unfinished: dict[str, list[Fields]] = {}

    @classmethod
    def read(cls, path: str, messages_key: str, error_prefix: str) -> "Traces":
        name, traces = "stdin" if path == "-" else path, cls()
        reader = TraceReader(traces, messages_key, error_prefix)
        try:
            reader.read(opened(path))
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
        notes = reader.report()
        problems = [(bad.line, bad.message) for bad in notes.bad_lines]
        if notes.half_written_line:
            problems.append((notes.half_written_line, "The last line is half written."))
        traces.bad_lines = [redact(f"{name}, line {n}: {words}") for n, words in problems]
        traces.bad_line_count = notes.bad_line_count + bool(notes.half_written_line)
        if not traces.runs:
            raise UsageError(next(iter(traces.bad_lines), f"{name} holds no run."))
        return traces

    def observe(self, event: Fields, line: int | None = None) -> list[Anomaly]:
        self.events += 1
        if (events := self._unfinished.get(event["session_id"])) is None:
            events = self._unfinished[event["session_id"]] = []
            self.runs.append((line, events))
        events.append(event)
        return []

    def finish(self, session_id: str | None = None, line: int | None = None) -> list[Anomaly]:
        self._unfinished.pop(session_id or "", None)  # trials of one task may share an id
        return []


async def score_traces(
    traces: Traces, judge: Settings | None, concurrency: int, tell: Callable[[str], None]
) -> TraceReport:
    scored: dict[int, ScoredTrace] = {}
    left = enumerate(traces.runs)

    async def take_runs() -> None:
        for place, (line, events) in left:
            scored[place] = _scored(line, events, await rate(events, judge))
            if judge:
                tell(f"Judged {len(scored):,} of {len(traces.runs):,}.")

    await asyncio.gather(*(take_runs() for _ in range(concurrency)))
    runs = [scored[place] for place in sorted(scored)]
    return TraceReport(
        scores={name: Mean.of(run.scores.get(name) for run in runs) for name in SCORES},
        runs=runs,
        bad_lines=traces.bad_lines,
        bad_line_count=traces.bad_line_count,
    )


def _scored(line: int | None, events: list[Fields], rating: Rating) -> ScoredTrace:
    found: dict[str, Dimension]
    found = {name: dimension for name in DIMENSIONS if (dimension := getattr(rating, name))}
    unscored = rating.unscored
    for name, why in _unknowable(events).items():
        if found[name].value == 1:  # only because nothing could count against it
            del found[name]
            unscored = unscored or why
    overall = {} if unscored or rating.overall is None else {"overall": rating.overall}
    return ScoredTrace(
        session_id=redact(events[0]["session_id"]),
        line=line,
        scores=overall | {name: dimension.value for name, dimension in found.items()},
        evidence={name: dimension.evidence for name, dimension in found.items()},
        unscored=unscored,
    )


def _unknowable(events: list[Fields]) -> dict[str, str]:
    """The dimensions for which the trace records too little, and why."""
    has_calls = any(event["type"] == "tool_call" for event in events)
    results = [event for event in events if event["type"] == "tool_result"]
    has_nodes = any(event.get("node") in STANDARD_ROLES for event in events)
    has_statuses = any(result.get("status") or result.get("error_message") for result in results)
    lacking = {}
    if not has_nodes and not (has_calls and results):
        lacking["state_validity"] = "The trace has no steps, and no calls with results, to check."
    if (has_calls or results) and not has_statuses:
        lacking["tool_precision"] = "The trace does not say how its calls ended."
    return lacking
