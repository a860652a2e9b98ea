"""`keryx fork`, `replay` and `diff`."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from keryx.cli.options import AppSpec, JobId, Json
from keryx.cli.run import _json_option, _option
from keryx.contracts.errors import UsageError

Context = Annotated[str | None, _option("JSON", "Keys to change in the job's context.")]
NewId = Annotated[str | None, typer.Option("--id", metavar="TEXT", help="The new job's id.")]


def fork(
    id: JobId,
    at: Annotated[int, _option("STEP", "The step to run on from, as `keryx show` numbers it.")],
    update: Annotated[str | None, _option("JSON", "State, passed through its reducers.")] = None,
    replace: Annotated[str | None, _option("JSON", "State, in place of what is there.")] = None,
    result: Annotated[
        str | None, _option("VALUE", "JSON or text that the step gives, instead of running.")
    ] = None,
    model: Annotated[str | None, _option("NAME", "The model from that step on.")] = None,
    context: Context = None,
    allow: Annotated[
        list[str] | None, _option("NAME", "A tool or node whose effect may be repeated.")
    ] = None,
    app: AppSpec = None,
    new_id: NewId = None,
    json_output: Json = False,
) -> None:
    """Run a job on from one of its steps, with edits, as a new job.

    Exits as `keryx run` does.
    """
    from keryx.cli.rerunning import carry

    options = {
        "update": _object("--update", update),
        "replace": _object("--replace", replace),
        "result": ... if result is None else _json_or_text(result),
        "context": _object("--context", context),
    }
    raise typer.Exit(
        carry(
            lambda client: client.fork(
                id, at, model=model, allow=allow or (), new_id=new_id, **options
            ),
            id,
            app,
            json_output,
        )
    )


def replay(
    id: JobId,
    model: Annotated[
        str | None, _option("NAME", "Ask this model, and give it the recorded tool results.")
    ] = None,
    no_live_model: Annotated[
        bool, typer.Option("--no-live-model", help="Fail where there is no recorded reply.")
    ] = False,
    allow: Annotated[
        list[str] | None, _option("NAME", "A tool or node that may run, though it has an effect.")
    ] = None,
    context: Context = None,
    app: AppSpec = None,
    new_id: NewId = None,
    json_output: Json = False,
) -> None:
    """Run a job again, from its recorded model replies against today's tools, as a new job.

    Then says where the two part ways, and how each ended. Exits as `keryx run` does.
    """
    from keryx.cli.rerunning import carry

    options = {"model": model, "context": _object("--context", context), "new_id": new_id}
    raise typer.Exit(
        carry(
            lambda client: client.replay(
                id, live_model=not no_live_model, allow=allow or (), **options
            ),
            id,
            app,
            json_output,
        )
    )


def diff(
    a: Annotated[
        str,
        typer.Argument(
            metavar="A", help="A job's id, ids with commas, a file of events or ids, or a folder."
        ),
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="Likewise.")],
    json_output: Json = False,
) -> None:
    """Show where two runs, or two sets of runs, part ways.

    Exits with 0 if they are the same, 1 if they differ, and 2 if they could not be compared.
    """
    from keryx.cli.diffing import compare_sets

    raise typer.Exit(compare_sets(a, b, json_output))


def _object(name: str, text: str | None) -> Any:
    if not isinstance(value := _json_option(name, text), dict) and text is not None:
        raise UsageError(f'{name} must be a JSON object, such as {{"key": "value"}}.')
    return value


def _json_or_text(text: str) -> Any:
    with suppress(UsageError):
        return _json_option("--result", text)
    return text


COMMANDS: list[object] = [fork, replay, diff]
