"""How long the console's requests take over HTTP, with 100,000 jobs in Postgres."""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks.harness.fleet import Fleet
from benchmarks.harness.running import progress, run, scratch_folder, wait_for
from infra.testservers import Servers, servers
from keryx.embedded import spawn

PAGE = 50
MARK_MS = 100  # for the list, and for any filter that has no search
NAMESPACE = "console"

# Each is read until it has a page of jobs or no `next`, as the console does.
LISTS = {
    "The newest jobs": "jobs",
    "A page half-way down": "jobs?cursor={middle}",
    "Failed jobs, 2% of all": "jobs?status=failed",
    "Waiting jobs, 0.1%": "jobs?status=waiting",
    "Running jobs, of which there are none": "jobs?status=running",
    "An agent with 0.01% of the jobs": "jobs?agent=rare",
    "One thread": "jobs?thread=thread-7",
    "Search: a whole id": "jobs?search=job-17",
    "Search: a word in 20% of the jobs": "jobs?search=refund",
    "Search: words in no job": "jobs?search=no such words",
}
OTHERS = {
    "One job of 8 steps": "jobs/job-17",
    "One job of 500 steps": "jobs/job-1",
    "The counts in the margin": "overview",
    "The inbox": "waits",
    "Dead letters": "dead-letters?kind=failed_job&kind=rejected_message",
    "Backlog": "backlog",
    "A day's usage by agent": "usage?by=agent",
    "A day's usage over time": "usage/periods",
    "30 days' usage by agent": "usage?by=agent&seconds=2592000",
    "The latest scores": "scores",
    "A week's scores by agent": "scores/summary",
}


def main() -> Iterator[str]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.console", description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--times", type=int, default=11, help="that each request is made")
    options = parser.parse_args()
    if options.jobs < 100 or options.times < 1:
        parser.error("--jobs must be at least 100, and --times at least 1")

    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        running = stack.enter_context(servers("embedded", folder))
        http = _serve(stack, running, folder)
        progress(f"Writing {options.jobs:,} jobs")
        fleet = Fleet(running, folder, NAMESPACE, app="")
        fleet.sql(
            Path(__file__).with_suffix(".sql").read_text().replace("{jobs}", f"{options.jobs}")
        )
        fleet.sql("VACUUM ANALYZE")
        print("| Request | Median, ms | Slowest, ms |\n|---|---|---|")
        for name, path in (LISTS | OTHERS).items():
            path = path.format(middle=options.jobs // 2)
            _, *times = (_milliseconds(http, path) for _ in range(options.times + 1))
            median = statistics.median(times)
            print(f"| {name} | {median:,.0f} | {max(times):,.0f} |", flush=True)
            if name in LISTS and "search" not in path and median > MARK_MS:
                yield f"{name}, within {MARK_MS} ms"


def _serve(stack: ExitStack, running: Servers, folder: Path) -> httpx.Client:
    env = {"KERYX_KAFKA": running.kafka, "KERYX_DATABASE_URL": running.database_url}
    env |= {"KERYX_NAMESPACE": NAMESPACE, "KERYX_HOME": str(folder / "home")}
    log = folder / "serve.log"
    command = [sys.executable, "-m", "keryx", "serve", "--port", "0"]
    server = spawn(command, os.environ | env, stderr=stack.enter_context(log.open("wb")))
    stack.callback(server.wait)
    stack.callback(server.kill)
    found = wait_for(lambda: re.search(r"ready at (\S+),", log.read_text()), "the server to start")
    return stack.enter_context(
        httpx.Client(base_url=f"{found[1]}/v1/", trust_env=False, timeout=60)
    )


def _milliseconds(http: httpx.Client, path: str) -> float:
    began = time.perf_counter()
    page = http.get(path).raise_for_status().json()
    found = len(page["jobs"]) if "jobs" in page else PAGE
    while found < PAGE and page["next"]:
        url = httpx.URL(path).copy_set_param("cursor", page["next"])
        page = http.get(url).raise_for_status().json()
        found += len(page["jobs"])
    return (time.perf_counter() - began) * 1000


if __name__ == "__main__":
    run(main)
