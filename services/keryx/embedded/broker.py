"""An in-memory Kafka broker on loopback: librdkafka's mock cluster, in a process of its own."""

import subprocess
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Self

from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded import processes
from keryx.embedded.files import open_private

_PARTITIONS_ON_FIRST_USE = 4  # Fixed in librdkafka.


class Broker:
    """Dies with the process that started it. Each start is empty, and on a new port.

    Any topic appears on first use, with 4 partitions. Those named in `topics` exist from the
    start, with `partitions`.
    """

    def __init__(
        self,
        partitions: int = _PARTITIONS_ON_FIRST_USE,
        *,
        topics: Iterable[str] = (),
        log: Path | None = None,
    ) -> None:
        self.partitions = partitions
        self.topics = list(topics)
        self.log = log
        self.bootstrap = ""
        self.process: processes.Process | None = None
        if partitions != _PARTITIONS_ON_FIRST_USE and not self.topics:
            raise UsageError(f"Name the topics that are to have {partitions} partitions.")

    def start(self) -> None:
        if self.process and self.process.poll() is None:
            return
        arguments = [str(self.partitions), *self.topics]
        with open_private(self.log) if self.log else nullcontext() as log:
            self.process = processes.spawn(
                processes.python_module("keryx.embedded.mock_cluster", *arguments),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert self.process.stdout
        with self.process.stdout as announcement:
            self.bootstrap = announcement.readline().decode().strip()
        if not self.bootstrap:
            self.stop()
            what = "The embedded broker did not start"
            raise processes.failure(what, self.log) if self.log else KeryxError(f"{what}.")

    def stop(self) -> None:
        if self.process:
            processes.stop(self.process)
            self.process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
