"""One Postgres for every system, and each broker from when it is first needed."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from infra.testservers import Servers
from infra.testservers.kafka import ApacheKafka
from keryx.embedded.broker import Broker
from keryx.embedded.postgres import Postgres


class Testbed:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder = folder
        self._cleanup = cleanup
        self.postgres = cleanup.enter_context(Postgres(folder / "postgres"))

    @cached_property
    def embedded(self) -> Servers:
        return Servers(self.postgres, self._cleanup.enter_context(Broker()))

    @cached_property
    def apache(self) -> Servers:
        kafka = ApacheKafka(self._folder / "kafka")
        return Servers(self.postgres, self._cleanup.enter_context(kafka))
