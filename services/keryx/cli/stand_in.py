"""Serving every role inside `keryx run`, for a job that has no workers."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from keryx.cli.crew import unknown_target
from keryx.cli.servers import Servers, adopt, own_settings
from keryx.client import Client
from keryx.contracts.errors import KeryxError
from keryx.embedded import Stack, attach, prepare_model

if TYPE_CHECKING:
    from keryx.graph.program import Program

T = TypeVar("T")

# Queued jobs of other apps are not unknown just because this one lacks their agents.
_NEVER_UNKNOWN_SECONDS = 365 * 86_400


class StandIn:
    def __init__(self, servers: Servers, cleanup: contextlib.ExitStack) -> None:
        self._app = servers.settings.app
        self._cleanup = cleanup
        self._programs: Mapping[str, Program] | None = None
        self._worker_id: str | None = None
        self._dismissed = asyncio.Event()
        self.stack: Stack | None = servers.stack
        self.hurry = asyncio.Event()

    @property
    def is_prepared(self) -> bool:
        return self._programs is not None

    def load(self, target: str, also_known: set[str], *, scores: bool = False) -> None:
        """Blocks, and needs a thread with no event loop: an app may start one as it loads."""
        from keryx.app import load_programs

        programs = load_programs(self._app)
        if target not in programs:
            advice = "" if self._app else "Name your app with --app."
            raise unknown_target(target, programs.keys() | also_known, advice)
        if not scores and any(name.startswith("score:") for name in programs):
            from keryx.learning.follow_up import reconfigured
            from keryx.learning.settings import ScoreSettings

            # Scoring would compete with this job for the model, and be cut short after it.
            programs = reconfigured(programs, ScoreSettings.load(), is_held=True)
        self._programs = programs

    def provide_model(self) -> None:
        """Blocks while the embedded model is downloaded, if an agent would use that."""
        if self.stack is None and own_settings().model_url is None:
            self.stack = self._cleanup.enter_context(attach(own_settings().home))
            adopt(self.stack.variables)
        if self.stack and own_settings().model_url == self.stack.variables["KERYX_MODEL_URL"]:
            prepare_model()

    async def serve(self) -> None:
        """Until dismissed."""
        from keryx.service import resolve_roles, serving

        programs = self._programs or {}
        settings = own_settings(app=self._app, unknown_grace_seconds=_NEVER_UNKNOWN_SECONDS)
        settings = settings.model_copy(update={"status_address": None})  # a worker may hold it
        roles = resolve_roles(["all"], programs)
        async with serving(settings, programs, roles, self.hurry) as self._worker_id:
            await self._dismissed.wait()

    async def dismiss(self, client: Client, tell: Callable[[str], None]) -> None:
        """Another job's model call is handed back at once. What may be an effect gets to finish."""
        self._dismissed.set()
        with contextlib.suppress(KeryxError):
            await asyncio.sleep(0.05)  # a claim that is on its way lands first
            if other := await self._job_in_mid_effect(client):
                tell(f"Letting a step of job {other} finish. Ctrl-C hands it back.")
                while await self._job_in_mid_effect(client):
                    await asyncio.sleep(0.2)
        self.hurry.set()

    async def _job_in_mid_effect(self, client: Client) -> str | None:
        for job in await client.jobs(status="running", limit=10_000):
            for step in (await client.job(job.id)).steps:
                is_ours = step.state == "running" and step.worker == self._worker_id
                if is_ours and (job.graph or step.role == "tool"):
                    return job.id
        return None


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike the loop's own threads, this one keeps nobody from leaving."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def carry_out() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=carry_out, daemon=True).start()
    return await asyncio.wrap_future(outcome)
