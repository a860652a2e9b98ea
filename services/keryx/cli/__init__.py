"""The `keryx` command: a thin shell over the client and the service.

Each command imports what it needs when it runs, so that `--help` answers at once.
"""

from types import ModuleType
from typing import Annotated

import typer

from keryx.cli import (
    adapters,
    dataset,
    evaluate,
    gateway,
    guard,
    memory,
    monitor,
    rerun,
    schedule,
    scores,
    serve,
    skills,
    train,
    usage,
)
from keryx.cli.dev import dev
from keryx.cli.dlq import dlq
from keryx.cli.doctor import doctor
from keryx.cli.exits import run_to_exit
from keryx.cli.graph import graph
from keryx.cli.migrate import migrate
from keryx.cli.reading import jobs, show, trace
from keryx.cli.run import run
from keryx.cli.steering import approve, cancel, delete, reject, resume, retry
from keryx.cli.submit import submit
from keryx.cli.terminal import emit
from keryx.cli.worker import worker

commands = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(run, dev, worker, submit),
    *(jobs, show, trace, graph),
    *(approve, reject, resume, cancel, retry, delete),
    *(migrate, doctor),
):
    commands.command()(command)
commands.add_typer(dlq, name="dlq")
features: list[ModuleType] = [
    *(serve, rerun, gateway, usage, guard, monitor, memory, skills, schedule),
    *(scores, evaluate, dataset, train, adapters),
]
for entry in (entry for feature in features for entry in feature.COMMANDS):
    if isinstance(entry, typer.Typer):
        commands.add_typer(entry)
    else:
        commands.command()(entry)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        emit(f"keryx {version('keryx')}")
        raise typer.Exit


@commands.callback()
def _keryx(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """AI agents as durable jobs on Kafka.

    Try: keryx run "What is 1234 * 5678, divided by 2?"
    """


def main() -> None:
    run_to_exit(lambda: commands(prog_name="keryx"))
