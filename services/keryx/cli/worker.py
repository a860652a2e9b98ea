"""`keryx worker`: one stateless consumer."""

from typing import Annotated

import typer

from keryx.cli.options import AppSpec


def worker(
    role: Annotated[
        str,
        typer.Option(
            metavar="ROLES",
            help="planner, executor, tool, evaluator, keeper or one of the app's own, "
            "with commas between several; or all.",
        ),
    ],
    app: AppSpec = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Steps at once per role.")
    ] = None,
) -> None:
    """Run steps of the given roles until stopped."""
    from keryx.cli.servers import load_settings, require_servers

    settings = load_settings(app=app, concurrency=concurrency)
    require_servers(settings)

    from keryx.service import run_worker

    run_worker(settings, role.split(","))
