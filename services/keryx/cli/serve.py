"""`keryx serve`: the HTTP API and the console."""

import socket
from typing import Annotated

import typer


def serve(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 8300,
    host: Annotated[
        str, typer.Option(metavar="H", help="Any but loopback needs KERYX_API_TOKEN.")
    ] = "127.0.0.1",
    fd: Annotated[int | None, typer.Option(hidden=True, help="`keryx dev`'s open socket.")] = None,
) -> None:
    """Serve the HTTP API and the console, until stopped."""
    from keryx.api.listening import listen, require_token_beyond_loopback
    from keryx.api.settings import ApiSettings
    from keryx.cli.servers import servers

    own = ApiSettings.load()
    has_token = own.token is not None
    listener = listen(host, port, has_token=has_token) if fd is None else socket.socket(fileno=fd)
    require_token_beyond_loopback(listener.getsockname()[0], has_token)
    with listener, servers(to_send=True) as found:
        from keryx.api.service import run_api

        run_api(found.settings, own, found.client(), listener)


COMMANDS = [serve]
