"""Rating a run from its events, with no worker and no database: for traces from a file."""

import asyncio
from typing import Any

from keryx.contracts.errors import KeryxError
from keryx.contracts.messages import Job
from keryx.contracts.scores import Dimension, Rating
from keryx.learning import judge
from keryx.learning.evidence import Events, distinct, line
from keryx.learning.precision import tool_precision
from keryx.learning.record import Record, record_of
from keryx.learning.settings import ScoreSettings
from keryx.learning.transitions import Edges, edges_of, state_validity
from keryx.runtime import DeferSignal, RunningStep, StepError, running_step
from keryx.settings import Settings

__all__ = ["edges_of", "rate", "rating_of", "state_validity", "tool_precision"]


async def rate(
    events: Events,
    settings: Settings | None = None,
    *,
    model: str | None = None,
    objective: str | None = None,
    edges: Edges | None = None,
) -> Rating:
    """One run's four dimensions. The judge is asked only if `settings` name its server.

    A judge that fails gives a rating that is `unscored`, and raises nothing.
    """
    trace, own = distinct(events), ScoreSettings.load()
    computed = state_validity(trace, edges), tool_precision(trace)
    if settings is None:
        return rating_of(*computed, "No judge was asked.", None, own)
    asking = RunningStep(Job(id="judge", graph="score", priority="low"), settings, _no_effects)
    token = running_step.set(asking)
    try:
        model = model or await judge.chosen_model(settings.model)
        verdict = await _read_all(record_of(trace, objective), model, asking, own)
    except KeryxError as error:
        return rating_of(*computed, str(error), model, own)
    except DeferSignal as signal:
        return rating_of(*computed, signal.why, model, own)
    finally:
        running_step.reset(token)
    return rating_of(*computed, verdict, model, own)


def rating_of(
    state: Dimension,
    tools: Dimension,
    verdict: tuple[Dimension, Dimension] | str,
    model: str | None,
    settings: ScoreSettings,
) -> Rating:
    """`verdict` is the two judged dimensions, or why there are none."""
    plan = facts = overall = None
    if not isinstance(verdict, str):
        plan, facts = verdict
        weighted = [
            (settings.state_weight, state.value),
            (settings.tools_weight, tools.value),
            (settings.judged_weight, (plan.value + facts.value) / 2),
        ]
        # Rounded, so that a run which is exactly at a threshold is not a hair beneath it.
        overall = round(sum(w * value for w, value in weighted) / sum(w for w, _ in weighted), 6)
    return Rating(
        overall=overall,
        state_validity=state,
        tool_precision=tools,
        plan_coherence=plan,
        factual_grounding=facts,
        judge=model and line(model),
        unscored=line(verdict, 1000) if isinstance(verdict, str) else None,
    )


async def _read_all(
    record: Record, model: str, step: RunningStep, own: ScoreSettings
) -> tuple[Dimension, Dimension]:
    """Tries again and waits its turn, as a worker would."""
    reading, settings = judge.unread(record, own), step.settings
    while reading["position"] < len(record.text):
        try:
            reading = await judge.read_on(record, reading, model)
            step.attempt, step.deferred_seconds = 1, 0
        except DeferSignal as signal:
            step.deferred_seconds += signal.seconds
            if step.deferred_seconds > settings.model_timeout:
                raise
            await asyncio.sleep(signal.seconds)
        except StepError as error:
            if not error.retryable or step.attempt >= settings.max_attempts:
                raise
            await asyncio.sleep(settings.retry_seconds * 2 ** (step.attempt - 1))
            step.attempt += 1
        step.model_calls.clear()  # nothing commits them, and they hold whole prompts
    return judge.judged(reading)


async def _no_effects(call: dict[str, Any], timeout: float | None) -> None:
    raise AssertionError("The judge calls no tool.")
