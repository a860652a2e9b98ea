"""Runs from Postgres, which has each step's writes whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from keryx.contracts.encoding import dumps
from keryx.contracts.messages import Result
from keryx.contracts.reruns import RerunJob
from keryx.graph.state import REPLACE
from keryx.rerun.canonical import canonical
from keryx.rerun.recorded_calls import WITHHELD
from keryx.rerun.recording import RecordedStep, Recording, read_family
from keryx.rerun.runs import Run, Step, facts_of
from keryx.rerun.traces import run_of_events
from keryx.store import reading
from keryx.store.database import Database
from keryx.store.jobs import NoSuchJobError


@dataclass
class Tally:
    """What a rerun and its children took from the record, and what they did not."""

    recorded_replies: int = 0
    model_calls: int = 0
    recorded_results: Counter[str] = field(default_factory=Counter)  # by tool or node
    withheld: Counter[str] = field(default_factory=Counter)


async def read_run(database: Database, id: str, *, as_its_trace: bool = False) -> Run:
    """`as_its_trace` leaves out what a trace lacks, for a comparison with one."""
    if not (family := await read_family(database.rows, id)):
        raise NoSuchJobError(id)
    run = _run_of(family[0], family)
    if as_its_trace:
        events = [event for step in family[0].steps.values() for event in step.all_events]
        run.supersteps = run_of_events(id, events).supersteps
    result = (await reading.results(database, [id])).get(id)
    if isinstance(result, Result) and result.status == "completed":
        run.output = [canonical(result.output)]
    return run


async def read_tally(database: Database, id: str) -> Tally:
    """A fork's steps before the one at which it runs on are not counted."""
    tally = Tally()
    for recording in await read_family(database.rows, id):
        for step in recording.steps.values():
            about = step.detail.get("rerun", {})
            if about.get("kept"):
                continue
            if about.get("replayed"):
                tally.recorded_results[step.node] += 1
                continue
            for event in step.all_events:
                if event["type"] == "llm_response" and event.get("status") != "skipped":
                    tally.model_calls += not event.get("replayed")
            for event in step.events:
                if event["type"] == "llm_response" and event.get("replayed"):
                    tally.recorded_replies += 1
                elif event["type"] == "tool_result" and event.get("replayed"):
                    tally.recorded_results[event["tool_name"]] += 1
                elif event["type"] == "tool_result" and event.get("error_code") == WITHHELD:
                    tally.withheld[event["tool_name"]] += 1
    return tally


def _run_of(recording: Recording, family: Sequence[Recording]) -> Run:
    children = {child.parent_seq: child for child in family if child.parent == recording.id}
    supersteps = []
    for _, group in groupby(recording.steps.values(), lambda s: (s.superstep, s.is_node)):
        steps = [_step_of(step, children.get(step.seq), family) for step in group]
        if steps := [step for step in steps if step.facts or not step.node.startswith("__")]:
            supersteps.append(steps)
    job = recording.job
    return Run(
        recording.id,
        supersteps,
        recording.status,
        recording.usage,
        recording.error,
        source=job.rerun.source if isinstance(job, RerunJob) else None,
        task=job.objective or dumps(canonical(job.input)) if job else None,
    )


def _step_of(step: RecordedStep, child: Recording | None, family: Sequence[Recording]) -> Step:
    facts = facts_of(step.events, with_replies=False)
    if step.state == "failed" and step.error:
        facts["error"] = step.error
    elif step.state != "done" and "waits" not in facts:
        facts["state"] = step.state
    if step.seq and (wrote := _wrote(step)):  # the start writes only the job's input
        facts["wrote"] = wrote
    return Step(step.seq, step.node, facts, _run_of(child, family) if child else None)


def _wrote(step: RecordedStep) -> dict[str, Any]:
    """By key. Where it goes next shows in the next steps."""
    wrote: dict[str, list[Any]] = {}
    for name, given in step.written:
        for key, value in given.items() if name == REPLACE else [(name, given)]:
            if not key.startswith(("branch:to:", "join:", "__resume__")):
                wrote.setdefault("sends" if key == "__pregel_tasks" else key, []).append(value)
    plain = {key: canonical(values) for key, values in sorted(wrote.items())}
    if "sends" in plain:
        plain["sends"] = sorted(plain.pop("sends"), key=dumps)
    return {key: v[0] if len(v) == 1 and key != "sends" else v for key, v in plain.items()}
