"""`keryx jobs`, `show` and `trace`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from keryx.cli.options import JobId, Json, Limit
from keryx.cli.terminal import as_json, as_text, emit, emit_json, emit_table, local_time, say

if TYPE_CHECKING:
    from keryx.client import Client
    from keryx.contracts.events import Event
    from keryx.contracts.views import JobDetail

Status = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]


def jobs(
    status: Annotated[Status | None, typer.Option(help="Only jobs in this state.")] = None,
    limit: Limit = 50,
    json_output: Json = False,
) -> None:
    """List jobs, the newest first."""
    from keryx.cli.servers import NoJobsYetError, ask

    try:
        found = ask(lambda client: client.jobs(status=status, limit=limit))
    except NoJobsYetError:
        found = []
    if json_output:
        emit_json(found)
    elif not found:
        say(f"There are no {status} jobs." if status else "There are no jobs.")
    else:
        rows = [
            (j.id, j.status, j.agent or j.graph or "-", j.usage.steps, local_time(j.created_at))
            for j in found
        ]
        emit_table([("ID", "STATUS", "AGENT/GRAPH", "STEPS", "CREATED"), *rows])


def show(id: JobId, json_output: Json = False) -> None:
    """Show a job: its steps, waits, decisions, result and score."""
    from keryx.cli.servers import ask
    from keryx.cli.wording import score_rows

    async def read(client: "Client") -> tuple["JobDetail", list["Event"]]:
        return await client.job(id), [] if json_output else [e async for e in client.events(id)]

    job, events = ask(read)
    if json_output:
        emit_json(job)
        return
    emit_table(_facts(job))
    if job.steps:
        emit("\nSteps")
        emit_table(_step_rows(job, events), indent="  ")
    for title, lines in _sections(job):
        if lines:
            emit("\n  ".join((f"\n{title}", *lines)))
    if job.score:
        emit("\nScore")
        emit_table(score_rows(job.score), indent="  ")


def trace(
    id: JobId,
    json_output: Annotated[bool, typer.Option("--json", help="Changes nothing.")] = False,
) -> None:
    """Print a job's events as JSON Lines."""
    from keryx.cli.servers import ask

    async def print_events(client: "Client") -> None:
        async for event in client.events(id):
            emit_json(event.model_dump(mode="json", exclude_none=True))

    ask(print_events)


def _facts(job: "JobDetail") -> Iterator[tuple[str, str]]:
    from keryx.cli.wording import brief, rerun_in_words, usage_in_words

    facts = {
        "Job": job.id,
        "Status": job.status,
        "Agent": job.agent,
        "Objective": job.objective and brief(job.objective),
        "Graph": job.graph,
        "Input": None if job.input is None else brief(as_json(job.input)),
        "Thread": job.thread,
        "Parent": job.parent,
        "Source": job.rerun and rerun_in_words(job.rerun),
        "Priority": job.priority,
        "Created": local_time(job.created_at),
        "Ended": job.ended_at and local_time(job.ended_at),
        "Used": usage_in_words(job.usage),
        "Trace": job.result and job.result.trace_id,
    }
    return ((name, str(value)) for name, value in facts.items() if value)


def _step_rows(job: "JobDetail", events: list["Event"]) -> Iterator[tuple[object, ...]]:
    from keryx.cli.wording import brief, call_in_words, lines_of

    told: defaultdict[int | None, list[str]] = defaultdict(list)
    for event in events:
        told[event.step_index] += [f"{line.label} {line.text}" for line in lines_of(event)]
        for call in (event.detail or {}).get("calls", ()):
            told[event.step_index].append(f"calls {call_in_words(call['tool'], call['arguments'])}")
        if event.type == "error" and not event.finding:
            told[event.step_index].append(f"failed: {brief(event.error_message or '')}")
    yield "#", "NODE", "STATE", "ATTEMPT", "TIME", ""
    for step in job.steps:
        began, ended = step.started_at, step.ended_at
        took = f"{(ended - began).total_seconds():.2f} s" if began and ended else ""
        first, *rest = told[step.index] or [brief(step.error.message) if step.error else ""]
        yield step.index, step.node, step.state, step.attempt, took, first
        yield from (("", "", "", "", "", line) for line in rest)


def _sections(job: "JobDetail") -> Iterator[tuple[str, list[str]]]:
    from keryx.cli.wording import decision_in_words, effect_in_words, waits_in_words

    yield "Waiting", list(waits_in_words(job.id, job.waiting))
    yield "Children", job.children
    yield "Decisions", [decision_in_words(decision) for decision in job.decisions]
    if job.result:
        yield "Effects", [effect_in_words(effect) for effect in job.result.effects]
    if job.error:
        yield "Error", f"{job.error.code}: {job.error.message}".split("\n")
    if job.result and job.status == "completed":
        yield "Result", as_text(job.result.output, indent=2).split("\n")
