"""How long a high-priority job of 8 steps takes while a flood of low-priority jobs is worked on.

Every setting has its default, and each role has one process. The flood is of the same graph, and
is topped up before each sample. A sample runs from producing the job to reading its result.
"""

import argparse
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from benchmarks.harness.fleet import Fleet
from benchmarks.harness.kafka import PATIENCE, Reader, Sender
from benchmarks.harness.running import (
    BROKERS,
    BenchmarkError,
    progress,
    run,
    scratch_folder,
    wait_for,
)
from infra.testservers import servers

MARK_SECONDS = 1
_ROLES = ("keeper", "planner", "executor", "tool", "evaluator")
_STEPS = 8
_SPARE_JOBS = 1000  # so that the queue is still long enough when a sample ends
_MOST_TOP_UPS = 50


class Sample(NamedTuple):
    seconds: float
    queued: int  # when it had ended


class Flood:
    def __init__(self, fleet: Fleet, sender: Sender) -> None:
        self._fleet = fleet
        self._sender = sender
        self._sent = 0

    @property
    def queued(self) -> int:
        return self._of_its_jobs("count(*) FILTER (WHERE status = 'queued')")

    @property
    def steps_done(self) -> int:
        return self._of_its_jobs("coalesce(sum(steps), 0)")

    def top_up(self, least: int) -> None:
        """Returns with every job accepted, and well over `least` of them queued."""
        for _ in range(_MOST_TOP_UPS):
            if (lacking := least + _SPARE_JOBS - self.queued) <= 0:
                return
            for _ in range(lacking + _SPARE_JOBS):
                self._sender.send(_job(f"low-{self._sent}", "low"))
                self._sent += 1
            self._sender.flush()
            wait_for(self._is_accepted, "the flood to be accepted", 600)
        raise BenchmarkError("The flood ends as fast as it is accepted, so no queue forms.")

    def _is_accepted(self) -> bool:
        time.sleep(0.5)  # counting is a load of its own
        return self._of_its_jobs("count(*)") == self._sent

    def _of_its_jobs(self, aggregate: str) -> int:
        return int(self._fleet.sql(f"SELECT {aggregate} FROM jobs WHERE priority = 2")[0][0])


def main() -> Iterator[str]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.priority", description=__doc__)
    parser.add_argument("--broker", choices=BROKERS, help="by default both")
    parser.add_argument("--queued", type=int, default=20_000, help="low-priority jobs")
    parser.add_argument("--samples", type=int, default=20)
    options = parser.parse_args()
    if min(options.queued, options.samples) < 1:
        parser.error("--queued and --samples must be at least 1")

    for kind in [options.broker] if options.broker else BROKERS:
        samples, rate = _measure(kind, options.queued, options.samples)
        times, queued = [s.seconds for s in samples], [s.queued for s in samples]
        print(
            f"On {BROKERS[kind]}: median {statistics.median(times):.2f} s, "
            f"worst {max(times):.2f} s of {len(times)}, with {min(queued):,} to {max(queued):,} "
            f"jobs still queued; the flood ran at {rate:,.0f} steps a second",
            flush=True,
        )
        if max(times) > MARK_SECONDS:
            yield f"ending within {MARK_SECONDS} s on {BROKERS[kind]}"
        if min(queued) < options.queued or not rate:
            yield f"keeping {options.queued:,} jobs queued and worked on, on {BROKERS[kind]}"


def _measure(kind: Any, queued: int, count: int) -> tuple[list[Sample], float]:
    """The samples, and the flood's steps a second while they were taken."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        running = stack.enter_context(servers(kind, folder))
        fleet = stack.enter_context(Fleet(running, folder, "keryx", "benchmarks.apps:relay"))
        for role in _ROLES:
            fleet.launch(role)
        fleet.wait_until_settled()
        sender = Sender(running.kafka, fleet.topic("jobs"))
        results = stack.enter_context(
            Reader(running.kafka, fleet.topic("results"), fetch_wait_ms=10)
        )
        flood = Flood(fleet, sender)
        flood.top_up(queued)

        samples = []
        began, steps_before = time.monotonic(), flood.steps_done
        for number in range(count):
            flood.top_up(queued)
            time.sleep(random.uniform(0.5, 1))
            seconds = _time_urgent_job(f"high-{number}", sender, results)
            samples.append(sample := Sample(seconds, flood.queued))
            progress(f"{BROKERS[kind]}: {seconds:.2f} s, with {sample.queued:,} jobs still queued")
        return samples, (flood.steps_done - steps_before) / (time.monotonic() - began)


def _time_urgent_job(id: str, sender: Sender, results: Reader) -> float:
    results.messages()  # the flood's, which would otherwise be read on this job's time
    began = time.monotonic()
    sender.send(_job(id, "high"))
    while time.monotonic() - began < PATIENCE:
        for result in results.values(0.1):
            if result["id"] == id:
                if result["output"] != {"count": _STEPS}:
                    raise BenchmarkError(f"The urgent job's result was {result}.")
                return time.monotonic() - began
    raise BenchmarkError(f"The urgent job did not end within {PATIENCE} s.")


def _job(id: str, priority: str) -> dict[str, Any]:
    return {"id": id, "graph": "relay", "input": {"count": 0}, "priority": priority}


if __name__ == "__main__":
    run(main)
