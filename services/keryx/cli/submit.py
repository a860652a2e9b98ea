"""`keryx submit`: jobs from a file of JSON Lines."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from keryx.cli.exits import BY_JOB_STATUS, FAILED, WAITING
from keryx.cli.options import Json
from keryx.cli.terminal import as_text, counted, emit, emit_json, one_line, say
from keryx.contracts.errors import UsageError

if TYPE_CHECKING:
    from keryx.cli.job_file import JobFile
    from keryx.client import Client


def submit(
    file: Annotated[str, typer.Argument(help="One JSON job a line; - for standard input.")],
    wait: Annotated[bool, typer.Option("--wait", help="Print results instead of ids.")] = False,
    json_output: Json = False,
) -> None:
    """Send the jobs in a file, or none if a line is bad."""
    from keryx.cli.servers import servers

    jobs = _read(file)
    if not jobs.messages:
        say("There are no jobs to send.")
        return

    from keryx.cli.crew import first_absence, how_to_start_workers

    async def send(client: "Client") -> int:
        ids = await client.submit_many(jobs.messages)
        say(f"Sent {counted(len(ids), 'job')}.")
        if absence := await first_absence(found, sorted(jobs.targets)):
            them = "it" if len(ids) == 1 else "them"
            say(f"{absence}. {how_to_start_workers(found)} will run {them}.")
        if wait:
            return await _print_results(client, ids, json_output)
        for id in ids:
            emit_json({"id": id}) if json_output else emit(id)
        return 0

    with servers(to_send=True) as found:
        raise typer.Exit(found.ask(send))


def _read(file: str) -> "JobFile":
    from keryx.cli.job_file import open_jobs, read_jobs
    from keryx.cli.servers import own_settings

    try:
        with open_jobs(file) as lines:
            jobs = read_jobs(lines, own_settings())
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    for problem in jobs.problems:
        say(one_line(problem))
    if jobs.problems:
        bad = counted(len(jobs.problems), "bad line")
        raise UsageError(f"Nothing was sent, because of {bad}. Write one JSON object on each line.")
    return jobs


async def _print_results(client: "Client", ids: list[str], json_output: bool) -> int:
    """In the file's order."""
    from keryx.cli.wording import question_of

    statuses: Counter[str] = Counter()
    for id in dict.fromkeys(ids):
        result = await client.wait(id)
        statuses[result.status] += 1
        if json_output:
            emit_json(result)
            continue
        if result.status == "completed":
            outcome = as_text(result.output)
        else:
            outcome = result.error.message if result.error else ""
            outcome += " ".join(map(question_of, result.waiting))
        emit(f"{id}\t{result.status}\t{one_line(outcome)}")
    say(", ".join(f"{number:,} {status}" for status, number in statuses.items()) + ".")
    exits = {BY_JOB_STATUS[status] for status in statuses}
    return next((status for status in (FAILED, WAITING) if status in exits), 0)
