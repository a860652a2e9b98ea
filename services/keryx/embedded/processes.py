"""Child processes that cannot outlive this one, however it ends."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from keryx.contracts.errors import KeryxError
from keryx.embedded.files import last_line

Process = subprocess.Popen[Any]
Argv = Sequence[str | os.PathLike[str]]
_Request = tuple[Callable[[], Process], Future[Process]]

KERNEL_SIGNALS_ORPHANS = sys.platform == "linux"
_LAUNCHER = Path(__file__).with_name("launcher.py")


def spawn(argv: Argv, env: Mapping[str, str] | None = None, **popen_kwargs: Any) -> Process:
    """`subprocess.Popen`, for a child that is killed when this process ends, even by kill -9.

    The pid is the command's own. A command that cannot be run says so and exits with 127.
    """
    return start(argv, env=env, **popen_kwargs)


def start(
    argv: Argv,
    *,
    death_signal: int = signal.SIGKILL,
    account: str = "",
    pass_fds: Sequence[int] = (),
    **popen_kwargs: Any,
) -> Process:
    """`spawn`, with a choice of signal and, for root, of the account that the launcher takes."""
    lifeline = -1 if KERNEL_SIGNALS_ORPHANS else _lifeline(os.getpid())
    tie = [str(os.getpid()), str(lifeline), str(int(death_signal)), account]
    launch = partial(
        subprocess.Popen,
        [sys.executable, "-I", "-S", _LAUNCHER, *tie, *argv],
        pass_fds=[*pass_fds, lifeline] if lifeline >= 0 else pass_fds,
        **popen_kwargs,
    )
    started: Future[Process] = Future()
    _lasting_thread(os.getpid()).put((launch, started))
    return started.result()


def python_module(name: str, *arguments: str | Path) -> Argv:
    # -P: a file in the working folder must not shadow a module.
    return [sys.executable, "-P", "-m", name, *arguments]


def stop(process: Process, first: int = signal.SIGKILL, *, seconds: float = 10) -> None:
    """Returns once the process is gone; it is killed if `first` has not ended it in time."""
    process.send_signal(first)
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def failure(what: str, log: Path) -> KeryxError:
    reason = last_line(log) if log.exists() else ""
    return KeryxError(f"{what}{f' ({reason})' if reason else ''}. See {log}.")


@cache
def _lifeline(pid: int) -> int:
    """The reading end of a pipe that nobody writes to, and that closes with this process."""
    return os.pipe()[0]


@cache
def _lasting_thread(pid: int) -> SimpleQueue[_Request]:
    """Linux signals a child when the thread that started it ends, so this one never does."""
    requests: SimpleQueue[_Request] = SimpleQueue()

    def serve() -> None:
        while True:
            launch, started = requests.get()
            try:
                started.set_result(launch())
            except Exception as error:
                started.set_exception(error)

    threading.Thread(target=serve, name="keryx-spawn", daemon=True).start()
    return requests
