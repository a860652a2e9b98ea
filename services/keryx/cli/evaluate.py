"""`keryx eval`: how well agents and models do on a suite, or how traces from a file score."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keryx.cli.evaluation_words import emit_report, emit_trace_report
from keryx.cli.exits import FAILED
from keryx.cli.options import AppSpec, Json
from keryx.cli.terminal import counted, emit_json, one_line, reserve_stdout, say
from keryx.contracts.errors import KeryxError, UsageError

if TYPE_CHECKING:
    from keryx.evaluation.report import Report
    from keryx.evaluation.running import Contender

USUAL_TIMEOUT = 600.0


def option(metavar: str, help: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, **limits)


Concurrency = Annotated[
    int | None, option("N", "Jobs at once. Default: 16, or the model's slots.", min=1, max=1000)
]
Timeout = Annotated[float, option("SECONDS", "For each job.", min=0.01, max=10**6)]
NoScores = Annotated[bool, typer.Option("--no-scores", help="Leave the four dimensions out.")]


def eval(
    suite: Annotated[
        str | None,
        typer.Argument(metavar="SUITE", help="JSON Lines of objectives and answers; - for stdin."),
    ] = None,
    model: Annotated[list[str] | None, option("NAME", "Repeat it to compare models.")] = None,
    agent: Annotated[list[str] | None, option("NAME", "Repeat it to compare agents.")] = None,
    baseline: Annotated[Path | None, option("FILE", "A saved report to compare with.")] = None,
    out: Annotated[Path | None, option("FILE", "Save the report, as JSON.")] = None,
    min_success: Annotated[
        float | None, option("SHARE", "Exit 1 if fewer cases pass.", min=0, max=1)
    ] = None,
    no_scores: NoScores = False,
    concurrency: Concurrency = None,
    timeout: Timeout = USUAL_TIMEOUT,
    app: AppSpec = None,
    traces: Annotated[str | None, option("FILE", "Score these traces, and run nothing.")] = None,
    judge: Annotated[
        bool | None,
        typer.Option("--judge/--no-judge", help="For --traces. Default: if a model is set."),
    ] = None,
    messages_key: Annotated[
        str, option("KEY", "For --traces: where a line holds its OpenAI messages.")
    ] = "messages",
    error_prefix: Annotated[
        str, option("TEXT", "For --traces: how a failed tool's message begins.")
    ] = "Error",
    json_output: Json = False,
) -> None:
    """Run a suite of objectives with known answers, and compare models or versions.

    Exits 1 if success is under --min-success, or clearly worse than the first model's or the
    baseline's; 2 on wrong use.
    """
    from keryx.redaction import register_environment

    register_environment()
    if (suite is None) == (traces is None):
        raise UsageError("Give a suite to run, or --traces FILE to score, and not both.")
    if out and (out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK)):
        raise UsageError(f"--out: cannot write a file at {out}.")
    if traces is not None:
        for_a_suite = {"model": model, "agent": agent, "baseline": baseline}
        for name, value in (for_a_suite | {"min-success": min_success}).items():
            if value is not None:
                raise UsageError(f"--{name} is for a suite, and not for --traces.")
        from keryx.cli.evaluate_traces import score_file

        scored = score_file(traces, judge, messages_key, error_prefix, concurrency)
        _give(scored, out, json_output, emit_trace_report)
        raise typer.Exit(FAILED if scored.bad_line_count else 0)
    if judge is not None:
        raise UsageError("--judge and --no-judge are for --traces. A suite takes --no-scores.")

    from keryx.cli.carrying import Carrier
    from keryx.cli.servers import own_settings, servers
    from keryx.evaluation.report import read_report, report_on
    from keryx.evaluation.suite import read_suite

    contenders = _contenders(agent, model)
    cases = read_suite(suite or "", own_settings())
    saved = read_report(baseline) if baseline else None
    if saved and {c.key for c in cases}.isdisjoint(o.key for o in saved.runs[0].outcomes):
        raise UsageError(f"{baseline} has none of this suite's cases, so nothing can be compared.")
    reserve_stdout()
    with servers(to_send=True, app=app) as found:
        carrier = Carrier(
            found, app, concurrency=concurrency, timeout=timeout, with_scores=not no_scores
        )
        carrier.warn_of_unlisted(model or ())
        report = report_on(carrier.evaluate(cases, contenders), saved)
    _give(report, out, json_output, emit_report)
    raise typer.Exit(_status(report, min_success))


def _contenders(agents: list[str] | None, models: list[str] | None) -> list["Contender"]:
    from keryx.cli.memory import checked_name
    from keryx.evaluation.running import Contender

    def choices(flag: str, names: list[str] | None) -> list[str | None]:
        if names and len(set(names)) < len(names):
            raise UsageError(f"{flag} names one twice. To compare versions, use --baseline.")
        return [checked_name(flag, name) for name in names] if names else [None]

    return [Contender(a, m) for a in choices("--agent", agents) for m in choices("--model", models)]


def _give(report: Any, out: Path | None, json_output: bool, in_words: Any) -> None:
    from keryx.contracts.encoding import dumps

    try:
        if out:
            out.write_text(f"{dumps(report)}\n", encoding="utf-8")
    except OSError as error:
        raise KeryxError(f"Cannot write {out}: {error.strerror}.") from None
    finally:  # the run is paid for
        (emit_json if json_output else in_words)(report)


def _status(report: "Report", min_success: float | None) -> int:
    complaints = [
        f"{run.name} passed {run.success.passed} of {counted(run.success.cases, 'case')}, "
        f"which is under --min-success {min_success:g}."
        for run in report.runs
        if min_success is not None and run.success.rate < min_success
    ]
    complaints += [
        f"{found.after} is worse than {found.before}."
        for found in report.comparisons
        if found.verdict == "worse"
    ]
    for complaint in complaints:
        say(one_line(complaint))
    return FAILED if complaints else 0


COMMANDS = [eval]
