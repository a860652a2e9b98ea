"""One process of the fleet: its connections, its lease, and a worker, a keeper or both."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

import uvloop

from keryx import tracing
from keryx.bus.admin import ensure_topics
from keryx.bus.producer import Bus
from keryx.bus.topics import KEEPER, STANDARD_ROLES
from keryx.clock import awake
from keryx.contracts.errors import UsageError, did_you_mean
from keryx.keeper.keeper import Keeper
from keryx.logs import start_logging
from keryx.redaction import register_environment, register_secret
from keryx.schedules import Schedule
from keryx.settings import Settings
from keryx.status import Health, serving_status
from keryx.store.database import Database
from keryx.store.lease import Lease, new_worker_id
from keryx.store.schedules import declare
from keryx.store.schema import migrate

if TYPE_CHECKING:
    from keryx.graph.program import Program

log = logging.getLogger("keryx")


def run_worker(settings: Settings, asked: Sequence[str]) -> None:
    """Serves until SIGTERM or SIGINT, then drains. A second signal cuts the drain short."""
    start_logging(settings.log_level, settings.log_format)
    _keep_secrets(settings)
    asked = [role.strip() for role in asked]
    programs: Mapping[str, Program] = {}
    schedules: Sequence[Schedule] = ()
    if settings.app or asked != [KEEPER]:  # a keeper needs no app, and must not offer the default
        from keryx.app import load_app

        app = load_app(settings.app)
        programs, schedules = app._programs, app._schedules
    roles = resolve_roles(asked, programs)

    async def serve() -> None:
        stop, hurry = asyncio.Event(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())
        async with serving(settings, programs, roles, hurry, schedules):
            await stop.wait()
            log.info("Stopping; running steps have %g s to finish", settings.drain_seconds)

    sys.setswitchinterval(0.001)  # or a busy loop keeps each consumer's thread waiting 5 ms a turn
    gc.freeze()  # the libraries' objects live for ever, so collections need not visit them
    gc.set_threshold(50_000)  # steps in flight hold many objects, and little of it is garbage
    loop = uvloop.new_event_loop()
    loop.run_until_complete(serve())  # asyncio.run would wait for the threads of abandoned steps


def resolve_roles(asked: Sequence[str], programs: Mapping[str, "Program"]) -> list[str]:
    used = [role for program in programs.values() for role in program.offer.roles]
    known = list(dict.fromkeys((*STANDARD_ROLES, *used, KEEPER)))
    if "all" in asked:
        return known
    for role in asked:
        if role not in known:
            hint = did_you_mean(role, known)
            raise UsageError(f"No node has the role {role!r}.{hint} Roles: {', '.join(known)}.")
    return list(dict.fromkeys(asked))


@asynccontextmanager
async def serving(
    settings: Settings,
    programs: Mapping[str, "Program"],
    roles: Sequence[str],
    hurry: asyncio.Event | None = None,
    schedules: Sequence[Schedule] | None = None,
) -> AsyncIterator[str]:
    """Serves the roles while the block runs, then drains, until `hurry` is set at the latest.

    Yields the worker's id. A server that cannot be reached at the start is an error; later it is
    waited for. If a loop dies, the block is cancelled and the loop's error raised.

    With `schedules` None, as for one job or one test, it neither declares nor ticks any.
    """
    id = new_worker_id()
    _keep_secrets(settings)
    tracing.start(f"keryx-{roles[0]}" if len(roles) == 1 else "keryx", id)
    offers = [program.offer for program in programs.values()]
    database = Database(settings, name=id)
    bus = Bus(settings, durable=KEEPER in roles)
    lease = Lease(database, id, roles, offers, settings.lease_seconds)
    health = Health(settings, database, bus, lease)
    async with AsyncExitStack() as connections:
        if settings.status_address:
            connections.enter_context(serving_status(settings.status_address, health))
        connections.callback(tracing.flush)
        connections.push_async_callback(database.close)
        await migrate(database)
        connections.push_async_callback(bus.close)
        await bus.connect()
        await ensure_topics(bus, bus.topics.all(role for offer in offers for role in offer.roles))
        await lease.start()
        connections.push_async_callback(lease.stop)
        if programs and schedules is not None:
            for name in await declare(database, id, programs, [s._row() for s in schedules]):
                log.warning("Schedule %s will not run until another gives up that name.", name)
        database.patient = True

        async with _supervised() as supervise:
            supervise(awake.run())
            supervise(health.watchdog.run())
            worker = keeper = None
            if step_roles := [role for role in roles if role != KEEPER]:
                from keryx.worker.worker import Worker  # a keeper alone is spared LangGraph

                for program in programs.values():
                    program.run_rerun = _run_rerun
                worker = Worker(settings, database, bus, lease, programs, step_roles)
                supervise(worker.run())
            if KEEPER in roles:
                keeper = Keeper(settings, database, bus, id, schedules=schedules is not None)
                supervise(keeper.run())
            health.phase = None
            log.info("Worker %s is ready: %s", id, ", ".join(roles))
            try:
                yield id
            finally:
                health.phase = "draining"
                if worker:
                    await worker.drain(hurry or asyncio.Event())
                if keeper:
                    await keeper.drain()


@asynccontextmanager
async def _supervised() -> AsyncIterator[Callable[[Coroutine[None, None, None]], None]]:
    """Runs loops until the block ends. Raises the first error itself, not a group of them."""
    tasks: list[asyncio.Task[None]] = []
    try:
        async with asyncio.TaskGroup() as group:
            yield lambda loop: tasks.append(group.create_task(loop))
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None


async def _run_rerun(*step: Any) -> Any:
    """Only a worker that meets a fork or a replay loads their code, and hooks into LangChain."""
    from keryx.enforcement.langchain_reruns import hook_chat_models
    from keryx.rerun.stepping import run_rerun

    hook_chat_models()
    return await run_rerun(*step)


def _keep_secrets(settings: Settings) -> None:
    register_environment()
    for secret in (settings.model_key, settings.wait_webhook, settings.wait_webhook_secret):
        if secret:
            register_secret(secret.get_secret_value())
