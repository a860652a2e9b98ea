"""Carries the faults out, each on a thread of its own so that they overlap."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

from benchmarks.chaos.activity import Activity, Running
from benchmarks.chaos.schedule import Fault, Kind
from benchmarks.chaos.topic_faults import duplicate_events, wipe_step_topics
from benchmarks.harness.fleet import Fleet, WorkerProcess
from benchmarks.harness.ledger import LedgerReader
from benchmarks.harness.running import BenchmarkError, progress, wait_for

# After SIGCONT, how long a process may take to show in the ledger what it was about to do.
_WAKING_SECONDS = 2
_AIMING_SECONDS = 20
_MOST_AT_ONCE = 16


class Strike(NamedTuple):
    kind: Kind
    jobs_in_flight: int
    steps_running: int


class Nemesis:
    """Also restarts the processes that end, as an orchestrator would."""

    def __init__(self, fleet: Fleet, lease: float, jobs_in_flight: Callable[[], int]) -> None:
        self.strikes: list[Strike] = []
        self.copies = 0
        self.deaths: list[str] = []  # the last words of processes that ended by themselves
        self._fleet = fleet
        self._lease = lease
        self._jobs_in_flight = jobs_in_flight
        self._workers = fleet.alive
        self._taken: set[WorkerProcess] = set()
        self._activity = Activity(LedgerReader(fleet.ledger))
        self._aiming: set[int] = set()
        self._pauses: set[int] = set()
        self._lock = threading.Lock()
        self._postgres, self._broker = threading.Lock(), threading.Lock()
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._going_on: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    @property
    def is_idle(self) -> bool:
        return not self._going_on

    @property
    def is_aiming(self) -> bool:
        """Whether a fault that is due still waits for something to hit."""
        return bool(self._aiming)

    @property
    def fleet_is_whole(self) -> bool:
        with self._lock:
            return len(self._untouched()) == len(self._workers)

    def pauses(self) -> frozenset[int]:
        with self._lock:
            return frozenset(self._pauses)

    def begin(self, fault: Fault) -> None:
        self._aiming.add(fault.number)
        self._going_on.append(self._threads.submit(self._carry_out, fault))

    def attend(self) -> None:
        """Raises what went wrong with a fault, and replaces the processes that have ended."""
        for finished in [future for future in self._going_on if future.done()]:
            self._going_on.remove(finished)
            finished.result()
        with self._lock:
            for place, worker in enumerate(self._workers):
                if not worker.is_alive:
                    # One that starts during an outage gives up, as it is meant to.
                    if worker.was_ready and worker not in self._taken:
                        self.deaths.append(worker.last_words)
                    self._workers[place] = self._fleet.launch(worker.roles)

    def _carry_out(self, fault: Fault) -> None:
        servers = self._fleet.servers
        match fault.kind:
            case "kill worker" | "kill keeper":
                victim = self._take_victim(fault)
                with self._striking(fault, victim):
                    victim.kill()
            case "pause worker" | "pause keeper":
                self._pause(fault, self._take_victim(fault))
            case "restart Postgres":
                with self._striking_server(fault, self._postgres):
                    servers.postgres.restart(immediate=fault.is_abrupt)
            case "restart broker":
                with self._striking_server(fault, self._broker):
                    servers.broker.restart(immediate=fault.is_abrupt)
            case "wipe step topics":
                with self._striking_server(fault, self._broker):
                    wait_for(lambda: wipe_step_topics(self._fleet), "step topics to delete")
            case "duplicate events":
                with self._striking_server(fault, self._broker):
                    self.copies += wait_for(lambda: duplicate_events(self._fleet), "events to copy")

    def _pause(self, fault: Fault, victim: WorkerProcess) -> None:
        with self._lock:
            self._pauses.add(fault.number)
        with self._striking(fault, victim):
            victim.process.send_signal(signal.SIGSTOP)
            time.sleep(fault.leases * self._lease)
            victim.process.send_signal(signal.SIGCONT)
        time.sleep(_WAKING_SECONDS)
        with self._lock:
            self._pauses.remove(fault.number)
            self._taken.remove(victim)

    def _take_victim(self, fault: Fault) -> WorkerProcess:
        """Best is a worker in the middle of an effect, with another left to succeed it."""
        is_keeper = fault.kind.endswith("keeper")
        settle_for_less_at = time.monotonic() + _AIMING_SECONDS

        def take() -> WorkerProcess | None:
            with self._lock:
                free = [w for w in self._untouched() if (w.roles == "keeper") == is_keeper]
                if time.monotonic() < settle_for_less_at:
                    paying = {step.pid for step in self._running_steps() if step.has_effect}
                    if len(free) < 2 or not paying:
                        return None
                    free = [w for w in free if is_keeper or w.process.pid in paying]
                if not free:
                    return None
                self._taken.add(victim := free[fault.victim % len(free)])
                return victim

        return wait_for(take, f"a process to {fault.kind.split()[0]}")

    @contextmanager
    def _striking_server(self, fault: Fault, turn: threading.Lock) -> Iterator[None]:
        with turn:
            with suppress(BenchmarkError):  # it then strikes anyway, and is reported as idle
                wait_for(self._running_steps, "a step to run", _AIMING_SECONDS)
            with self._striking(fault):
                yield

    @contextmanager
    def _striking(self, fault: Fault, victim: WorkerProcess | None = None) -> Iterator[None]:
        steps = self._running_steps(victim)
        strike = Strike(fault.kind, self._jobs_in_flight(), len(steps))
        self._aiming.remove(fault.number)
        progress(
            f"fault {fault.number + 1}: {fault.kind}, with {strike.jobs_in_flight} jobs in flight "
            f"and {strike.steps_running} steps running"
        )
        yield
        self.strikes.append(strike)

    def _running_steps(self, victim: WorkerProcess | None = None) -> list[Running]:
        pids = {worker.process.pid for worker in (*self._untouched(), victim) if worker}
        return [step for step in self._activity.now() if step.pid in pids]

    def _untouched(self) -> list[WorkerProcess]:
        return [w for w in self._workers if w not in self._taken and w.is_alive and w.was_ready]
