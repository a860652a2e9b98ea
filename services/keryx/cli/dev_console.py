"""The console under `keryx dev`. Its port is open at once, and its process starts on first use."""

import os
import select
import socket
from collections.abc import Sequence

from keryx.api.listening import listen
from keryx.api.settings import USUAL_PORT, ApiSettings
from keryx.cli.role_process import RoleProcess
from keryx.contracts.errors import UsageError


def open_console_port() -> socket.socket:
    ApiSettings.load()  # a wrong setting is told now, and not to whoever first opens the page
    try:
        return listen("127.0.0.1", USUAL_PORT, has_token=False)
    except UsageError:
        return listen("127.0.0.1", 0, has_token=False)


def has_a_visitor(listener: socket.socket) -> bool:
    return bool(select.select([listener], [], [], 0)[0])


class ConsoleProcess(RoleProcess):
    def __init__(self, listener: socket.socket) -> None:
        self.shared_fds = (listener.fileno(),)
        super().__init__("console")
        self.release_output()

    def _launch(self) -> tuple[Sequence[str], dict[str, str]]:
        return ("serve", "--fd", str(self.shared_fds[0])), dict(os.environ)
