"""One role's worker under `keryx dev`: started again when it dies, and never left behind."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence

from keryx.bus.topics import KEEPER
from keryx.cli.terminal import say
from keryx.embedded import spawn
from keryx.embedded.processes import python_module
from keryx.outage import backoff

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30
_HEALTHY_SECONDS = 30  # a life this long forgives earlier deaths


class RoleProcess:
    shared_fds: Sequence[int] = ()

    def __init__(self, role: str) -> None:
        self.role = role
        # Until all are up, output is held: a bad app would be reported once by every role.
        self.held: list[str] = []
        self._output: Callable[[str], None] = self.held.append
        self._turn = threading.Lock()
        self._deaths = 0
        self._restart_at: float | None = None
        self._start()

    def owns(self, worker_id: str) -> bool:
        return worker_id.rsplit("-", 2)[-2:-1] == [str(self.process.pid)]

    def has_ended(self) -> bool:
        if self.process.poll() is None:
            return False
        self._relay.join(1)  # not for ever: a child of the worker may hold the pipe
        return True

    def release_output(self) -> None:
        with self._turn:
            self._output = self._print
            for line in self.held:
                self._print(line)

    def revive(self) -> None:
        """Call often. Starts the process again once it has been dead for its delay."""
        now = time.monotonic()
        if self._restart_at is None and self.has_ended():
            self._deaths = 0 if now - self._started_at > _HEALTHY_SECONDS else self._deaths
            delay = backoff(self._deaths, _FIRST_DELAY, _LONGEST_DELAY)
            self._deaths += 1
            self._restart_at = now + delay
            status = self.process.returncode
            how = f"signal {-status}" if status < 0 else f"status {status}"
            say(f"The {self.role} worker ended with {how}. It starts again in {delay:.1f} s.")
        elif self._restart_at is not None and now >= self._restart_at:
            self._restart_at = None
            self._start()

    def _launch(self) -> tuple[Sequence[str], dict[str, str]]:
        """The arguments of `keryx`, and its environment."""
        environment = dict(os.environ)
        environment.pop("KERYX_STATUS_ADDRESS", None)  # the roles cannot share one port
        if self.role == KEEPER:  # it needs no app, and starts sooner without
            environment.pop("KERYX_APP", None)
        return ("worker", "--role", self.role), environment

    def _start(self) -> None:
        arguments, environment = self._launch()
        self._started_at = time.monotonic()
        self.process = spawn(
            python_module("keryx", *arguments),
            environment | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
            pass_fds=self.shared_fds,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="backslashreplace",
            start_new_session=True,  # Ctrl-C reaches it once, through us; twice would cut its drain
        )
        self._relay = threading.Thread(target=self._pass_on, args=(self.process,), daemon=True)
        self._relay.start()

    def _pass_on(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdout
        with process.stdout as lines:
            for line in lines:
                with self._turn:
                    self._output(line.rstrip("\n"))

    def _print(self, line: str) -> None:
        say(f"{self.role:<9} | {line}")
