"""Throughput as executors go from 1 to 4 and back, under load, on Apache Kafka.

The built-in agent runs on a scripted model that is slow for the executor alone. Executors have
few slots, so that slots are the limit, and not this machine. They leave on SIGTERM.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from benchmarks.harness.fleet import Fleet, WorkerProcess
from benchmarks.harness.kafka import Reader, Sender
from benchmarks.harness.running import BenchmarkError, progress, run, scratch_folder, wait_for
from infra.testservers import servers
from keryx.testing import Reply, Request, ScriptedModel, plan, say, verdict

MARK = 3.5
_EXECUTORS = (1, 4, 1)
_SLOTS = 4
_MODEL_SECONDS = 2
_WARM_UP_SECONDS = 3 * _MODEL_SECONDS
_BACKLOG = 150  # enough that every executor's partitions hold work


def _script(request: Request) -> Reply:
    if request.purpose == "action":
        return say(request.objective).after(_MODEL_SECONDS)
    return plan("Say it") if request.purpose == "plan" else verdict(1)


class Load:
    """Keeps a backlog of jobs, each of which must answer with its own id."""

    def __init__(self, sender: Sender, results: Reader) -> None:
        self.sent = 0
        self.outputs: dict[str, object] = {}
        self._sender = sender
        self._results = results

    def keep_up(self, seconds: float) -> float:
        """Returns the jobs that ended a second."""
        began, before = time.monotonic(), len(self.outputs)
        while time.monotonic() - began < seconds:
            while self.sent - len(self.outputs) < _BACKLOG:
                self._sender.send({"id": f"job-{self.sent}", "objective": f"job-{self.sent}"})
                self.sent += 1
            self.has_ended()
        return (len(self.outputs) - before) / (time.monotonic() - began)

    def has_ended(self) -> bool:
        self.outputs |= {result["id"]: result["output"] for result in self._results.values(0.1)}
        return len(self.outputs) == self.sent


def main() -> Iterator[str]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="measured at each size")
    options = parser.parse_args()
    if options.seconds < 2 * _MODEL_SECONDS:
        parser.error(f"--seconds must be at least {2 * _MODEL_SECONDS}")

    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        running = stack.enter_context(servers("apache", folder))
        model = stack.enter_context(ScriptedModel(_script))
        fleet = stack.enter_context(Fleet(running, folder, "keryx", "", model_url=model.url))
        for role in ("keeper", "planner", "evaluator"):
            fleet.launch(role)
        fleet.wait_until_settled()
        results = stack.enter_context(Reader(running.kafka, fleet.topic("results")))
        load = Load(sender := Sender(running.kafka, fleet.topic("jobs")), results)
        rates = []
        for wanted in _EXECUTORS:
            _scale(fleet, wanted, load)
            load.keep_up(_WARM_UP_SECONDS)
            rates.append(load.keep_up(options.seconds))
            progress(f"{wanted} executors: {rates[-1]:.2f} jobs a second")
        sender.flush()
        with suppress(BenchmarkError):  # what has not ended by then counts as lost
            wait_for(load.has_ended, "the backlog to end", 2 * _BACKLOG * _MODEL_SECONDS / _SLOTS)
        calls = Counter(r.objective for r in model.requests if r.purpose == "action")

    ratio = rates[1] / max(rates[0], rates[2])
    lost = load.sent - len(load.outputs)
    wrong = sum(output != id for id, output in load.outputs.items())
    print(f"Jobs a second with {_EXECUTORS} executors: {', '.join(f'{r:.2f}' for r in rates)}")
    print(f"Four executors carry {ratio:.2f} times what one does, at its better rate.")
    repeated = calls.total() - len(calls)
    print(f"Of {load.sent} jobs: {lost} lost, {wrong} wrong, {repeated} model calls repeated.")
    if ratio < MARK:
        yield f"{MARK} times the throughput"
    if lost or wrong:
        yield "losing nothing"


def _scale(fleet: Fleet, wanted: int, load: Load) -> None:
    def executors() -> list[WorkerProcess]:
        return [worker for worker in fleet.alive if worker.roles == "executor"]

    def is_done() -> bool:
        load.keep_up(0.5)
        return [worker.was_ready for worker in executors()] == [True] * wanted

    for _ in range(wanted - len(executors())):
        fleet.launch("executor", concurrency=_SLOTS)
    for worker in executors()[wanted:]:
        worker.process.terminate()
    wait_for(is_done, f"{wanted} executors")


if __name__ == "__main__":
    run(main)
