"""`keryx eval --traces`: finds a judge, if one is wanted, and scores a file."""

import asyncio
from contextlib import ExitStack

from keryx.cli.servers import adopt, load_settings, own_settings
from keryx.cli.terminal import one_line, say
from keryx.embedded import attach, prepare_model
from keryx.evaluation.traces import TraceReport, Traces, score_traces
from keryx.settings import Settings

_USUAL_CONCURRENCY = 8
_MOST_TOLD = 10


def score_file(
    path: str, judge: bool | None, messages_key: str, error_prefix: str, concurrency: int | None
) -> TraceReport:
    traces = Traces.read(path, messages_key, error_prefix)
    for problem in traces.bad_lines[:_MOST_TOLD]:
        say(one_line(problem))
    is_judged = own_settings().model_url is not None if judge is None else judge
    with ExitStack() as cleanup:
        settings = _with_a_model(cleanup) if is_judged else None
        return asyncio.run(score_traces(traces, settings, concurrency or _USUAL_CONCURRENCY, say))


def _with_a_model(cleanup: ExitStack) -> Settings:
    if (settings := load_settings()).model_url:
        return settings
    adopt(cleanup.enter_context(attach(settings.home)).variables)
    prepare_model()
    return own_settings()
