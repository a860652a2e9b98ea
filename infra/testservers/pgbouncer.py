"""pgbouncer in transaction mode, on loopback."""

import os
import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from keryx.embedded import processes
from keryx.embedded.files import open_private
from keryx.embedded.postgres import free_port

_NOBODY = 65534
_START_SECONDS = 30
# Fewer than one worker opens, so that every server session is shared between clients.
_SERVER_CONNECTIONS = 3


class PgBouncer:
    """Serves every database of one Postgres, and dies with the process that started it."""

    def __init__(self, folder: Path, postgres_port: int, passwords: Mapping[str, str]) -> None:
        self.folder = Path(folder).absolute()
        self.log = self.folder / "pgbouncer.log"
        self.port = free_port()
        self._postgres_port = postgres_port
        self._passwords = passwords

    def __enter__(self) -> Self:
        config = self._configure()
        account = f"switch:{_NOBODY}:{_NOBODY}" if os.geteuid() == 0 else ""  # it refuses root
        with open_private(self.log) as log:
            self._process = processes.start(
                ["pgbouncer", config],
                account=account,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.02)
        self.__exit__()
        raise processes.failure("pgbouncer did not start", self.log)

    def __exit__(self, *exception: object) -> None:
        processes.stop(self._process)

    def _configure(self) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        users, config = self.folder / "users.txt", self.folder / "pgbouncer.ini"
        users.write_text("".join(f'"{u}" "{word}"\n' for u, word in self._passwords.items()))
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres_port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {users}\n"
            f"pool_mode = transaction\ndefault_pool_size = {_SERVER_CONNECTIONS}\n"
            # Wipes the session after each transaction, so nothing can lean on it by luck.
            "server_reset_query_always = 1\nserver_round_robin = 1\n"
        )
        return config
