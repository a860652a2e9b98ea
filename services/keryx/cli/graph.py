"""`keryx graph`: a graph and its roles, as Mermaid."""

from typing import Annotated

import typer

from keryx.cli.options import AppSpec, Json
from keryx.cli.terminal import emit, emit_json, reserve_stdout


def graph(
    name: Annotated[str, typer.Argument(help="A graph or an agent; agent:NAME if it is both.")],
    app: AppSpec = None,
    json_output: Json = False,
) -> None:
    """Print a graph, with each node's role, as Mermaid."""
    from keryx.app import load_programs
    from keryx.cli.crew import unknown_target
    from keryx.cli.servers import load_settings
    from keryx.graph.drawing import as_mermaid, outline

    reserve_stdout()
    spec = load_settings(app=app).app
    programs = load_programs(spec)
    for target in (f"graph:{name}", f"agent:{name}", name):
        if target in programs:
            program = programs[target]
            return emit_json(outline(program)) if json_output else emit(as_mermaid(program))
    raise unknown_target(f"graph:{name}", programs, "" if spec else "Name your app with --app.")
