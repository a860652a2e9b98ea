"""How soon a step runs again on another worker after kill -9, and after a SIGTERM hand-back.

Every setting has its default. A hand-back is timed from a second SIGTERM, which cuts the drain
short. Trials run in rounds, side by side in namespaces of their own; no process starts while one
is being timed.
"""

import argparse
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks.harness.fleet import Fleet
from benchmarks.harness.kafka import Reader, Sender
from benchmarks.harness.ledger import LedgerReader
from benchmarks.harness.running import (
    BROKERS,
    BenchmarkError,
    progress,
    run,
    scratch_folder,
    wait_for,
)
from infra.testservers import Servers, servers

KILL, HAND_BACK = "kill -9", "hand-back"
MARKS = {KILL: 10, HAND_BACK: 2}  # seconds
_EXECUTORS = 2
_PROCESSES = 1 + _EXECUTORS


def main() -> Iterator[str]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recovery", description=__doc__)
    parser.add_argument("--broker", choices=BROKERS, help="by default both")
    parser.add_argument("--trials", type=int, default=20, help="of each kind, on each broker")
    parser.add_argument("--side-by-side", type=int, default=4, help="trials in one round")
    options = parser.parse_args()
    if min(options.trials, options.side_by_side) < 1:
        parser.error("--trials and --side-by-side must be at least 1")

    for kind in [options.broker] if options.broker else BROKERS:
        for how, times in _measure(kind, options.trials, options.side_by_side).items():
            print(
                f"{how} on {BROKERS[kind]}: median {statistics.median(times):.2f} s, "
                f"worst {max(times):.2f} s of {len(times)}",
                flush=True,
            )
            if max(times) > MARKS[how]:
                yield f"resuming within {MARKS[how]} s of a {how} on {BROKERS[kind]}"


def _measure(kind: Any, trials: int, side_by_side: int) -> dict[str, list[float]]:
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        running: Servers = stack.enter_context(servers(kind, folder))
        threads = stack.enter_context(ThreadPoolExecutor(side_by_side))
        fleets = [
            stack.enter_context(Fleet(running, folder, f"lane{number}", "benchmarks.apps:hold"))
            for number in range(min(trials, side_by_side))
        ]
        for fleet in fleets:
            fleet.launch("keeper")
        times: dict[str, list[float]] = {how: [] for how in MARKS}
        for how, measured in times.items():
            for done in range(0, trials, len(fleets)):
                lanes = fleets[: trials - done]
                list(threads.map(_replenish, lanes))
                latest = list(threads.map(partial(_trial, how, f"{how} {done}"), lanes))
                progress(f"{how} on {BROKERS[kind]}: {_listed(latest)}")
                measured += latest
        return times


def _replenish(fleet: Fleet) -> None:
    for _ in range(_PROCESSES - len(fleet.alive)):
        fleet.launch("executor")
    fleet.wait_until_settled()


def _trial(how: str, job: str, fleet: Fleet) -> float:
    def runs() -> list[dict[str, Any]]:
        return [entry for entry in LedgerReader(fleet.ledger).new_entries() if entry["job"] == job]

    sender = Sender(fleet.servers.kafka, fleet.topic("jobs"))
    sender.send({"id": job, "graph": "hold", "input": {"count": 0}})
    sender.flush()
    first = wait_for(runs, "the step to start")[0]
    victim = next(worker.process for worker in fleet.alive if worker.process.pid == first["pid"])

    if how == HAND_BACK:
        victim.terminate()
    time.sleep(random.uniform(0.2, 1.2))  # so as to fall anywhere between two heartbeats
    struck = time.time()
    if how == HAND_BACK:
        victim.terminate()
    else:
        victim.kill()
    second = wait_for(lambda: runs()[1:], f"the step to run again after the {how}")[0]

    if second["pid"] == first["pid"] or second["at"] < struck:
        raise BenchmarkError(f"The step ran again, but not because of the {how}.")
    with Reader(fleet.servers.kafka, fleet.topic("results")) as results:
        ends = wait_for(lambda: [r for r in results.values() if r["id"] == job], "the job's result")
    if ends[0]["output"] != {"count": 1}:
        raise BenchmarkError(f"After the {how}, the job's result was {ends[0]}.")
    wait_for(lambda: victim.poll() is not None, "the worker to exit")
    return float(second["at"] - struck)


def _listed(times: Sequence[float]) -> str:
    return ", ".join(f"{seconds:.2f}" for seconds in times) + " s"


if __name__ == "__main__":
    run(main)
