"""Users' own scorers: what they are given, and what is made of their answers."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, NamedTuple

from keryx import clock
from keryx.contracts.errors import UsageError
from keryx.contracts.events import Event
from keryx.contracts.scores import ScorerResult
from keryx.learning.evidence import line
from keryx.learning.settings import ScoreSettings

Scorer = Callable[["Run"], Any]

_LONGEST_EVIDENCE = 1000


class ToolCall(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    status: Literal["success", "failed", "skipped"]
    output: str


@dataclass(frozen=True)
class Run:
    """A finished agent job. Its `calls` are whole; its `events` are cut and redacted."""

    id: str
    agent: str
    objective: str
    status: Literal["completed", "failed"]
    output: Any  # None if it failed
    metadata: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict, repr=False)
    calls: Sequence[ToolCall] = field(default=(), repr=False)
    events: Sequence[Event] = field(default=(), repr=False)


def checked_scorers(owner: str, given: object) -> list[Scorer]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UsageError(f"{owner}: scorers must be a list of functions.")
    scorers = list(given)
    for scorer in scorers:
        try:
            inspect.signature(scorer).bind(None)
        except (TypeError, ValueError):
            problem = f"the scorer {_name_of(scorer)!r} must be a function of one argument, the run"
            raise UsageError(f"{owner}: {problem}.") from None
    return scorers


async def apply(scorer: Scorer, run: Run, settings: ScoreSettings) -> ScorerResult:
    """Never raises for the scorer's sake: one that goes wrong has not passed."""
    name = _name_of(scorer)
    try:
        async with clock.timeout(settings.scorer_seconds) as limit:
            answer = await asyncio.to_thread(_call, scorer, run)
            answer = await answer if inspect.isawaitable(answer) else answer
        return _result(name, answer, settings.scorer_pass)
    except (Exception, SystemExit) as error:
        why = f"{type(error).__name__}: {error}"
        if limit.expired():
            why = f"It took longer than KERYX_SCORE_SCORER_SECONDS, {settings.scorer_seconds:g}."
        return ScorerResult(name=name, passed=False, error=line(why, 500))


def _call(scorer: Scorer, run: Run) -> Any:
    try:
        return scorer(run)
    except StopIteration as error:  # a future cannot carry it, and would never finish
        raise RuntimeError("the scorer raised StopIteration") from error


def _result(name: str, answer: Any, pass_mark: float) -> ScorerResult:
    value, evidence = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
    evidence = None if evidence is None else line(evidence, _LONGEST_EVIDENCE)
    if getattr(value, "shape", None) == ():  # numpy's truth values are not numbers
        value = value.item()
    if value is None:
        return ScorerResult(name=name, passed=None, evidence=evidence)
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(
            f"it returned {line(repr(value), 60)}, not True, False, a number from 0 to 1, or None"
        )
    passed = value if isinstance(value, bool) else float(value) >= pass_mark
    return ScorerResult(name=name, passed=passed, value=float(value), evidence=evidence)


def _name_of(scorer: object) -> str:
    named = getattr(scorer, "func", scorer)  # a partial
    return line(getattr(named, "__name__", type(named).__name__), 100)
