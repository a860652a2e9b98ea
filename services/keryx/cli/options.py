"""Arguments and options that several commands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobId = Annotated[str, typer.Argument(metavar="ID", help="The job's id.")]
AppSpec = Annotated[
    str | None,
    typer.Option(
        "--app", metavar="APP", help="file.py[:name], package.module:name or langgraph.json."
    ),
]
Limit = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="At most so many.")]
