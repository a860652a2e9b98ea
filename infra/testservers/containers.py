"""Apache Kafka and Postgres in Docker, with the same controls as the servers that run without it.

Each is published on a fixed loopback port, because Docker picks a new random one at each restart.
"""

import re
import secrets
import time
from typing import Self

from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient

from infra.testservers.kafka import START_SECONDS, STARTED, ApacheKafka, node_properties
from keryx.contracts.errors import KeryxError
from keryx.embedded.postgres import free_port

_KAFKA_IMAGE = "apache/kafka:4.2.0"
_POSTGRES_IMAGE = "pgvector/pgvector:pg18"


def docker_runs() -> bool:
    try:
        return bool(DockerClient(timeout=5).client.ping())
    except Exception:  # The client has an error of its own for each way of having no engine.
        return False


class _Server:
    _graceful_signal: str
    _abrupt_signal: str
    _ready_line: re.Pattern[bytes]

    def __init__(self, container: DockerContainer, inner_port: int, port: int) -> None:
        self.port = port
        # `with_bind_ports` cannot name an interface; Docker's own client takes this pair.
        container.ports[f"{inner_port}/tcp"] = ("127.0.0.1", port)  # type: ignore[assignment]
        self._container = container
        self._created = False

    def start(self) -> None:
        if self._is_running():
            return
        earlier = self._times_ready()
        if self._created:
            self._container.get_wrapped_container().start()
        else:
            self._container.start()
            self._created = True
        deadline = time.monotonic() + START_SECONDS
        while self._is_running() and time.monotonic() < deadline:
            if self._times_ready() > earlier:
                return
            time.sleep(0.2)
        output = self._output()[-2000:].decode(errors="replace")
        raise KeryxError(f"{self._container.image} did not start:\n{output}")

    def stop(self, immediate: bool = False) -> None:
        if self._is_running():
            container = self._container.get_wrapped_container()
            container.kill(self._abrupt_signal if immediate else self._graceful_signal)
            container.wait(timeout=START_SECONDS)

    def restart(self, immediate: bool = False) -> None:
        self.stop(immediate)
        self.start()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if self._created:
            self._container.stop()  # Removes the container and its volume.
            self._created = False

    def _is_running(self) -> bool:
        if self._created:
            self._container.reload()
        return self._created and self._container.status == "running"

    def _output(self) -> bytes:
        return b"".join(self._container.get_logs()) if self._created else b""

    def _times_ready(self) -> int:
        return len(self._ready_line.findall(self._output()))


class KafkaInDocker(_Server):
    _graceful_signal, _abrupt_signal = "SIGTERM", "SIGKILL"
    _ready_line = re.compile(STARTED)
    tool_command = staticmethod(ApacheKafka.tool_command)

    def __init__(self) -> None:
        # The same port inside, so that the node reaches itself at the address it advertises.
        port = free_port()
        container = DockerContainer(_KAFKA_IMAGE)
        for key, value in node_properties(port, 9093, bind="0.0.0.0").items():
            container.with_env(f"KAFKA_{key.upper().replace('.', '_')}", value)
        super().__init__(container, port, port)
        self.bootstrap = f"127.0.0.1:{port}"

    def kill(self) -> None:
        self.stop(immediate=True)


class PostgresInDocker(_Server):
    _graceful_signal, _abrupt_signal = "SIGINT", "SIGQUIT"
    # The image first runs a server with no TCP port, and that one is ready too.
    _ready_line = re.compile(rb"listening on IPv4.*?ready to accept connections", re.DOTALL)

    def __init__(self) -> None:
        password = secrets.token_hex(24)
        container = DockerContainer(_POSTGRES_IMAGE)
        container.with_envs(POSTGRES_USER="keryx", POSTGRES_PASSWORD=password)
        container.with_command("postgres -c max_connections=300")
        super().__init__(container, 5432, free_port())
        self.url = f"postgresql://keryx:{password}@127.0.0.1:{self.port}/postgres"
