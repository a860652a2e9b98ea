"""`keryx scores`: how well runs went, and which of them are harvested."""

from typing import TYPE_CHECKING, Annotated

import typer

from keryx.cli.options import JobId, Json, Limit
from keryx.cli.terminal import counted, emit_json, emit_table, local_time, one_line, say
from keryx.contracts.errors import RefusedError, UsageError

if TYPE_CHECKING:
    from keryx.cli.servers import Servers
    from keryx.client import Client
    from keryx.contracts.scores import Score

OfAgent = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")]
Harvested = Annotated[
    bool | None, typer.Option("--harvested/--not-harvested", help="Only those, or only the others.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decided. Default: your login.")]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")]

scores = typer.Typer(name="scores", rich_markup_mode=None)
COMMANDS = [scores]


@scores.callback(invoke_without_command=True)
def _bare(
    command: typer.Context,
    agent: OfAgent = None,
    harvested: Harvested = None,
    limit: Limit = 50,
    json_output: Json = False,
) -> None:
    """List runs' scores, overrule them, and score runs again."""
    if command.invoked_subcommand is None:
        list_scores(agent, harvested, limit, json_output)
    elif (agent, harvested, limit, json_output) != (None, None, 50, False):
        raise UsageError(f"Put the options after `{command.invoked_subcommand}`.")


@scores.command("list")
def list_scores(
    agent: OfAgent = None, harvested: Harvested = None, limit: Limit = 50, json_output: Json = False
) -> None:
    """List scores, the latest first. `keryx show` has their evidence."""
    from keryx.cli.servers import NoJobsYetError, ask

    try:
        found = ask(lambda client: client.scores(agent=agent, harvested=harvested, limit=limit))
    except NoJobsYetError:
        found = []
    _print(found, json_output)


@scores.command()
def harvest(id: JobId, by: By = None, note: Note = None) -> None:
    """Harvest a completed run, whatever its score."""
    from keryx.cli.servers import ask

    ask(lambda client: client.overrule(id, True, by=by, note=note))
    say(f"Job {id} is harvested.")


@scores.command()
def discard(id: JobId, by: By = None, note: Note = None) -> None:
    """Keep a run out of the harvest, whatever its score."""
    from keryx.cli.servers import ask

    ask(lambda client: client.overrule(id, False, by=by, note=note))
    say(f"Job {id} is discarded.")


@scores.command()
def redo(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Finished agent jobs.")],
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the scores, and list them.")
    ] = False,
    json_output: Json = False,
) -> None:
    """Score jobs, or score them again, whatever the sampling. An overrule stays."""
    from keryx.cli.servers import servers

    if json_output and not wait:
        raise UsageError("There is nothing to print without --wait.")
    ids = list(dict.fromkeys(ids))
    with servers() as found:
        scored, as_before = found.ask(lambda client: _redo(client, found, ids, wait))
    if wait:
        _print(scored, json_output)
    if as_before:
        raise RefusedError(
            f"The earlier score stands for {', '.join(as_before)}: scoring again failed. "
            "The SQL view `follow_ups` says why."
        )


async def _redo(
    client: "Client", found: "Servers", ids: list[str], wait: bool
) -> tuple[list["Score"], list[str]]:
    """The scores, and the jobs whose score is not new."""
    from keryx.cli.crew import first_absence, how_to_start_workers, target_of

    before = [await client.score(id) for id in ids] if wait else []
    await client.request_scores(ids)
    say(f"Queued the scoring of {counted(len(ids), 'job')}.")
    if absence := await first_absence(found, [target_of(await client.job(ids[0]))]):
        say(f"{absence}. Scoring waits for {how_to_start_workers(found)}.")
    if not wait:
        return [], []
    scored = [await client.wait_for_score(id) for id in ids]
    pairs = zip(before, scored, strict=True)
    return scored, [new.job_id for old, new in pairs if old and old.scored_at == new.scored_at]


def _print(found: list["Score"], json_output: bool) -> None:
    from keryx.cli.wording import harvest_in_words, mark
    from keryx.contracts.scores import DIMENSIONS

    if json_output:
        emit_json(found)
    elif not found:
        say("There are no scores.")
    else:
        heads = (
            "JOB",
            "AGENT",
            "SCORED",
            "OVERALL",
            "STATE",
            "TOOLS",
            "PLAN",
            "FACTS",
            "HARVESTED",
        )
        rows = [
            (
                *(score.job_id, score.agent, local_time(score.scored_at), mark(score.overall)),
                *(mark((one := getattr(score, name)) and one.value) for name in DIMENSIONS),
                one_line(harvest_in_words(score), 100),
            )
            for score in found
        ]
        emit_table([heads, *rows])
