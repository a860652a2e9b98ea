"""`keryx approve`, `reject`, `resume`, `cancel`, `retry` and `delete`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keryx.cli.options import JobId
from keryx.cli.terminal import say

if TYPE_CHECKING:
    from keryx.cli.servers import Servers
    from keryx.client import Client

WaitId = Annotated[
    str | None, typer.Option(metavar="WAIT_ID", help="Which wait, if the job has several.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides; else your login.")]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Recorded with the decision.")]


def approve(id: JobId, wait: WaitId = None, by: By = None, note: Note = None) -> None:
    """Let the call that a job waits on run."""
    _decide(id, "Approved.", lambda client: client.approve(id, wait_id=wait, by=by, note=note))


def reject(id: JobId, wait: WaitId = None, by: By = None, note: Note = None) -> None:
    """Refuse that call; the job goes on without it."""
    _decide(id, "Rejected.", lambda client: client.reject(id, wait_id=wait, by=by, note=note))


def resume(
    id: JobId,
    value: Annotated[str, typer.Argument(help="JSON, or else plain text.")],
    wait: WaitId = None,
    by: By = None,
    note: Note = None,
    force: Annotated[
        bool, typer.Option("--force", help="Retry a call that may still be running.")
    ] = False,
) -> None:
    """Answer a job's wait with a value."""
    answer = _json_or_text(value)
    _decide(
        id,
        "Answered.",
        lambda client: client.resume(id, answer, wait_id=wait, by=by, note=note, force=force),
    )


def retry(id: JobId, by: By = None, note: Note = None) -> None:
    """Run a failed or cancelled job on from where it stopped."""
    _decide(id, f"Retrying job {id}.", lambda client: client.retry(id, by=by, note=note))


def cancel(id: JobId, by: By = None, note: Note = None) -> None:
    """Stop a job, and its running steps."""
    from keryx.cli.servers import ask

    if ask(lambda client: client.cancel(id, by=by, note=note)):
        say(f"Cancelled job {id}.")
    else:
        say(f"There is no job {id} yet. The cancel is kept for its arrival.")


def delete(
    id: JobId,
    with_thread: Annotated[
        bool, typer.Option("--with-thread", help="Also its thread's state and other jobs.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if its result is not published yet.")
    ] = False,
) -> None:
    """Remove an ended job and all that was derived from it."""
    from keryx.cli.servers import ask

    ask(lambda client: client.delete(id, with_thread=with_thread, force=force))
    say(f"Deleted job {id}.")


async def tell_what_is_next(client: "Client", found: "Servers", id: str) -> None:
    """Silent if workers will simply carry the job on."""
    from keryx.cli.crew import first_absence, how_to_start_workers, target_of
    from keryx.cli.wording import follow_command, waits_in_words

    job = await client.job(id)
    if job.status == "waiting":
        say("\n".join(("The job waits for another answer.", *waits_in_words(id, job.waiting))))
    elif job.ended_at is None and (absence := await first_absence(found, [target_of(job)])):
        advice = f"Start {how_to_start_workers(found)}"
        if found.stack:
            advice += f", or carry it on with `{follow_command(id)}` and any --app it had"
        say(f"{absence}, so the job stands still. {advice}.")


def _decide(id: str, done: str, decision: Callable[["Client"], Awaitable[None]]) -> None:
    from keryx.cli.servers import servers

    async def carry_out(client: "Client") -> None:
        await decision(client)
        say(done)
        await tell_what_is_next(client, found, id)

    with servers() as found:
        found.ask(carry_out)


def _json_or_text(value: str) -> Any:
    from pydantic_core import from_json

    with suppress(ValueError):
        return from_json(value.encode(), allow_inf_nan=False)
    return value
