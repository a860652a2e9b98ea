"""The workload on the other systems. Each sends and runs its jobs in one process, its best case."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial

from dbos import DBOS
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.cost.graphs import GRAPHS
from benchmarks.cost.workload import IN_FLIGHT, STEPS, entry

RunJob = Callable[
    [str], Awaitable[int]
]  # given an id; gives its history's length once it is stored

_DBOS_POLL_SECONDS = 0.01


async def add_entry() -> str:
    return entry()


@asynccontextmanager
async def on_dbos(url: str) -> AsyncIterator[RunJob]:
    DBOS(config={"name": "cost", "system_database_url": url, "log_level": "ERROR"})
    durable_entry = DBOS.step()(add_entry)
    nearly_done: dict[str, Future[None]] = {}

    @DBOS.workflow()
    async def job(id: str) -> int:
        history = [await durable_entry() for _ in range(STEPS)]
        nearly_done[id].set_result(None)
        return len(history)

    async def run(id: str) -> int:
        nearly_done[id] = Future()
        handle = await jobs.enqueue_async(job, id)
        # Polling for a result starts only now, so that DBOS is not charged for 200 pollers.
        await asyncio.wrap_future(nearly_done[id])
        return await handle.get_result(polling_interval_sec=_DBOS_POLL_SECONDS)

    DBOS.launch()
    try:
        jobs = await DBOS.register_queue_async("jobs", polling_interval_sec=_DBOS_POLL_SECONDS)
        yield run
    finally:
        await asyncio.to_thread(DBOS.destroy)


@asynccontextmanager
async def on_langgraph(graph: str, url: str) -> AsyncIterator[RunJob]:
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, min_size=10, kwargs=options, open=False) as pool:
        await (saver := AsyncPostgresSaver(pool)).setup()
        saved = GRAPHS[graph].compile(checkpointer=saver)

        async def run(id: str) -> int:
            config = {"configurable": {"thread_id": id}}
            return len(
                (await saved.ainvoke({"steps": STEPS}, config, durability="sync"))["history"]
            )

        yield run


@workflow.defn
class Job:
    @workflow.run
    async def run(self) -> int:
        step = partial(workflow.execute_activity, start_to_close_timeout=timedelta(seconds=60))
        return len([await step("add_entry") for _ in range(STEPS)])


@asynccontextmanager
async def on_temporal(address: str) -> AsyncIterator[RunJob]:
    client = await Client.connect(address)
    async with Worker(
        client,
        task_queue="jobs",
        workflows=[Job],
        activities=[activity.defn(add_entry)],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=IN_FLIGHT,
    ):
        yield lambda id: client.execute_workflow(Job.run, id=id, task_queue="jobs")


PEERS = {
    "DBOS": on_dbos,
    "LangGraph": partial(on_langgraph, "texts"),
    "LangGraph, messages": partial(on_langgraph, "messages"),
    "Temporal": on_temporal,
}
