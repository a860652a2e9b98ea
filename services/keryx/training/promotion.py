"""Trying an adapter against the model in service, promoting it, and rolling it back.

One statement puts an adapter into service, so a crash before it changes nothing.
"""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from keryx.adapters import FOLLOW_SECONDS
from keryx.contracts.errors import KeryxError, RefusedError, UsageError
from keryx.contracts.messages import Outbound
from keryx.evaluation.report import Rate, Report, Run, report_on
from keryx.evaluation.running import Contender
from keryx.settings import Settings
from keryx.store import adapters as store
from keryx.store.database import Database
from keryx.store.schema import migrate
from keryx.training import shelving
from keryx.training.lease import leased
from keryx.training.serving import Serving
from keryx.training.verdict import judge

Evaluate = Callable[[Sequence[Contender]], list[Run]]
# For gateways and workers to follow, before the server loses what they were using.
_CATCHING_UP_SECONDS = 1.5 * FOLLOW_SECONDS


class Loss(Outbound):
    before: float | None  # of the base model
    after: float | None


class Success(Outbound):
    before: Rate  # of the model in service
    after: Rate


class Decision(Outbound):
    outcome: Literal["promoted", "rejected", "skipped", "rolled_back"]
    reason: str
    model: str
    adapter: str | None = None
    in_service: str  # afterwards
    held_out_loss: Loss | None = None
    success: Success | None = None
    training: dict[str, Any] | None = None
    evaluation: Report | None = None


class Desk:
    """A connection for code that is not async, as training and evaluating each take the thread."""

    def __init__(self, settings: Settings, tell: Callable[[str], None]) -> None:
        self.settings = settings
        self.tell = tell
        self.database = Database(settings, "keryx adapters")
        self._runner = asyncio.Runner()
        self.run = self._runner.run

    def close(self) -> None:
        with self._runner:
            self.run(self.database.close())


@contextmanager
def desk(settings: Settings, tell: Callable[[str], None]) -> Iterator[Desk]:
    with closing(Desk(settings, tell)) as opened:
        opened.run(migrate(opened.database))
        yield opened


class Promoter:
    def __init__(self, desk: Desk, serving: Serving, holder: int, folder: Path) -> None:
        self.desk = desk
        self.serving = serving
        self.folder = folder.expanduser().resolve()
        self._holder = holder

    def skip(self, reason: str) -> Decision:
        serving = self.serving
        name = _name(serving, self.desk.run(serving.in_service(self.desk.database)))
        return Decision(outcome="skipped", reason=reason, model=serving.route, in_service=name)

    def try_out(
        self,
        adapter: Path,
        evaluate: Evaluate | None,
        *,
        force: bool = False,
        training: dict[str, Any] | None = None,
    ) -> Decision:
        run, database, serving = self.desk.run, self.desk.database, self.serving
        name = shelving.name_of(adapter, serving.route)
        incumbent = run(serving.in_service(database))
        if name == _name(serving, incumbent):
            return self.skip(f"{name} is in service already.")
        shelving.shelve(adapter, place := self.folder / name)
        where = {"base": serving.base, "name": name, "path": str(place)}
        if not (trial := run(store.begin_trial(database, serving.route, self._holder, **where))):
            raise _overtaken(serving.route)
        try:
            self.desk.tell(f"Loading {name}.")
            run(serving.settle(database))
            decision = self._decide(name, _name(serving, incumbent), evaluate, force, training)
            state: Any = decision.outcome
            kept = decision.model_dump(include={"held_out_loss", "success", "training"})
            if not run(store.end_trial(database, trial, state, decision.reason, kept, incumbent)):
                raise _overtaken(serving.route)
            if state == "promoted":
                time.sleep(_CATCHING_UP_SECONDS)
            return decision
        except BaseException as error:
            why = str(error) if isinstance(error, KeryxError) else "Its pipeline did not finish."
            with suppress(KeryxError):
                run(store.end_trial(database, trial, "abandoned", why))
            raise
        finally:
            self._tidy()

    def _decide(
        self,
        name: str,
        incumbent: str,
        evaluate: Evaluate | None,
        force: bool,
        training: dict[str, Any] | None,
    ) -> Decision:
        has_won, reason, report, success = False, "It was not evaluated.", None, None
        if evaluate:
            before, after = evaluate([Contender(model=incumbent), Contender(model=name)])
            has_won, reason = judge(before, after)
            report = report_on([before, after])
            success = Success(before=before.success, after=after.success)
        loss = training and Loss(before=training["loss_before"], after=training["loss_after"])
        return Decision(
            outcome="promoted" if has_won or force else "rejected",
            reason=reason if has_won or not force else f"Forced. {reason}",
            model=self.serving.route,
            adapter=name,
            in_service=name if has_won or force else incumbent,
            held_out_loss=loss or None,
            success=success,
            training=training,
            evaluation=report,
        )

    def _tidy(self) -> None:
        """The copies of adapters that never served go too. Their originals are the caller's."""
        _settle(self.desk, self.serving)
        with suppress(KeryxError):
            tried = self.desk.run(store.history(self.desk.database, self.serving.route, 10**6))
            kept = {a["name"] for a in tried if a["state"] not in ("rejected", "abandoned")}
            for name in {adapter["name"] for adapter in tried} - kept:
                shutil.rmtree(self.folder / name, ignore_errors=True)


@contextmanager
def promoter(desk: Desk, route: str | None, folder: Path) -> Iterator[Promoter]:
    serving = desk.run(Serving.find(desk.settings, route))
    with leased(desk.settings, serving.route) as holder:
        yield Promoter(desk, serving, holder, folder)


def roll_back(desk: Desk, route: str | None) -> Decision:
    """It waits for no pipeline, and needs no model server: those may be what has gone wrong."""
    database = desk.database
    live = desk.run(store.live(database.rows))
    promoted = {a.route: a for a in live if a.state == "promoted" and route in (None, a.route)}
    if not promoted:
        raise RefusedError(f"No adapter is in service{f' on {route!r}' if route else ''}.")
    if len(promoted) > 1:
        raise UsageError(f"Name one with --model: {', '.join(promoted)}.")
    [(route, adapter)] = promoted.items()
    desk.run(store.roll_back(database, adapter))
    time.sleep(_CATCHING_UP_SECONDS)
    try:
        _settle(desk, desk.run(Serving.find(desk.settings, route)))
    except KeryxError as error:
        desk.tell(str(error))
    earlier = desk.run(store.in_service(database.rows, route))
    return Decision(
        outcome="rolled_back",
        reason="It was asked for.",
        model=route,
        adapter=adapter.name,
        in_service=earlier.name if earlier else route,
    )


def _settle(desk: Desk, serving: Serving) -> None:
    """The decision stands, whatever the server says."""
    try:
        desk.run(serving.settle(desk.database))
    except KeryxError as error:
        desk.tell(str(error))


def _name(serving: Serving, adapter: store.Adapter | None) -> str:
    return adapter.name if adapter and adapter.base == serving.base else serving.route


def _overtaken(route: str) -> RefusedError:
    return RefusedError(
        f"Nothing was promoted: {route!r} was rolled back, or taken over by another pipeline."
    )
