"""`keryx dev`: the embedded stack in the foreground, with one process per role."""

import os
from pathlib import Path
from typing import Annotated

import typer

from keryx.cli.options import AppSpec
from keryx.cli.terminal import say
from keryx.contracts.errors import RefusedError

# Other commands must use the same names to find this stack's jobs.
_NAMING = ("KERYX_NAMESPACE", "KERYX_TOPIC_PREFIX", "KERYX_GROUP_PREFIX", "KERYX_DATABASE_SCHEMA")


def dev(
    app: AppSpec = None,
    no_workers: Annotated[
        bool, typer.Option("--no-workers", help="Start only Postgres and the broker.")
    ] = False,
    no_console: Annotated[
        bool, typer.Option("--no-console", help="Leave the console and the HTTP API out.")
    ] = False,
    gateway: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Start the model gateway on these routes. "
            "By default KERYX_GATEWAY_CONFIG, else gateway.toml if there is one.",
        ),
    ] = None,
) -> None:
    """Run the embedded stack, a worker per role and the console, until stopped."""
    from keryx.api.listening import url_of
    from keryx.cli.dev_console import open_console_port
    from keryx.cli.dev_gateway import DevGateway
    from keryx.cli.dev_stack import DevStack
    from keryx.cli.servers import adopt, own_settings
    from keryx.embedded import attach
    from keryx.embedded.files import try_lock
    from keryx.embedded.home import Home

    _set_other_servers_aside()
    settings = own_settings(app=app)
    home = Home(settings.home)
    models = DevGateway.if_configured(gateway, settings)
    console = None if no_workers or no_console else open_console_port()
    if settings.app:
        os.environ["KERYX_APP"] = _from_anywhere(settings.app)
    with attach(home.path) as stack:
        only_dev = try_lock(home.run / "dev.lock")
        if only_dev is None:
            raise RefusedError(
                f"Another `keryx dev` is running in {home.path}. Stop it, or set KERYX_HOME."
            )
        shared_models = models.point_workers_here(stack) if models else {}
        adopt(stack.variables)
        shared = {name: value for name in (*_NAMING, "KERYX_APP") if (value := os.getenv(name))}
        shared |= {"KERYX_API_URL": url_of(console)} if console else {}
        with only_dev, DevStack(stack, own_settings(), models) as running:
            if not running.start(with_workers=not no_workers):
                return
            with_model = settings.model_url is None and models is None
            stack.write_env(shared | shared_models, with_model=with_model)
            if models:
                say(models.in_words)
            if console:
                say(f"The console is at {url_of(console)}")
            say(f"keryx is ready: Kafka at {stack.variables['KERYX_KAFKA']}, {running.in_words}.")
            say(f"Other commands find it through {home.env}. Ctrl-C stops it.")
            running.supervise(console)


def _set_other_servers_aside() -> None:
    servers = [name for name in ("KERYX_KAFKA", "KERYX_DATABASE_URL") if os.environ.get(name)]
    if servers:
        say(f"Ignoring {' and '.join(servers)}: `keryx dev` runs servers of its own.")
        for name in [*servers, *(name for name in os.environ if name.startswith("KERYX_KAFKA_"))]:
            del os.environ[name]


def _from_anywhere(app: str) -> str:
    source, colon, name = app.partition(":")
    is_file = source.endswith((".py", ".json"))
    return f"{Path(source).absolute()}{colon}{name}" if is_file else app
