"""One run of a peer, in a new process and on a new database or server."""

import asyncio
import multiprocessing
import shutil
import socket
import subprocess
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from benchmarks.cost.meter import Cost, Meter
from benchmarks.cost.workload import IN_FLIGHT, STEPS
from benchmarks.harness.running import BenchmarkError, scratch_folder, wait_for
from keryx.embedded import processes, spawn
from keryx.embedded.postgres import Postgres


class PeerRun(NamedTuple):
    cost: Cost
    idle_job_ms: list[float]


def run_peer(name: str, postgres: Postgres, jobs: int, idle_jobs: int) -> PeerRun:
    server = _temporal() if name == "Temporal" else _database(postgres)
    fresh = multiprocessing.get_context("spawn")
    with server as (address, trees), ProcessPoolExecutor(1, fresh) as process:
        return process.submit(_run_here, name, address, trees, jobs, idle_jobs).result()


def _run_here(*arguments: Any) -> PeerRun:
    return asyncio.run(_measure(*arguments))


async def _measure(
    name: str, address: str, trees: dict[str, int], jobs: int, idle_jobs: int
) -> PeerRun:
    try:
        from benchmarks.cost.peers import PEERS
    except ModuleNotFoundError as error:
        raise BenchmarkError(f"{error}. Run it with `./uvw run --group peers`.") from None

    async with PEERS[name](address) as run:
        await _drive(run, jobs // 10)
        meter = Meter(trees)
        await _drive(run, jobs)
        cost, times = meter.cost_of(jobs * STEPS), []
        for _ in range(idle_jobs):
            await asyncio.sleep(0.1)
            began = time.perf_counter()
            await _one(run)
            times.append(1000 * (time.perf_counter() - began))
    return PeerRun(cost, times)


async def _drive(run: Callable[[str], Awaitable[int]], jobs: int) -> None:
    left = iter(range(jobs))

    async def one_after_another() -> None:
        for _ in left:
            await _one(run)

    await asyncio.gather(*(one_after_another() for _ in range(IN_FLIGHT)))


async def _one(run: Callable[[str], Awaitable[int]]) -> None:
    if (length := await run(uuid.uuid4().hex)) != STEPS:
        raise BenchmarkError(f"A peer's job made {length} steps.")


@contextmanager
def _database(postgres: Postgres) -> Iterator[tuple[str, dict[str, int]]]:
    assert postgres.process
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE peer")
        try:
            yield f"{postgres.url.rpartition('/')[0]}/peer", {"postgres": postgres.process.pid}
        finally:
            admin.execute("DROP DATABASE peer WITH (FORCE)")


@contextmanager
def _temporal() -> Iterator[tuple[str, dict[str, int]]]:
    """Its dev server has only SQLite, here with every commit synced."""
    if not shutil.which("temporal"):
        raise BenchmarkError("Install Temporal's command line, or leave it out with --systems.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    health = ["temporal", "operator", "cluster", "health", "--address", f"127.0.0.1:{port}"]
    with scratch_folder() as folder:
        server = spawn(_dev_server(port, folder), stdout=subprocess.DEVNULL)
        try:
            wait_for(lambda: not subprocess.run(health, capture_output=True).returncode, "Temporal")
            yield health[-1], {"temporal": server.pid}
        finally:
            processes.stop(server)


def _dev_server(port: int, folder: Path) -> list[str]:
    return [
        *("temporal", "server", "start-dev", "--headless", "--log-level=error"),
        *("--ip=127.0.0.1", f"--port={port}", f"--db-filename={folder / 'temporal.db'}"),
        *("--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"),
        "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    ]
