"""One Apache Kafka node in KRaft mode, on loopback and without Docker."""

import base64
import signal
import subprocess
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from infra.testservers.jars import java_command
from keryx.embedded import processes
from keryx.embedded.files import open_private, write_private
from keryx.embedded.postgres import free_port

START_SECONDS = 120
STARTED = b"Kafka Server started"


def node_properties(port: int, controller_port: int, *, bind: str) -> dict[str, str]:
    return {
        "node.id": "1",
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://{bind}:{port},CONTROLLER://127.0.0.1:{controller_port}",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": "0",
        "offsets.topic.num.partitions": "2",
        "offsets.topic.replication.factor": "1",
        "transaction.state.log.num.partitions": "1",
        "transaction.state.log.replication.factor": "1",
        "transaction.state.log.min.isr": "1",
        "log.cleaner.dedupe.buffer.size": str(8 * 2**20),
        # A node that was killed cannot register again until its old session has expired.
        "broker.session.timeout.ms": "4000",
        "broker.heartbeat.interval.ms": "250",
    }


class ApacheKafka:
    """Keeps its data and log in `folder`, and dies with the process that started it.

    `extra_properties` win over the defaults. In their values, `{port}` and `{controller_port}`
    stand for this node's, so that a test can replace the listeners.
    """

    def __init__(self, folder: Path, *, extra_properties: Mapping[str, str] | None = None) -> None:
        self.folder = Path(folder).absolute()
        self.log = self.folder / "kafka.log"
        self.extra_properties = dict(extra_properties or {})
        self.port = free_port()
        self.controller_port = free_port()
        self.process: processes.Process | None = None

    @property
    def bootstrap(self) -> str:
        return f"127.0.0.1:{self.port}"

    def start(self) -> None:
        if self._is_alive():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.folder / "server.properties"
        write_private(config, "".join(f"{key}={value}\n" for key, value in self._properties()))
        if not (self.folder / "data" / "meta.properties").exists():
            self._format(config)
        logged = self.log.stat().st_size if self.log.exists() else 0
        self.process = self._run("kafka.Kafka", str(config))
        deadline = time.monotonic() + START_SECONDS
        # The log, not a client, tells of readiness: the listeners may ask for credentials.
        while not self._has_logged(STARTED, since=logged):
            if not self._is_alive() or time.monotonic() > deadline:
                self.kill()
                raise processes.failure("Apache Kafka did not start", self.log)
            time.sleep(0.05)

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def restart(self, immediate: bool = False) -> None:
        """On the same port and data. An immediate restart begins with kill -9."""
        self._end(signal.SIGKILL if immediate else signal.SIGTERM)
        self.start()

    @staticmethod
    def tool_command(main_class: str, *args: str) -> list[str]:
        """The command for one of Kafka's clients, such as org.apache.kafka.tools.TopicCommand."""
        return java_command(main_class, *args, heap="256m", log_level="warn")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def _properties(self) -> list[tuple[str, str]]:
        properties = node_properties(self.port, self.controller_port, bind="127.0.0.1")
        properties["log.dirs"] = str(self.folder / "data")
        for key, value in self.extra_properties.items():
            value = value.replace("{controller_port}", str(self.controller_port))
            properties[key] = value.replace("{port}", str(self.port))
        return list(properties.items())

    def _format(self, config: Path) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        options = [f"--cluster-id={cluster_id}", f"--config={config}"]
        if self._run("kafka.tools.StorageTool", "format", *options).wait() != 0:
            raise processes.failure("Apache Kafka could not format its storage", self.log)

    def _run(self, main_class: str, *arguments: str) -> processes.Process:
        with open_private(self.log) as log:
            return processes.spawn(
                java_command(main_class, *arguments, heap="768m", log_level="info"),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _has_logged(self, text: bytes, since: int) -> bool:
        with self.log.open("rb") as log:
            log.seek(since)
            return text in log.read()

    def _is_alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def _end(self, how: int) -> None:
        if self.process:
            processes.stop(self.process, how, seconds=30)
            self.process = None
