"""`keryx adapters`: putting fine-tuned models into service, and taking them out."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keryx.cli.dataset import USUAL_TEST_SHARE, Mask, TestShare, compiled
from keryx.cli.evaluate import USUAL_TIMEOUT, Concurrency, NoScores, Timeout, option
from keryx.cli.evaluation_words import emit_report
from keryx.cli.exits import FAILED
from keryx.cli.options import AppSpec, Json, Limit
from keryx.cli.terminal import (
    emit,
    emit_json,
    emit_table,
    local_time,
    one_line,
    reserve_stdout,
    say,
)
from keryx.contracts.errors import UsageError

if TYPE_CHECKING:
    from keryx.cli.servers import Servers
    from keryx.evaluation.suite import Case
    from keryx.training.promotion import Decision, Desk, Promoter

_SUITE = "The objectives on which it must beat the model in service."
Model = Annotated[str | None, option("NAME", "The model or route, as workers ask for it.")]
Folder = Annotated[
    Path | None,
    option("DIR", "For adapters, which the server must see. Default: $KERYX_HOME/adapters."),
]

adapters = typer.Typer(
    name="adapters",
    help="Train, promote and roll back fine-tuned models.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
COMMANDS = [adapters]


@adapters.command()
def nightly(
    suite: Annotated[str, option("FILE", _SUITE)],
    model: Model = None,
    agent: Annotated[str | None, option("NAME", "Train only on this agent's runs.")] = None,
    base: Annotated[str | None, option("REPO", "The model's weights, if not as served.")] = None,
    folder: Folder = None,
    min_rows: Annotated[int, option("N", "With fewer, do nothing.", min=1)] = 50,
    test_share: TestShare = USUAL_TEST_SHARE,
    mask: Mask = None,
    max_minutes: Annotated[float | None, option("N", "As for `keryx train`.")] = None,
    epochs: Annotated[int | None, option("N", "As for `keryx train`.")] = None,
    learning_rate: Annotated[float | None, option("RATE", "As for `keryx train`.")] = None,
    rank: Annotated[int | None, option("N", "As for `keryx train`.")] = None,
    batch_size: Annotated[int | None, option("N", "As for `keryx train`.")] = None,
    max_tokens: Annotated[int | None, option("N", "As for `keryx train`.")] = None,
    no_scores: NoScores = False,
    concurrency: Concurrency = None,
    timeout: Timeout = USUAL_TIMEOUT,
    app: AppSpec = None,
    json_output: Json = False,
) -> None:
    """Export, train, evaluate, and promote only on a win.

    Exits 0 whether it promotes, rejects or finds nothing to learn.
    """
    from keryx.cli.carrying import Carrier
    from keryx.cli.memory import checked_name
    from keryx.training import nightly as pipeline

    given = {"max_minutes": max_minutes, "epochs": epochs, "learning_rate": learning_rate}
    given |= {"rank": rank, "batch_size": batch_size, "max_tokens": max_tokens}
    tuning = {name: value for name, value in given.items() if value is not None}
    cases = _cases(suite, can_be_won=True)
    agent = agent and checked_name("--agent", agent)
    recipe = pipeline.Recipe(
        agent,
        [case.objective for case in cases],
        min_rows,
        base,
        tuning,
        test_share,
        compiled(mask),
    )
    with _promoting(model, folder, app) as (found, promoter):
        carrier = Carrier(
            found, app, concurrency=concurrency, timeout=timeout, with_scores=not no_scores
        )
        carrier.check(cases)
        decision = pipeline.nightly(promoter, recipe, partial(carrier.evaluate, cases))
    _give(decision, json_output)


@adapters.command()
def promote(
    adapter: Annotated[Path, typer.Argument(metavar="DIR", help="What `keryx train` wrote.")],
    suite: Annotated[str | None, option("FILE", _SUITE)] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Promote it without a suite, or whatever that shows.")
    ] = False,
    model: Model = None,
    folder: Folder = None,
    no_scores: NoScores = False,
    concurrency: Concurrency = None,
    timeout: Timeout = USUAL_TIMEOUT,
    app: AppSpec = None,
    json_output: Json = False,
) -> None:
    """Put an adapter into service if it beats the model there. Exits 1 if it does not."""
    from keryx.cli.carrying import Carrier
    from keryx.training import shelving

    if suite is None and not force:
        raise UsageError("Give the --suite on which it must win, or --force.")
    cases = [] if suite is None else _cases(suite, can_be_won=not force)
    shelving.name_of(adapter, "")  # a wrong folder is refused before anything starts
    with _promoting(model, folder, app) as (found, promoter):
        carrier = Carrier(
            found, app, concurrency=concurrency, timeout=timeout, with_scores=not no_scores
        )
        evaluate = partial(carrier.evaluate, cases) if cases else None
        training = shelving.training_of(adapter)
        decision = promoter.try_out(adapter, evaluate, force=force, training=training)
    _give(decision, json_output)
    raise typer.Exit(FAILED if decision.outcome == "rejected" else 0)


@adapters.command()
def rollback(model: Model = None, json_output: Json = False) -> None:
    """Take the latest adapter out of service, and restore what served before it."""
    from keryx.training.promotion import roll_back

    with _at_desk() as (_, desk):
        _give(roll_back(desk, model), json_output)


@adapters.command("list")
def list_adapters(model: Model = None, limit: Limit = 50, json_output: Json = False) -> None:
    """List the adapters that were tried, the newest first."""
    from keryx.cli.memory import checked_name
    from keryx.cli.servers import NoJobsYetError
    from keryx.store import adapters as store

    route = model and checked_name("--model", model)
    try:
        with _at_desk() as (_, desk):
            tried = desk.run(store.history(desk.database, route, limit))
            live = {adapter.id for adapter in desk.run(store.live(desk.database.rows))}
    except NoJobsYetError:
        tried, live = [], set()
    for row in tried:
        later = {"promoted": "replaced", "trial": "abandoned"}.get(row["state"], row["state"])
        now = {"promoted": "in_service"}.get(row["state"], row["state"])
        row |= {"state": now if row["id"] in live else later, "model": row.pop("route")}
    if json_output:
        emit_json(tried)
    elif not tried:
        say("No adapter has been tried.")
    else:
        emit_table([("ADAPTER", "MODEL", "STATE", "TRIED", "WHY"), *map(_as_row, tried)])


def _as_row(tried: dict[str, Any]) -> tuple[str, ...]:
    state, why = tried["state"].replace("_", " "), one_line(tried["reason"] or "", 120)
    return tried["name"], tried["model"], state, local_time(tried["created_at"]), why


def _cases(suite: str, *, can_be_won: bool) -> list["Case"]:
    from keryx.cli.servers import own_settings
    from keryx.evaluation.statistics import FEWEST_WINS
    from keryx.evaluation.suite import read_suite

    cases = read_suite(suite, own_settings())
    if can_be_won and len(cases) < FEWEST_WINS:
        raise UsageError(f"No adapter can win on fewer than {FEWEST_WINS} cases. Add to {suite}.")
    return cases


@contextmanager
def _at_desk(
    *, to_send: bool = False, app: str | None = None
) -> Iterator[tuple["Servers", "Desk"]]:
    from keryx.cli.servers import servers
    from keryx.redaction import register_environment
    from keryx.training.promotion import desk

    register_environment()
    with (
        servers(to_send=to_send, app=app) as found,
        desk(found.settings, lambda text: say(one_line(text))) as opened,
    ):
        yield found, opened


@contextmanager
def _promoting(
    model: str | None, folder: Path | None, app: str | None
) -> Iterator[tuple["Servers", "Promoter"]]:
    from keryx.training.promotion import promoter

    reserve_stdout()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the candidate is unloaded
    with (
        _at_desk(to_send=True, app=app) as (found, desk),
        promoter(desk, model, folder or found.settings.home / "adapters") as holding,
    ):
        yield found, holding


def _give(decision: "Decision", json_output: bool) -> None:
    if json_output:
        return emit_json(decision)
    if decision.evaluation:
        emit_report(decision.evaluation)
        emit("")
    if (loss := decision.held_out_loss) and loss.before is not None and loss.after is not None:
        emit(f"Held-out loss went from {loss.before:.3f} to {loss.after:.3f}.")
    what = {
        "promoted": f"Promoted {decision.adapter}. {decision.reason}",
        "rejected": f"Did not promote {decision.adapter}. {decision.reason}",
        "skipped": f"Nothing to do. {decision.reason}",
        "rolled_back": f"Rolled back {decision.adapter}.",
    }
    emit(one_line(what[decision.outcome]))
    is_plain = decision.in_service == decision.model
    return emit(
        one_line(f"{decision.model} runs {'no adapter' if is_plain else decision.in_service}.")
    )
