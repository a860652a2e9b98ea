"""An app served by every role in this process, in a namespace of its own."""

import asyncio
import inspect
import threading
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from keryx.app import App, load_programs
from keryx.client import Client
from keryx.contracts.errors import UsageError
from keryx.learning.follow_up import reconfigured
from keryx.learning.settings import ScoreSettings
from keryx.service import resolve_roles, serving
from keryx.settings import Settings
from keryx.testing.scripted_model import ScriptedModel

T = TypeVar("T")

_PATIENCE = 120  # seconds for one call, so that a stuck job fails its test


class RunningApp:
    """Has every method of `Client`, as a plain function. `events` and `stream` give lists."""

    def __init__(self, app: Any, model: ScriptedModel | None = None, **settings: Any) -> None:
        if isinstance(app, str):
            self._programs = load_programs(app)
        elif isinstance(app, App):
            self._programs = app._programs
        else:
            self._programs = App(graphs={"graph": app})._programs
        scoring = {
            name: settings.pop(f"score_{name}")
            for name in ScoreSettings.model_fields
            if f"score_{name}" in settings
        }
        if unknown := settings.keys() - Settings.model_fields.keys():
            raise UsageError(f"There is no setting {min(unknown)!r}.")
        # Off unless asked for: a test's script does not expect the judge.
        self._programs = reconfigured(self._programs, ScoreSettings.load(**{"sample": 0} | scoring))
        self.model = model
        self._given: dict[str, Any] = {
            "namespace": f"t{uuid.uuid4().hex[:12]}",
            "unknown_grace_seconds": 0,
        } | settings
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            if self.model:
                self._given["model_url"] = cleanup.enter_context(self.model).url
            self._settings = Settings(**{"status_address": None} | self._given)
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, daemon=True).start()
            cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            self._stopping = asyncio.Event()
            ready: Future[Client] = Future()
            served = asyncio.run_coroutine_threadsafe(self._serve(ready), self._loop)
            cleanup.callback(served.result, _PATIENCE)
            cleanup.callback(self._loop.call_soon_threadsafe, self._stopping.set)
            served.add_done_callback(lambda _: ready.cancel())
            self._client = ready.result()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._cleanup.close()

    def client(self) -> Client:
        """A new async client, for a test that runs a loop of its own."""
        url = self._settings.database_url
        return Client(
            kafka=self._settings.kafka,
            database_url=url.get_secret_value() if url else None,
            namespace=self._settings.namespace,
        )

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._client, name)

        def call(*args: Any, **options: Any) -> Any:
            made = method(*args, **options)
            return self._finish(_listed(made) if inspect.isasyncgen(made) else made)

        return call

    def _finish(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(
            asyncio.wait_for(work, _PATIENCE), self._loop
        ).result()

    async def _serve(self, ready: Future[Client]) -> None:
        roles = resolve_roles(["all"], self._programs)
        async with (
            serving(self._settings, self._programs, roles, hurry=self._stopping),
            self.client() as client,
        ):
            ready.set_result(client)
            await self._stopping.wait()


async def _listed(items: AsyncIterator[T]) -> list[T]:
    return [item async for item in items]
