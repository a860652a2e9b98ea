"""What `keryx dev` keeps running on top of the embedded servers."""

import asyncio
import contextlib
import signal
import socket
import threading
import time
from collections.abc import Iterable

from keryx.bus.topics import KEEPER, STANDARD_ROLES
from keryx.cli.dev_console import ConsoleProcess, has_a_visitor
from keryx.cli.dev_gateway import DevGateway, GatewayProcess
from keryx.cli.exits import WRONG_USE
from keryx.cli.role_process import RoleProcess
from keryx.cli.terminal import one_line, say
from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded import Stack, prepare_model
from keryx.settings import Settings

_LOOK_SECONDS = 0.1
_HAND_BACK_SECONDS = 10  # beyond the drain, before a worker is killed


class DevStack:
    def __init__(self, stack: Stack, settings: Settings, models: DevGateway | None) -> None:
        self._stack = stack
        self._models = models
        self._gateway: list[GatewayProcess] = []  # one or none
        self._console: list[ConsoleProcess] = []  # likewise
        self._settings = settings
        self._workers: dict[str, RoleProcess] = {}
        self._signals = 0

    def __enter__(self) -> "DevStack":
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._count_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.process.kill()
            child.process.wait()

    @property
    def _children(self) -> list[RoleProcess]:
        return [*self._gateway, *self._console, *self._workers.values()]

    @property
    def in_words(self) -> str:
        return f"workers for {', '.join(self._workers)}" if self._workers else "no workers"

    def start(self, *, with_workers: bool) -> bool:
        """False if a signal came first."""
        if self._models:  # before the workers, whose first calls would otherwise find nobody
            self._gateway.append(GatewayProcess(self._models))
            self._until_gateway_is_up(*self._gateway)
        if with_workers:
            self._add((*STANDARD_ROLES, KEEPER))
            asyncio.run(self._until_workers_are_up())
        else:
            asyncio.run(self._make_schema_and_topics(self._roles_of_app()))
        return not self._signals

    def supervise(self, console_port: socket.socket | None) -> None:
        """Until a signal, or the end of a server."""
        download = threading.Thread(target=_show_download, daemon=True)
        while not self._signals:
            self._stack.check()
            for child in self._children:
                child.revive()
            if console_port and not self._console and has_a_visitor(console_port):
                self._console.append(ConsoleProcess(console_port))
            if download.ident is None and self._stack.model_wanted():
                download.start()
            time.sleep(_LOOK_SECONDS)
        if self._workers:
            say("Stopping. Running steps may finish; another Ctrl-C hands them back.")
        # The keeper goes last, so that it publishes what the others finish.
        self._drain([worker for role, worker in self._workers.items() if role != KEEPER])
        self._drain([worker for role, worker in self._workers.items() if role == KEEPER])
        self._drain([*self._gateway, *self._console])

    def _until_gateway_is_up(self, gateway: GatewayProcess) -> None:
        while not self._signals and not gateway.is_ready:
            self._stack.check()
            self._raise_if_one_ended([gateway])
            time.sleep(_LOOK_SECONDS / 2)
        gateway.release_output()

    def _add(self, roles: Iterable[str]) -> None:
        for role in roles:
            if role not in self._workers:
                self._workers[role] = RoleProcess(role)

    async def _until_workers_are_up(self) -> None:
        """The workers say which roles their app has, so this process need not load it too."""
        from keryx.cli.crew import Crew
        from keryx.store.database import Database
        from keryx.store.schema import migrate

        database = Database(self._settings)
        try:
            await migrate(database)
            while not self._signals:
                self._stack.check()
                self._raise_if_one_ended(self._workers.values())
                crew = await Crew.of(database)
                workers = self._workers.values()
                ours = [view for view in crew.workers if any(w.owns(view.id) for w in workers)]
                targets = {target for view in ours for target in view.targets}
                offers = [offer for offer in crew.offers if offer.target in targets]
                self._add(role for offer in offers for role in offer.roles)
                if len(ours) == len(self._workers) and len(offers) == len(targets):
                    break
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            await database.close()
        for worker in self._workers.values():
            worker.release_output()

    def _raise_if_one_ended(self, workers: Iterable[RoleProcess]) -> None:
        for worker in workers:
            if worker.has_ended():
                last_words = worker.held[-1] if worker.held else "It gave no reason."
                if worker.process.returncode == WRONG_USE:
                    raise UsageError(last_words)
                raise KeryxError(f"The {worker.role} worker did not start. {last_words}")

    def _roles_of_app(self) -> list[str]:
        if self._settings.app is None:
            return []
        from keryx.app import load_programs

        programs = load_programs(self._settings.app)
        return [role for program in programs.values() for role in program.offer.roles]

    async def _make_schema_and_topics(self, roles: list[str]) -> None:
        from keryx.bus.admin import ensure_topics
        from keryx.bus.producer import Bus
        from keryx.store.database import Database
        from keryx.store.schema import migrate

        async with contextlib.AsyncExitStack() as connections:
            database, bus = Database(self._settings), Bus(self._settings, durable=False)
            connections.push_async_callback(database.close)
            connections.push_async_callback(bus.close)
            await migrate(database)
            await bus.connect()
            await ensure_topics(bus, bus.topics.all(roles))

    def _drain(self, workers: list[RoleProcess]) -> None:
        deadline = time.monotonic() + self._settings.drain_seconds + _HAND_BACK_SECONDS
        passed_on = 0
        while time.monotonic() < deadline and not all(worker.has_ended() for worker in workers):
            if passed_on < self._signals:
                passed_on += 1
                for worker in workers:
                    worker.process.terminate()
            time.sleep(_LOOK_SECONDS / 2)

    def _count_signal(self, *_: object) -> None:
        self._signals += 1


def _show_download() -> None:
    try:
        prepare_model()
    except KeryxError as error:
        say(one_line(str(error)))
