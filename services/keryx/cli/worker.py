"""`keryx worker`: one stateless consumer."""

import os
import sys
from typing import Annotated

import typer

from keryx.contracts.errors import KeryxError, UsageError


def worker(
    role: Annotated[str, typer.Option(help="Roles, with commas between them, or `all`.")],
    app: Annotated[str | None, typer.Option(help="file.py[:name] or package.module:name.")] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Steps at once per role.")] = None,
) -> None:
    """Run steps of the given roles until stopped."""
    from keryx.service import run_worker
    from keryx.settings import Settings

    status = 0
    try:
        run_worker(Settings.load(app=app, concurrency=concurrency), role.split(","))
    except KeryxError as error:
        print(error, file=sys.stderr)
        status = 2 if isinstance(error, UsageError) else 1
    sys.stdout.flush()
    os._exit(status)  # a handed-back step's thread must not keep the process, or its effect, alive
