"""How a command ends: with a status, and for an error with one line."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from keryx.cli.terminal import one_line, say
from keryx.contracts.errors import KeryxError, UsageError
from keryx.redaction import redact

FAILED, WRONG_USE, WAITING, INTERRUPTED = 1, 2, 3, 130
BY_JOB_STATUS = {"completed": 0, "failed": FAILED, "cancelled": FAILED, "waiting": WAITING}


def run_to_exit(command: Callable[[], object]) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a character
    status = 0
    try:
        command()
    except KeryxError as error:
        say(one_line(redact(str(error))))
        status = WRONG_USE if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        status = INTERRUPTED
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(bool(request.code))
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # a handed-back step's thread must not keep the process, or its effect, alive
