"""keryx as users run it: a keeper and a process for each role, with jobs in and out by Kafka."""

import itertools
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from benchmarks.cost.meter import Cost, Meter
from benchmarks.cost.workload import IN_FLIGHT, STEPS
from benchmarks.harness.fleet import Fleet, WorkerProcess
from benchmarks.harness.kafka import PATIENCE, Reader, Sender
from benchmarks.harness.running import BenchmarkError, scratch_folder, wait_for
from infra.testservers import Servers
from keryx.embedded.broker import Broker

ROLES = ("keeper", "planner", "executor", "tool", "evaluator")


class Stack:
    def __init__(self, fleet: Fleet, workers: dict[str, WorkerProcess], results: Reader) -> None:
        self.fleet = fleet
        self.workers = workers
        self.results = results
        self.sender = Sender(fleet.servers.kafka, fleet.topic("jobs"))
        self._ids = itertools.count()

    def meter(self) -> Meter:
        servers: Any = self.fleet.servers
        owners = {"postgres": servers.postgres, "broker": servers.broker} | self.workers
        return Meter({name: owner.process.pid for name, owner in owners.items()})

    def cost(
        self, jobs: int, graph: str = "texts", steps: int = STEPS, in_flight: int = IN_FLIGHT
    ) -> Cost:
        """Until the last of their events has been published, too."""
        meter = self.meter()
        self.drive(jobs, graph, steps, in_flight)
        self.wait_until_published()
        return meter.cost_of(jobs * steps)

    def drive(
        self, jobs: int, graph: str = "texts", steps: int = STEPS, in_flight: int = IN_FLIGHT
    ) -> None:
        unsent, waited_for, progressed = jobs, set(), time.monotonic()
        while unsent or waited_for:
            while unsent and len(waited_for) < in_flight:
                unsent -= 1
                waited_for.add(id := f"job-{next(self._ids)}")
                self.sender.send({"id": id, "graph": graph, "input": {"steps": steps}})
            for result in self.results.values(1):
                _check(result, steps)
                waited_for.discard(result["id"])
                progressed = time.monotonic()
            if time.monotonic() - progressed > PATIENCE:
                raise BenchmarkError(f"No job ended for {PATIENCE} s.")

    def idle_job_ms(self, graph: str) -> float:
        time.sleep(0.1)
        began = time.perf_counter()
        self.drive(1, graph)
        return 1000 * (time.perf_counter() - began)

    def wait_until_published(self) -> None:
        unpublished = "SELECT FROM outbox LIMIT 1"
        wait_for(lambda: not self.fleet.sql(unpublished), "the outbox to empty")


@contextmanager
def running_stack(
    servers: Servers, roles: tuple[str, ...] = ROLES, **settings: Any
) -> Iterator[Stack]:
    with ExitStack() as cleanup:
        folder, namespace = cleanup.enter_context(scratch_folder()), f"k{uuid.uuid4().hex[:8]}"
        fleet = Fleet(servers, folder, namespace, "benchmarks.cost.app:app", **settings)
        cleanup.callback(fleet.sql, f"DROP SCHEMA IF EXISTS {namespace} CASCADE")
        cleanup.enter_context(fleet)
        workers = {role: fleet.launch(role) for role in roles}
        fleet.wait_until_settled()
        wait_ms = 5 if isinstance(servers.broker, Broker) else 500  # Kafka answers early
        results = Reader(servers.kafka, fleet.topic("results"), fetch_wait_ms=wait_ms)
        yield Stack(fleet, workers, cleanup.enter_context(results))


def _check(result: dict[str, Any], steps: int) -> None:
    is_whole = result["reference"] or len((result["output"] or {}).get("history", ())) == steps
    if result["status"] != "completed" or result["usage"]["steps"] != steps or not is_whole:
        raise BenchmarkError(f"Job {result['id']} was {result['status']}: {result['error']}")
