"""`keryx dlq`: rejected messages, failed jobs and low scores."""

import base64
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from keryx.cli.options import Json, Limit
from keryx.cli.steering import tell_what_is_next
from keryx.cli.terminal import emit, emit_json, emit_table, local_time, one_line, say
from keryx.contracts.errors import NotFoundError, UsageError

if TYPE_CHECKING:
    from keryx.client import Client
    from keryx.contracts.messages import DeadLetter

LetterId = Annotated[
    int, typer.Argument(metavar="LETTER", min=0, max=2**63 - 1, help="The letter's number.")
]
Redriven = Annotated[bool, typer.Option("--all", help="Also those that were redriven or settled.")]
Kind = Annotated[
    Literal["rejected_message", "failed_job", "low_score"] | None,
    typer.Option(help="Only letters of this kind."),
]

dlq = typer.Typer(rich_markup_mode=None)


@dlq.callback(invoke_without_command=True)
def _bare(
    command: typer.Context,
    limit: Limit = 50,
    redriven: Redriven = False,
    json_output: Json = False,
    kind: Kind = None,
) -> None:
    """List, show and redrive dead letters."""
    if command.invoked_subcommand is None:
        list_letters(limit, redriven, json_output, kind)
    elif json_output or redriven or kind or limit != 50:
        raise UsageError(f"Put the options after `{command.invoked_subcommand}`.")


@dlq.command("list")
def list_letters(
    limit: Limit = 50, redriven: Redriven = False, json_output: Json = False, kind: Kind = None
) -> None:
    """List failures and then low scores, each the newest first."""
    from keryx.cli.servers import NoJobsYetError, ask

    async def read(client: "Client") -> list["DeadLetter"]:
        found = await client.dead_letters(limit=limit, redriven=redriven, kind=kind)
        if kind is None and (room := limit - len(found)):
            found += await client.dead_letters(limit=room, redriven=redriven, kind="low_score")
        return found

    try:
        letters = ask(read)
    except NoJobsYetError:
        letters = []
    if json_output:
        emit_json(letters)
    elif not letters:
        say("There are no dead letters.")
    else:
        failures = [letter for letter in letters if letter.kind != "low_score"]
        _emit_letters(failures)
        if low_scores := letters[len(failures) :]:
            gap = "\n" if failures else ""
            emit(f"{gap}Low scores, to settle with `keryx scores harvest` or `discard`")
            _emit_letters(low_scores)


def _emit_letters(letters: list["DeadLetter"]) -> None:
    rows = [
        (
            letter.letter_id,
            local_time(letter.timestamp),
            letter.kind + f" ({_dealt_with(letter).lower()})" * bool(letter.redriven_at),
            letter.id or "-",
            one_line(f"{letter.reason.code}: {letter.reason.message}", 120),
        )
        for letter in letters
    ]
    if rows:
        emit_table([("LETTER", "TIME", "KIND", "JOB", "REASON"), *rows])


def _dealt_with(letter: "DeadLetter") -> str:
    return "Settled" if letter.kind == "low_score" else "Redriven"


@dlq.command()
def show(letter_id: LetterId, json_output: Json = False) -> None:
    """Show a dead letter, with its message."""
    from keryx.cli.servers import ask

    letter = ask(lambda client: client.dead_letter(letter_id))
    if json_output:
        emit_json(letter)
        return
    facts = {
        "Letter": letter.letter_id,
        "Kind": letter.kind,
        "Job": letter.id,
        "Time": local_time(letter.timestamp),
        "Source": letter.source,
        "Reason": f"{letter.reason.code}: {letter.reason.message}",
        _dealt_with(letter): letter.redriven_at and local_time(letter.redriven_at),
    }
    emit_table((name, value) for name, value in facts.items() if value is not None)
    if letter.payload_base64:
        emit("\n" + base64.b64decode(letter.payload_base64).decode(errors="backslashreplace"))


@dlq.command()
def redrive(
    letter_id: LetterId,
    file: Annotated[
        str | None, typer.Argument(help="The corrected message; - for standard input.")
    ] = None,
) -> None:
    """Retry a failed job, or send a rejected message again."""
    from keryx.cli.servers import own_settings, servers

    corrected = None if file is None else _read(file, own_settings().max_job_bytes)

    async def send(client: "Client") -> None:
        await client.redrive(letter_id, corrected)
        say(f"Redrove letter {letter_id}.")
        if job_id := (await client.dead_letter(letter_id)).id:
            with suppress(NotFoundError):  # the correction gave it another id
                await tell_what_is_next(client, found, job_id)

    with servers() as found:
        found.ask(send)


def _read(file: str, most: int) -> bytes:
    try:
        with open(0 if file == "-" else file, "rb") as source:
            message = source.read(most + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    if len(message) > most:
        raise UsageError(f"The message is too large: KERYX_MAX_JOB_BYTES is {most:,}.")
    return message
