"""The course of `keryx fork` and `replay`: make the job, follow it, compare it with its source."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from keryx.cli.crew import first_absence, target_of
from keryx.cli.diffing import print_comparison
from keryx.cli.exits import BY_JOB_STATUS
from keryx.cli.following import Following, SignalledError
from keryx.cli.live_view import LiveView
from keryx.cli.run import _tell_ending
from keryx.cli.servers import Servers, servers
from keryx.cli.terminal import emit, emit_json, reserve_stdout
from keryx.cli.wording import follow_command
from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Result
from keryx.rerun.comparing import Comparison, compare
from keryx.rerun.stored_runs import Tally, read_run, read_tally
from keryx.store.database import Database

if TYPE_CHECKING:
    from keryx.client import Client


def carry(
    start: Callable[["Client"], Awaitable[str]], source: str, app: str | None, json_output: bool
) -> int:
    reserve_stdout()
    view = LiveView()
    try:
        with servers(app=app) as found:
            view.take_over_logging(found.settings)
            id = found.ask(start)
            if app and found.ask(partial(_has_workers, found, id)):
                view.note(
                    "Workers are running, so it is their code that runs, not --app.", "yellow"
                )
            try:
                result = _follow(found, view, id, app)
            except SignalledError as signalled:
                view.note(f"The job is not cancelled. Follow it: {follow_command(id, app)}")
                return 128 + signalled.number
            _tell_ending(view, result, None, app)
            comparison, tally = asyncio.run(_compared(found, source, id))
    finally:
        view.rest()
    if json_output:
        emit_json({"result": result, "diff": comparison, **vars(tally)})
    else:
        print_comparison(comparison)
        emit("\n".join(["", *_in_words(tally)]))
    return BY_JOB_STATUS[result.status]


async def _has_workers(found: Servers, id: str, client: "Client") -> bool:
    return await first_absence(found, [target_of(await client.job(id))]) is None


def _follow(found: Servers, view: LiveView, id: str, app: str | None) -> Result:
    with Following(found, view, id, may_serve=bool(found.stack or app)) as following:
        try:
            following.take_up()
        except (UsageError, KeyboardInterrupt):  # or it would run when nobody expects it any more
            following.cancel()
            raise
        try:
            return following.result()
        except SignalledError as signalled:
            if signalled.number != signal.SIGINT:
                raise
            return following.cancel()


async def _compared(found: Servers, source: str, id: str) -> tuple[Comparison, Tally]:
    database = Database(found.settings)
    try:
        runs = [await read_run(database, one) for one in (source, id)]
        return compare(*runs), await read_tally(database, id)
    finally:
        await database.close()


def _in_words(tally: Tally) -> Iterator[str]:
    yield f"Model calls: {tally.recorded_replies:,} from the record, {tally.model_calls:,} live."
    for label, counts in (
        ("Not run, and given the recorded result", tally.recorded_results),
        ("Not run, and with no recorded result", tally.withheld),
    ):
        if counts:
            names = (name if n == 1 else f"{name} ({n} times)" for name, n in counts.items())
            yield f"{label}: {', '.join(names)}."
    if tally.recorded_results or tally.withheld:
        yield "To run one, give --allow and its name."
