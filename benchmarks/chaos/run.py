"""One run: start everything, send the jobs through the faults, and gather what happened."""

import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.chaos import mutations
from benchmarks.chaos.driver import Driver
from benchmarks.chaos.nemesis import Nemesis, Strike
from benchmarks.chaos.schedule import Fault
from benchmarks.chaos.script import follow_the_stages
from benchmarks.chaos.workload import PlannedJob
from benchmarks.harness.fleet import Fleet
from benchmarks.harness.kafka import Reader, Sender
from benchmarks.harness.ledger import LedgerReader
from benchmarks.harness.running import progress, wait_for
from infra.testservers import servers
from keryx.testing import ScriptedModel

LEASE_SECONDS = 2
PROCESSES = ["keeper"] * 2 + ["planner,executor,tool,evaluator"] * 3
# With the faults over and no job ending for this long, those that are left are lost.
_STALLED_SECONDS = 45
_TICK_SECONDS = 0.05
# Jobs and faults share a clock. It slows down for a fault that has nothing to hit yet, or else on
# a slow machine the faults would pass over a fleet that is down, and the jobs run after them.
_PACE_WHILE_AIMING = 0.2

_TALLY = """SELECT
    (SELECT count(*) FROM steps WHERE state = 'done'),
    (SELECT coalesce(sum(crashes), 0) FROM steps),
    (SELECT coalesce(sum(claims_from_kafka), 0)::bigint FROM workers),
    (SELECT coalesce(sum(claims_from_postgres), 0)::bigint FROM workers)"""
_UNKNOWN_OUTCOMES = """SELECT CASE WHEN closed_at IS NULL THEN 'left open'
    ELSE coalesce('answered ' || (answer ->> 'action'), 'settled by a late result') END, count(*)
    FROM waits WHERE reason = 'outcome_unknown' GROUP BY 1"""
_SCORES = "SELECT job_id, overall FROM scores"
_SCORINGS = "SELECT job_id, status FROM follow_ups WHERE purpose = 'score'"


@dataclass
class History:
    """The checker reads the first four. The rest shows how hard the run was."""

    results: list[dict[str, Any]]
    ledger: list[dict[str, Any]]
    scores: dict[str, float | None]
    scorings: list[tuple[str, str]]  # each follow-up's subject and status
    seconds: float
    strikes: list[Strike]
    copies: int
    deaths: list[str]
    letters: Counter[str]
    unknown_outcomes: Counter[str]
    steps: int
    rescues: int
    claims_from_kafka: int
    claims_from_postgres: int


def carry(
    jobs: Sequence[PlannedJob],
    faults: Sequence[Fault],
    seconds: float,
    without: str | None,
    folder: Path,
) -> History:
    """The jobs are sent evenly over `seconds`, which stretch while a fault takes aim."""
    with ExitStack() as stack:
        running = stack.enter_context(servers("apache", folder))
        model = stack.enter_context(ScriptedModel(follow_the_stages))
        settings = {"lease_seconds": LEASE_SECONDS, "model_url": model.url, "partitions": 6}
        settings["score_sample"] = 1
        fleet = stack.enter_context(
            Fleet(running, folder, "chaos", "benchmarks.chaos.app:app", **settings)
        )
        for roles in PROCESSES:
            fleet.launch(roles)
        fleet.wait_until_settled()
        if without:
            mutations.remove(without, fleet)

        sender = Sender(running.kafka, fleet.topic("jobs"))
        nemesis = stack.enter_context(Nemesis(fleet, LEASE_SECONDS, lambda: driver.in_flight))
        driver: Driver = Driver(
            sender,
            stack.enter_context(Reader(running.kafka, fleet.topic("results"))),
            stack.enter_context(Reader(running.kafka, fleet.topic("dlq"))),
            LedgerReader(fleet.ledger),
            nemesis.pauses,
        )
        progress(f"sending {len(jobs):,} jobs over {seconds:.0f} s")
        began = time.monotonic()
        _send_and_strike(driver, nemesis, jobs, faults, seconds)
        sender.flush()
        _let_finish(driver, nemesis)
        took = time.monotonic() - began
        _let_scoring_finish(fleet)
        time.sleep(LEASE_SECONDS)  # for stragglers to show, and for heartbeats to bring the counts

        with Reader(running.kafka, fleet.topic("results")) as afresh:
            results = list(afresh.values_to_the_end())
        return History(
            results,
            list(LedgerReader(fleet.ledger).new_entries()),
            dict(fleet.sql(_SCORES)),
            fleet.sql(_SCORINGS),
            took,
            nemesis.strikes,
            nemesis.copies,
            nemesis.deaths,
            driver.letters,
            Counter(dict(fleet.sql(_UNKNOWN_OUTCOMES))),
            *fleet.sql(_TALLY)[0],
        )


def _send_and_strike(
    driver: Driver,
    nemesis: Nemesis,
    jobs: Sequence[PlannedJob],
    faults: Sequence[Fault],
    seconds: float,
) -> None:
    elapsed, last = 0.0, time.monotonic()
    to_come = deque(faults)
    while driver.sent < len(jobs) or to_come or not nemesis.is_idle:
        now = time.monotonic()
        elapsed += (now - last) * (_PACE_WHILE_AIMING if nemesis.is_aiming else 1)
        last = now
        for job in jobs[driver.sent : int(len(jobs) * elapsed / seconds) + 1]:
            driver.submit(job)
        while to_come and to_come[0].at <= elapsed:
            nemesis.begin(to_come.popleft())
        _tick(driver, nemesis)


def _let_finish(driver: Driver, nemesis: Nemesis) -> None:
    def has_healed() -> bool:
        _tick(driver, nemesis)
        return nemesis.fleet_is_whole

    # Or else a slow start would be taken for lost jobs.
    wait_for(has_healed, "the killed processes to be replaced")
    progress(f"all sent, and the faults are over; {driver.in_flight} jobs in flight")
    deadline = time.monotonic() + _STALLED_SECONDS
    while (left := driver.in_flight) and time.monotonic() < deadline:
        _tick(driver, nemesis)
        if driver.in_flight < left:
            deadline = time.monotonic() + _STALLED_SECONDS


def _let_scoring_finish(fleet: Fleet) -> None:
    fewest, deadline = math.inf, math.inf
    while time.monotonic() < deadline:
        left = sum(status in ("queued", "running") for _, status in fleet.sql(_SCORINGS))
        if not left:
            return
        if left < fewest:
            fewest, deadline = left, time.monotonic() + _STALLED_SECONDS
        time.sleep(10 * _TICK_SECONDS)


def _tick(driver: Driver, nemesis: Nemesis) -> None:
    time.sleep(_TICK_SECONDS)
    nemesis.attend()
    driver.attend()
