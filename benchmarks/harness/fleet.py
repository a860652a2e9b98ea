"""Real `keryx worker` processes in one namespace."""

import itertools
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, Self

import psycopg
from confluent_kafka import ConsumerGroupState, KafkaException
from confluent_kafka.admin import AdminClient

from benchmarks.harness import ledger
from benchmarks.harness.kafka import client_options
from benchmarks.harness.running import ROOT, BenchmarkError, wait_for
from infra.testservers import Servers
from keryx.embedded import spawn
from keryx.embedded.broker import Broker

# The embedded broker cannot describe its groups. This is several of its heartbeats.
_EMBEDDED_REBALANCE_SECONDS = 2


def _variables(settings: dict[str, object]) -> dict[str, str]:
    return {f"KERYX_{name.upper()}": str(value) for name, value in settings.items()}


class WorkerProcess:
    def __init__(self, roles: str, env: dict[str, str], log: Path) -> None:
        self.roles = roles
        self._log = log
        self._was_ready = False
        with log.open("wb") as output:
            command = [sys.executable, "-m", "keryx", "worker", "--role", roles]
            self.process = spawn(command, env, stdout=output, stderr=output, cwd=ROOT)

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    @property
    def was_ready(self) -> bool:
        self._was_ready = self._was_ready or "is ready" in self._log.read_text()
        return self._was_ready

    @property
    def last_words(self) -> str:
        return self._log.read_text().strip().rpartition("\n")[2]

    def wait_until_ready(self) -> None:
        wait_for(lambda: self.was_ready or not self.is_alive, f"a {self.roles} worker to start")
        if not self.was_ready:
            raise BenchmarkError(f"A {self.roles} worker did not start: {self.last_words}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Fleet:
    """`settings` are named as in `Settings`; all others keep their defaults."""

    def __init__(
        self, servers: Servers, folder: Path, namespace: str, app: str, **settings: object
    ) -> None:
        self.servers = servers
        self.namespace = namespace
        self.ledger = folder / f"{namespace}.ledger"
        self.ledger.touch()
        self._folder = folder
        self._app = app
        self._numbers = itertools.count(1)
        self._workers: list[WorkerProcess] = []
        settings |= {"kafka": servers.kafka, "database_url": servers.database_url}
        settings |= {"namespace": namespace, "home": folder / "home"}
        self._env = os.environ | _variables(settings)
        self._env[ledger.VARIABLE] = str(self.ledger)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        for worker in self._workers:
            worker.kill()

    @property
    def alive(self) -> list[WorkerProcess]:
        return [worker for worker in self._workers if worker.is_alive]

    def topic(self, name: str) -> str:
        return f"{self.namespace}.{name}"

    def launch(self, roles: str, **settings: object) -> WorkerProcess:
        """Does not wait for it."""
        env = self._env | _variables(settings | ({} if roles == "keeper" else {"app": self._app}))
        log = self._folder / f"{self.namespace}-{next(self._numbers)}-{roles.split(',')[0]}.log"
        worker = WorkerProcess(roles, env, log)
        self._workers.append(worker)
        return worker

    def wait_until_settled(self) -> None:
        """Until every live process is ready, and has its share of its groups' partitions."""
        for worker in self._workers:
            if not worker.was_ready:
                worker.wait_until_ready()
        if isinstance(self.servers.broker, Broker):
            time.sleep(_EMBEDDED_REBALANCE_SECONDS)
            return
        admin = AdminClient(client_options(self.servers.kafka))
        wait_for(lambda: self._groups_have_formed(admin), "the consumer groups to form")

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        options = f"-c search_path={self.namespace}"
        with psycopg.connect(self.servers.database_url, autocommit=True, options=options) as db:
            cursor = db.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def _groups_have_formed(self, admin: AdminClient) -> bool:
        sizes = Counter(self.topic(role) for w in self.alive for role in w.roles.split(","))
        try:
            groups = [asked.result() for asked in admin.describe_consumer_groups([*sizes]).values()]
        except KafkaException:  # the coordinator is still loading
            return False
        return all(
            group.state == ConsumerGroupState.STABLE
            and len(group.members) == sizes[group.group_id]
            and all(member.assignment.topic_partitions for member in group.members)
            for group in groups
        )
