"""One gateway process, from its start to its drain."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress

import uvloop
from aiohttp import ClientSession, web

from keryx import tracing
from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded import attach
from keryx.gateway import metrics
from keryx.gateway.access import Access, is_loopback
from keryx.gateway.adapters import Adapters
from keryx.gateway.api import Api
from keryx.gateway.config import EMBEDDED, RouteConfig
from keryx.gateway.route import Route
from keryx.gateway.routing import Router
from keryx.gateway.sharing import Sharing, UnsharedError
from keryx.gateway.shelves import Shelves
from keryx.gateway.upstream import Upstream, new_session
from keryx.logs import start_logging
from keryx.redaction import register_environment
from keryx.settings import Settings
from keryx.store.database import Database
from keryx.store.schema import migrate

log = logging.getLogger("keryx")

Provided = Mapping[str, tuple[RouteConfig, str]]  # each route with its provider's key
_EMBEDDED_TIMEOUT = 600  # it answers one call at a time, on a CPU


def run_gateway(
    settings: Settings, routes: Mapping[str, RouteConfig], keys: Sequence[str], host: str, port: int
) -> None:
    """Serves until SIGTERM or SIGINT, then drains. A second signal cuts the drain short."""
    start_logging(settings.log_level, settings.log_format)
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)  # it quotes broken requests
    register_environment()
    _allow_many_connections()
    with ExitStack() as held:
        listener = held.enter_context(_listen(host, port, bool(keys)))
        provided = {name: (route, route.provider_key()) for name, route in routes.items()}
        if embedded := [name for name, route in routes.items() if route.url == EMBEDDED]:
            variables = held.enter_context(attach(settings.home)).variables
            provided |= {name: _on_embedded_model(routes[name], variables) for name in embedded}
        tracing.start("keryx-gateway", f"{socket.gethostname()}-{os.getpid()}")
        held.callback(tracing.flush)
        gc.freeze()
        gc.set_threshold(50_000)
        serving = _serve(settings, provided, Access(keys, host), listener)
        uvloop.new_event_loop().run_until_complete(serving)


async def _serve(
    settings: Settings, provided: Provided, access: Access, listener: socket.socket
) -> None:
    stop, hurry = asyncio.Event(), asyncio.Event()
    async with AsyncExitStack() as held:
        sharing = await _share(settings)
        shelves = Shelves(sharing, settings.lease_seconds)
        session = await held.enter_async_context(new_session())
        routes = _routes(provided, session, sharing, shelves)
        adapters = Adapters(routes, sharing)
        await adapters.refresh()  # before the first call
        api = Api(Router(routes, adapters), access)
        duties = [sharing.watch(), shelves.tend(), adapters.follow()]
        duties += [route.quota.run() for route in routes.values()]
        working = asyncio.gather(*duties)
        working.add_done_callback(lambda _: stop.set())  # only by a fault, which is raised below
        server = web.Server(api.handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.5)
        await runner.setup()
        held.push_async_callback(runner.cleanup)
        await (site := web.SockSite(runner, listener, backlog=2048)).start()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: (hurry if stop.is_set() else stop).set()
            )
        log.info("The gateway is ready at %s/v1: %s", site.name.rstrip("/"), ", ".join(routes))
        await stop.wait()
        if working.done():
            working.result()
        log.info("Stopping; calls in flight have %g s to finish", settings.drain_seconds)
        api.is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(settings.drain_seconds):
                await asyncio.gather(*(route.quota.drain() for route in routes.values()))
                while api.in_flight and not hurry.is_set():
                    await asyncio.sleep(0.02)


def _routes(
    provided: Provided, session: ClientSession, sharing: Sharing, shelves: Shelves
) -> dict[str, Route]:
    return {
        name: Route(name, config, Upstream(name, config, key, session), sharing, shelves)
        for name, (config, key) in provided.items()
    }


async def _share(settings: Settings) -> Sharing:
    """A Postgres that cannot be reached at the start is an error; later it is done without."""
    if settings.database_url is None:
        log.info("KERYX_DATABASE_URL is not set, so limits and the cache are this process's own")
        return Sharing(None, settings.connect_seconds)
    database = Database(settings, "keryx-gateway")
    await migrate(database)
    sharing = Sharing(database, settings.connect_seconds)
    try:
        await sharing.read_clock()
    except UnsharedError:
        raise KeryxError(
            f"Cannot use Postgres at {database.address}. Try `keryx doctor`."
        ) from None
    metrics.postgres_up.labels(database.address).set_function(lambda: sharing.is_up)
    return sharing


def _listen(host: str, port: int, has_keys: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if not has_keys and not is_loopback(str(address[0])):
            raise UsageError(
                f"On {host}, anyone who can reach the gateway could spend its providers' keys. "
                "Set KERYX_GATEWAY_KEYS, or leave --host out."
            )
        return socket.create_server(address, family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot listen on port {port} of {host!r}: {error}.") from None


def _on_embedded_model(route: RouteConfig, variables: Mapping[str, str]) -> tuple[RouteConfig, str]:
    defaults = {
        "max_model_len": int(variables["KERYX_MODEL_CONTEXT"]),
        "max_tokens": int(variables["KERYX_MODEL_MAX_TOKENS"]),
        "tools": variables["KERYX_MODEL_TOOLS"] != "text",  # its template would drop them unsaid
        "timeout_seconds": _EMBEDDED_TIMEOUT,
    }
    unset = {name: value for name, value in defaults.items() if name not in route.model_fields_set}
    place = {"url": variables["KERYX_MODEL_URL"], "model": variables["KERYX_MODEL"]}
    return route.model_copy(update=unset | place), variables["KERYX_MODEL_KEY"]


def _allow_many_connections() -> None:
    """Each call holds two, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
