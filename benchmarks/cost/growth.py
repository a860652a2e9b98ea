"""How the cost grows with a job's length and width, with jobs held, and with time."""

import resource
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.cost.meter import cpu_seconds, resident_megabytes
from benchmarks.cost.stack import ROLES, Stack, running_stack
from benchmarks.cost.testbed import Testbed
from benchmarks.cost.workload import ENTRY_BYTES
from benchmarks.harness.running import BenchmarkError, progress, wait_for
from keryx.testing import Reply, Request, ScriptedModel, grade, plan, say, verdict

_ROUNDS = 3
_WAITING_JOBS, _MODEL_SECONDS = 2000, 5
_IDLE_SECONDS = 30


def storage(bed: Testbed) -> Iterator[str]:
    with running_stack(bed.embedded) as stack:
        before = _row_bytes(stack)
        stack.cost(1, steps=500)
        ratio = (_row_bytes(stack) - before) / (500 * ENTRY_BYTES)
    print(f"Stored for 500 steps of 1 KB, with events and output: {ratio:.2f} times the payload")
    if ratio > 3:
        yield "storing at most 3 times the payload"


def length(bed: Testbed) -> Iterator[str]:
    """With as many jobs in flight, so that only their length differs."""
    with running_stack(bed.embedded) as stack:
        stack.drive(50, steps=50)
        pairs = [
            [
                stack.cost(jobs, steps=steps, in_flight=40).cpu_ms
                for jobs, steps in ((200, 50), (40, 500))
            ]
            for _ in range(_ROUNDS)
        ]
    yield from _ratio("a step of a 50-step job", "a 500-step one", pairs)


def width(bed: Testbed) -> Iterator[str]:
    with running_stack(bed.embedded) as stack:
        stack.drive(1, "fan", 1000)
        pairs = [
            [stack.cost(10_000 // ways, "fan", ways, in_flight=1).cpu_ms for ways in (1000, 10_000)]
            for _ in range(_ROUNDS)
        ]
    yield from _ratio("a task of a 1,000-way Send", "a 10,000-way one", pairs)


def waiting(bed: Testbed) -> Iterator[str]:
    """The executor starts once every job is planned. The model counts the calls that it holds."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    held, peak, lock = set[int](), 0, threading.Lock()
    at_once = {"plan": plan("Answer."), "verdict": verdict(1), "score": grade(1, 1)}

    def think(request: Request) -> Reply:
        nonlocal peak
        if request.purpose != "action":
            return at_once[request.purpose]
        with lock:
            held.add(id(request))
            peak = max(peak, len(held))
        time.sleep(_MODEL_SECONDS)
        held.remove(id(request))
        return say("Done.")

    others = tuple(role for role in ROLES if role != "executor")
    settings = {"max_active": _WAITING_JOBS, "score_sample": 1}
    with (
        ScriptedModel(think) as model,
        running_stack(bed.embedded, others, model_url=model.url, **settings) as stack,
    ):
        for number in range(_WAITING_JOBS):
            stack.sender.send({"id": f"job-{number}", "objective": "Think."})
        planned = "SELECT count(*) FROM steps WHERE role = 'executor'"
        wait_for(lambda: stack.fleet.sql(planned) == [(_WAITING_JOBS,)], "every plan")
        executor = stack.fleet.launch("executor", concurrency=_WAITING_JOBS)
        sizes, statuses = [], {}

        def has_every_result() -> bool:
            sizes.append(resident_megabytes(executor.process.pid))
            statuses.update((result["id"], result["status"]) for result in stack.results.values())
            return len(statuses) == _WAITING_JOBS

        wait_for(has_every_result, "every result", 300)
    if set(statuses.values()) != {"completed"}:
        raise BenchmarkError("Some of the waiting jobs failed.")
    print(f"One executor held {peak:,} of {_WAITING_JOBS:,} calls at once, in {max(sizes):.0f} MB")
    if peak < _WAITING_JOBS or max(sizes) >= 600:
        yield "holding every waiting job at once, under 600 MB"


def endurance(bed: Testbed, jobs: int = 100_000) -> Iterator[str]:
    rates, sizes = [], []
    with running_stack(bed.embedded) as stack:
        for tenth in range(1, 11):
            rates.append(stack.cost(jobs // 10).steps_a_second)
            sizes.append(sum(resident_megabytes(w.process.pid) for w in stack.workers.values()))
            progress(f"tenth {tenth}: {rates[-1]:,.0f} steps a second, {sizes[-1]:.0f} MB")
    print(
        f"Over {jobs:,} jobs, the first and last tenth ran at {rates[0]:,.0f} and {rates[-1]:,.0f} "
        f"steps a second, and left the five processes at {sizes[0]:.0f} and {sizes[-1]:.0f} MB"
    )
    if rates[-1] < 0.9 * rates[0] or sizes[-1] > 1.1 * sizes[0]:
        yield "a steady rate and flat memory"


def idleness(bed: Testbed) -> Iterator[str]:
    with running_stack(bed.apache) as stack:
        stack.drive(20)
        time.sleep(2)
        before = {role: cpu_seconds(w.process.pid) for role, w in stack.workers.items()}
        time.sleep(_IDLE_SECONDS)
        shares = {
            role: (cpu_seconds(worker.process.pid) - before[role]) / _IDLE_SECONDS
            for role, worker in stack.workers.items()
        }
    print("Idle, of a core:", ", ".join(f"{role} {share:.2%}" for role, share in shares.items()))
    if max(share for role, share in shares.items() if role != "keeper") >= 0.01:
        yield "an idle worker under 1% of a core"


def imports(_: Testbed) -> Iterator[str]:
    command = [sys.executable, "-X", "importtime", "-m", "keryx", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    heavy = sorted(packages & {"langgraph", "openai", "faust"})
    print(f"keryx --help imports, of langgraph, openai and faust: {', '.join(heavy) or 'none'}")
    if heavy or "typer" not in packages:
        yield "a light --help"


def _ratio(small: str, large: str, pairs: list[list[float]]) -> Iterator[str]:
    low, high = (median(side) for side in zip(*pairs, strict=True))
    print(f"CPU for {small}: {low:.2f} ms; of {large}: {high:.2f} ms, or {high / low:.2f} times")
    if high > 1.5 * low:
        yield f"at most 1.5 times the CPU for {large}"


def _row_bytes(stack: Stack) -> int:
    """Of live rows, with what they keep out of line. Indexes and the WAL are left out."""
    columns = stack.fleet.sql(
        "SELECT table_name,"
        " string_agg(format('coalesce(pg_column_size(%I), 0)', column_name), '+') "
        "FROM information_schema.columns WHERE table_schema = current_schema GROUP BY 1"
    )
    sizes = (stack.fleet.sql(f"SELECT sum(24 + {each}) FROM {table}") for table, each in columns)
    return sum(size[0][0] or 0 for size in sizes)
