"""The servers that the tests run on: the embedded ones, or Apache Kafka and Postgres."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from infra.testservers.kafka import ApacheKafka
from keryx.contracts.errors import UsageError
from keryx.embedded.broker import Broker
from keryx.embedded.postgres import Postgres

if TYPE_CHECKING:
    from infra.testservers.containers import KafkaInDocker, PostgresInDocker

__all__ = ["ApacheKafka", "Servers", "servers"]


@dataclass(frozen=True)
class Servers:
    postgres: "Postgres | PostgresInDocker"
    broker: "Broker | ApacheKafka | KafkaInDocker"

    @property
    def kafka(self) -> str:
        return self.broker.bootstrap

    @property
    def database_url(self) -> str:
        return self.postgres.url


@contextmanager
def servers(kind: Literal["embedded", "apache"], folder: Path) -> Iterator[Servers]:
    """Running servers. Those of kind "apache" are in Docker where an engine runs."""
    chosen = _choose(kind, Path(folder))
    with chosen.postgres, chosen.broker:
        yield chosen


def _choose(kind: str, folder: Path) -> Servers:
    if kind == "embedded":
        folder.mkdir(parents=True, exist_ok=True)
        return Servers(Postgres(folder / "postgres"), Broker(log=folder / "broker.log"))
    if kind != "apache":
        raise UsageError(f"Test servers are 'embedded' or 'apache', not {kind!r}.")
    from infra.testservers import containers  # Slow to import.

    if containers.docker_runs():
        return Servers(containers.PostgresInDocker(), containers.KafkaInDocker())
    return Servers(Postgres(folder / "postgres"), ApacheKafka(folder / "kafka"))
