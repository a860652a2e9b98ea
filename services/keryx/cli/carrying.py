"""Running an evaluation on whatever workers there are, or on a stand-in as `keryx run` does."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import uvloop

from keryx.adapters.host import Host
from keryx.cli.crew import Crew, how_to_start_workers, unknown_target
from keryx.cli.servers import Servers, own_settings
from keryx.cli.stand_in import StandIn
from keryx.cli.terminal import one_line, say
from keryx.client import Client
from keryx.contracts.errors import KeryxError, did_you_mean
from keryx.evaluation.report import Run
from keryx.evaluation.running import Contender, Evaluation, Terms
from keryx.evaluation.suite import Case
from keryx.models.clients import key_for
from keryx.store.database import Database

_USUAL_CONCURRENCY = 16
_LEAVING_SECONDS = 10  # beyond the drain; a server that has died must not hold the command


class Carrier:
    def __init__(
        self,
        servers: Servers,
        app: str | None,
        *,
        concurrency: int | None,
        timeout: float,
        with_scores: bool,
    ) -> None:
        self._servers = servers
        self._may_serve = bool(servers.stack or app)
        # More jobs than the model has slots would only spend their time in its queue.
        slots = min(own_settings().model_concurrency or _USUAL_CONCURRENCY, _USUAL_CONCURRENCY)
        self._terms = Terms(concurrency or slots, timeout, with_scores)

    def warn_of_unlisted(self, models: Sequence[str]) -> None:
        """Some servers answer to any name, so a slip would compare a model with itself."""
        settings = self._servers.settings
        if models and (url := settings.model_url):
            with suppress(KeryxError):  # only the workers need reach it
                listed = asyncio.run(Host(url, key_for(url, settings)).listing()).entries
                for name in (name for name in models if listed and name not in listed):
                    say(one_line(f"The server does not list {name!r}.{did_you_mean(name, listed)}"))

    def check(self, cases: Sequence[Case]) -> None:
        """Refuses a suite whose agents nobody has, before hours go into training."""
        self.evaluate(cases, [Contender()], is_dry=True)

    def evaluate(
        self, cases: Sequence[Case], contenders: Sequence[Contender], *, is_dry: bool = False
    ) -> list[Run]:
        """Ctrl-C and SIGTERM cancel its jobs, and raise KeyboardInterrupt."""
        loop = uvloop.new_event_loop()  # asyncio.run would wait for abandoned steps' threads
        client, database = self._servers.client(), Database(self._servers.settings)
        targets = sorted({f"agent:{c.agent_for(case)}" for c in contenders for case in cases})
        with ExitStack() as cleanup:
            stand_in = StandIn(self._servers, cleanup)
            cleanup.callback(lambda: loop.run_until_complete(database.close()))
            cleanup.callback(lambda: loop.run_until_complete(client.close()))
            loop.run_until_complete(client.__aenter__())
            self._find_workers(loop.run_until_complete(Crew.of(database)), targets, stand_in)
            if is_dry:
                return []
            evaluation = Evaluation(client, database, self._terms, lambda t: say(one_line(t)))
            work = loop.create_task(evaluation.of(cases, contenders))
            for number in (signal.SIGINT, signal.SIGTERM):
                cleanup.callback(signal.signal, number, signal.getsignal(number))
                cleanup.callback(loop.remove_signal_handler, number)
                loop.add_signal_handler(number, work.cancel)
            loop.run_until_complete(self._see_through(work, stand_in, client))
            if work.cancelled():
                say("Stopped. Its jobs are cancelled.")
                raise KeyboardInterrupt
            return work.result()

    def _find_workers(self, crew: Crew, targets: Sequence[str], stand_in: StandIn) -> None:
        offered = {offer.target for offer in crew.offers} | crew.targets
        for target in targets:
            if target not in crew.targets and self._may_serve:
                stand_in.load(target, crew.targets, scores=self._terms.with_scores)
            elif crew.targets and target not in offered:
                raise unknown_target(target, offered)
            elif absence := crew.absence(target):
                say(f"{absence}. The jobs wait for {how_to_start_workers(self._servers)}.")
        if stand_in.is_prepared:
            stand_in.provide_model()

    async def _see_through(
        self, work: "asyncio.Task[list[Run]]", stand_in: StandIn, client: Client
    ) -> None:
        if not stand_in.is_prepared:
            await asyncio.wait([work])
            return
        serving = asyncio.create_task(stand_in.serve())
        serving.add_done_callback(lambda _: work.cancel())
        await asyncio.wait([work])
        dismissal = asyncio.create_task(stand_in.dismiss(client, say))
        patience = self._servers.settings.drain_seconds + _LEAVING_SECONDS
        await asyncio.wait([serving], timeout=patience)
        dismissal.cancel()
        if serving.done() and work.cancelled():
            serving.result()
