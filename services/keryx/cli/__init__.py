"""The `keryx` command: a thin shell over the client and the service."""

import typer

from keryx.cli.worker import worker

commands = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
commands.command()(worker)
commands.callback()(lambda: None)


def main() -> None:
    commands()
