"""`keryx dataset`."""

import asyncio
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from keryx.cli.options import Json
from keryx.cli.terminal import counted, emit_json, say
from keryx.contracts.errors import UsageError


def _a_share(share: float) -> float:
    if not 0 <= share <= 1:  # a range of typer's lets NaN through
        raise typer.BadParameter(f"it takes a number from 0 to 1, not {share}.")
    return share


USUAL_TEST_SHARE = 0.1
TestShare = Annotated[
    float, typer.Option(callback=_a_share, help="The share of objectives on the test side.")
]
Mask = Annotated[
    list[str] | None, typer.Option(metavar="REGEX", help="Also mask what this matches.")
]

dataset = typer.Typer(
    name="dataset",
    help="Turn harvested runs into training data.",
    rich_markup_mode=None,
    no_args_is_help=True,
)


@dataset.command()
def export(
    file: Annotated[str, typer.Argument(help="Where to write; - for standard output.")] = "-",
    split: Annotated[Literal["all", "train", "test"], typer.Option(help="Which side.")] = "all",
    test_share: TestShare = USUAL_TEST_SHARE,
    agent: Annotated[str | None, typer.Option(help="Only this agent's runs.")] = None,
    mask: Mask = None,
    json_output: Json = False,
) -> None:
    """Write harvested runs as JSON Lines that TRL reads."""
    from keryx.cli.servers import servers
    from keryx.learning import dataset as source
    from keryx.redaction import register_environment
    from keryx.store.database import Database
    from keryx.store.schema import migrate

    if agent is not None and not (agent and agent.isprintable()):
        raise UsageError(f"{agent!r} is not the name of an agent.")
    patterns = compiled(mask)
    counts = source.Counts()

    async def copy(database: Database, write: Callable[[Any], object]) -> None:
        try:
            await migrate(database)
            async for row in source.export(
                database,
                agent=agent,
                split=split,
                test_share=test_share,
                patterns=patterns,
                counts=counts,
            ):
                write(row)
        finally:
            await database.close()

    with servers() as found, _writing(file) as write:
        register_environment()
        asyncio.run(copy(Database(found.settings), write))
    if json_output and file != "-":
        emit_json(asdict(counts))
    say(
        f"Wrote {counted(counts.rows, 'row')} from {counted(counts.runs, 'harvested run')}, "
        f"and left out {counted(counts.duplicates, 'duplicate')}."
    )
    if without := counts.runs_without_prompts:
        say(f"No prompts are on record for {counted(without, 'run')}; see KERYX_RECORD_PROMPTS.")


def compiled(masks: list[str] | None) -> list[re.Pattern[str]]:
    try:
        return [re.compile(mask) for mask in masks or ()]
    except re.error as error:
        raise UsageError(
            f"--mask {error.pattern!r} is not a regular expression: {error}."
        ) from None


@contextmanager
def _writing(file: str) -> Iterator[Callable[[Any], object]]:
    """An export that fails leaves an earlier file as it was."""
    if file == "-":
        yield emit_json
        return
    target = Path(file)
    is_stream = target.exists() and not target.is_file()  # such as a pipe, or /dev/null
    target = target if is_stream else target.resolve()
    partial = target if is_stream else target.with_name(f".{target.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as output:
            yield lambda row: print(json.dumps(row), file=output)
        if not is_stream:
            partial.replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    finally:
        if not is_stream and partial.exists():
            partial.unlink()


COMMANDS = [dataset]
