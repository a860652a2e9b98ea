"""Making a fork or a replay of a job. It goes straight to Postgres, as a child job does."""

import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry import trace
from pydantic import ValidationError
from pydantic_core import to_json

from keryx import tracing
from keryx.contracts.errors import RefusedError, UsageError
from keryx.contracts.messages import EVALUATION, Job
from keryx.contracts.parsing import read_json
from keryx.contracts.reruns import RerunJob
from keryx.rerun.recording import Recording, read_family
from keryx.settings import Settings
from keryx.store import jobs
from keryx.store.database import Database
from keryx.store.jobs import NewJob, NoSuchJobError


async def fork(
    database: Database,
    settings: Settings,
    id: str,
    at: int,
    edits: Mapping[str, Any],
    allow: Iterable[str],
    changes: Mapping[str, Any],
) -> str:
    (source, *_), job = await _source(database, id)
    steps = [seq for seq, step in source.steps.items() if step.is_node]
    if at not in steps:
        choice = f"`keryx show` lists its steps, up to {steps[-1]}" if steps else "It has run none"
        raise UsageError(f"Job {id} has no step {at} to fork at. {choice}.")
    if edits["result"] and not job.graph and source.steps[at].node != "tool":
        raise UsageError(
            f"Step {at} of job {id} is its {source.steps[at].node}'s, and only a tool's result can "
            "be given. To change what it wrote, set that key of the state at the next step."
        )
    was_edited = isinstance(job, RerunJob) and job.rerun.is_edited
    is_edited = bool(edits["update"] or edits["replace"] or was_edited)
    rerun = {"kind": "fork", "at": at, "is_edited": is_edited, **edits}
    return await _start(database, settings, source, job, rerun, allow, changes)


async def replay(
    database: Database,
    settings: Settings,
    id: str,
    live_model: bool,
    allow: Iterable[str],
    changes: Mapping[str, Any],
) -> str:
    other_model = changes["model"] is not None
    if other_model and not live_model:
        raise UsageError("A replay against another model has to call that model.")
    family, job = await _source(database, id)
    source = family[0]
    if source.status in ("queued", "running"):
        raise RefusedError(f"Job {id} is still {source.status}. Replay it when it has ended.")
    if isinstance(job, RerunJob) and job.rerun.is_edited:
        raise RefusedError(
            f"Job {id} is a fork whose state was edited, which a replay from its start would not "
            f"have. Fork it, or replay job {job.rerun.source}."
        )
    has_called = source.usage.input_tokens or source.usage.output_tokens
    if has_called and not other_model and not any(one.has_exchanges for one in family):
        raise RefusedError(
            f"The model's replies to job {id} were not recorded: an earlier release ran it, or its "
            "model is not a chat model. It can still be forked, or replayed with --model."
        )
    rerun = {"kind": "replay", "live_model": live_model}
    rerun |= {"recorded_replies": not other_model, "recorded_results": other_model}
    return await _start(database, settings, source, job, rerun, allow, changes)


async def _source(database: Database, id: str) -> tuple[list[Recording], Job]:
    if not (family := await read_family(database.rows, id)):
        raise NoSuchJobError(id)
    source = family[0]
    if (job := source.job) is None:
        raise RefusedError(f"{id} is a rejected message or a follow-up, not a job to run again.")
    is_on_a_thread = job.thread or (isinstance(job, RerunJob) and job.rerun.thread)
    if is_on_a_thread and not (0 in source.steps and source.steps[0].state == "done"):
        raise RefusedError(f"Job {id} never started on its thread, so it has nothing to run again.")
    if job.thread and source.start is None:
        raise RefusedError(
            f"The state with which job {id} began on thread {job.thread!r} was not kept, as an "
            "earlier release ran it. So it cannot be run again."
        )
    return family, job


async def _start(
    database: Database,
    settings: Settings,
    source: Recording,
    job: Job,
    rerun: Mapping[str, Any],
    allow: Iterable[str],
    changes: Mapping[str, Any],
) -> str:
    """`changes` has the new job's `id`, `model` and `context`, each of which may be None."""
    earlier = job.rerun if isinstance(job, RerunJob) else None
    origins = [source.id, *filter(None, [source.root]), *(earlier.origins if earlier else ())]
    if not isinstance(changes["context"], Mapping | None):
        raise UsageError("context must be an object.")
    fields = job.model_dump(exclude={"thread", "if_busy", "rerun"}, exclude_defaults=True) | {
        "id": f"{rerun['kind']}-{uuid.uuid4().hex[:16]}",
        # Not the source's, or whoever reads the results would take this for the real answer.
        "metadata": {f"{rerun['kind']}_of": source.id}
        | {key: value for key, value in job.metadata.items() if key == EVALUATION},
        **{name: value for name, value in changes.items() if value is not None},
        "context": job.context | dict(changes["context"] or {}),
        "rerun": {
            **rerun,
            "source": source.id,
            "origins": list(dict.fromkeys(origins)),
            "thread": earlier.thread if earlier else job.thread,
            "model": changes["model"] or (earlier and earlier.model),
            "allow": [allow] if isinstance(allow, str) else list(allow),
        },
    }
    new, request = _checked(fields, settings)
    traced = tracing.new_trace(tracing.traceparent_of(trace.get_current_span()))
    if await jobs.accept(database, [NewJob.of(new, request, traced, settings)]) == ["conflict"]:
        raise RefusedError(f"The id {new.id} is already used, with other content.")
    return new.id


def _checked(fields: Mapping[str, Any], settings: Settings) -> tuple[RerunJob, str]:
    try:
        raw = to_json(fields)
    except ValueError as error:
        raise UsageError(f"The edits cannot be written as JSON: {error}") from None
    # The source's message and the edits may each be as large as a job's.
    data = read_json(raw, max_bytes=2 * settings.max_job_bytes, max_nesting=settings.max_nesting)
    try:
        return RerunJob.model_validate(data), raw.decode()
    except ValidationError as error:
        problem = error.errors()[0]
        name = next((part for part in problem["loc"] if part != "rerun"), "job")
        raise UsageError(f"{name}: {problem['msg'].removeprefix('Value error, ')}.") from None
