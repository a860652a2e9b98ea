"""Sending jobs, listing them and reading one."""

import asyncio
import time
from typing import Annotated, Any, cast

from fastapi import APIRouter, Header, Query
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import Field, SkipValidation

from keryx.api.backend import Backend, Cursor, JobId, Limit, Served
from keryx.api.errors import HttpError
from keryx.api.showing import shown, title_of
from keryx.api.standing import Standing, standing_of
from keryx.api.steps import briefs_of
from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Job, Name, Outbound, Result
from keryx.contracts.views import Drawing, JobDetail, JobStatus, JobSummary
from keryx.store import browsing, reading
from keryx.store.jobs import NoSuchJobError

router = APIRouter(tags=["jobs"])

_INTAKE_SECONDS = 2


class Submission(Job):
    """A job, as on the jobs topic."""

    id: Name | None = Field(None, description="Made up if left out.")  # type: ignore[assignment]


class Receipt(Outbound):
    id: str
    arrived: bool = Field(description="False: Kafka has it, and no keeper has taken it in yet.")


class ListedJob(JobSummary):
    title: str | None = Field(description="The start of its objective or its input.")
    score: float | None


class JobPage(Outbound):
    jobs: list[ListedJob]
    next: int | None = Field(description="None on the last page. An earlier one may be short.")


class JobView(JobDetail):
    standing: Standing
    metadata: dict[str, Any]
    drawing: Drawing | None
    wrote: dict[int, str] = Field(description="For a graph: what its steps wrote, in brief.")
    trace_id: str
    trace_url: str | None


@router.post("/jobs", status_code=202)
async def submit_job(
    served: Served,
    job: Annotated[Submission, SkipValidation],  # the client checks it, as the keeper would
    traceparent: Annotated[str, Header(description="Continues the caller's trace.")] = "",
) -> Receipt:
    """Sending the same job under the same id again does nothing."""
    caller = TraceContextTextMapPropagator().extract({"traceparent": traceparent})
    with trace.use_span(trace.get_current_span(caller)):
        [id] = await served.client.submit_many([cast(dict[str, Any], job)])
    # So that it can be read as soon as this returns.
    missing = await reading.await_arrival(served.database, [id], _INTAKE_SECONDS)
    return Receipt(id=id, arrived=not missing)


@router.get("/jobs")
async def list_jobs(
    served: Served,
    search: Annotated[
        str | None,
        Query(
            max_length=200,
            pattern=r"^[^\x00]*$",
            description="Part of an id, a thread, an objective, an input or metadata.",
        ),
    ] = None,
    status: JobStatus | None = None,
    agent: Name | None = None,
    graph: Name | None = None,
    thread: Name | None = None,
    cursor: Cursor = browsing.NEWEST,
    limit: Limit = 50,
) -> JobPage:
    """The newest first."""
    if agent and graph:
        raise UsageError("A job is for an agent or for a graph. Give one of them.")
    rows, after = await browsing.jobs(
        served.database,
        status=status,
        target=(agent and f"agent:{agent}") or (graph and f"graph:{graph}"),
        thread=thread,
        search=search and search.strip(),
        before=cursor,
        most=limit,
    )
    return JobPage(jobs=[ListedJob(**row, title=title_of(row)) for row in rows], next=after)


@router.get("/jobs/{id}")
async def read_job(
    served: Served,
    id: JobId,
    from_step: Annotated[
        int, Query(ge=0, lt=2**31, description="Leaves out the steps before it.")
    ] = 0,
) -> JobView:
    """With secrets masked and long values cut, and never with its `context`."""
    try:
        job = await reading.job(served.database, id)
    except NoSuchJobError:
        raise await _missing(served, id) from None
    standing = await standing_of(served.database, id)
    rows = await served.database.records("read_surroundings", job=id)
    if not rows:
        raise NoSuchJobError(id)
    around, template = rows[0], served.own.trace_url
    result = job.result and _shown_result(job.result)
    cleaned = {
        "objective": shown(job.objective),
        "input": shown(job.input),
        "steps": [step for step in job.steps if step.index >= from_step],
        "decisions": [d.model_copy(update={"value": shown(d.value)}) for d in job.decisions],
        "wrote": await briefs_of(served.database, id, from_step) if job.graph else {},
        "result": result,
        "metadata": shown(around["metadata"]),
        "trace_url": template and template.replace("{trace_id}", around["trace_id"]),
    }
    return JobView(**dict(job) | around | cleaned, standing=standing)


@router.get("/jobs/{id}/result")
async def read_result(
    served: Served,
    id: JobId,
    wait: Annotated[float, Query(ge=0, le=25, description="Seconds to wait for one.")] = 0,
) -> Result:
    """Whole, as on the results topic. 409 until the job ends or waits for a person."""
    deadline = time.monotonic() + wait
    while (result := await served.client.result(id)) is None:
        if time.monotonic() >= deadline or served.stopping.is_set():
            if not await reading.digests(served.database, [id]):
                raise await _missing(served, id)
            raise HttpError(409, "no_result_yet", f"Job {id} has neither ended nor begun to wait.")
        await asyncio.sleep(0.1)
    return result


def _shown_result(result: Result) -> Result:
    effects = [e.model_copy(update={"arguments": shown(e.arguments)}) for e in result.effects]
    return result.model_copy(
        update={
            "output": shown(result.output),
            "metadata": shown(result.metadata),
            "effects": effects,
        }
    )


async def _missing(served: Backend, id: str) -> Exception:
    [counts] = await served.database.records("count_what_is_open")
    if counts["has_keeper"]:
        return NoSuchJobError(id)
    hint = "No keeper is running, so one that was sent lately has not been taken in."
    return HttpError(404, "no_such_job", f"There is no job {id}. {hint}")
