"""What an evaluation found: each case, the totals, and how two runs of a suite differ."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Failure, Outbound
from keryx.contracts.scores import DIMENSIONS
from keryx.evaluation.statistics import ALPHA, paired_interval, sign_test, wilson

SCORES = ("overall", *DIMENSIONS)
_LARGEST_REPORT = 256 * 2**20


class Outcome(Outbound):
    case: str  # its id, or else the start of its objective
    key: str
    job_id: str
    status: Literal["completed", "failed", "cancelled", "waiting", "timed_out"]
    success: bool
    expected: Any
    answer: Any
    error: Failure | None
    scores: dict[str, float] = Field({})  # those that there are
    unscored: str | None = None
    tokens: int
    usd: float | None  # None: a price is not known
    models: list[str]  # those that answered


class Rate(Outbound):
    passed: int
    cases: int
    rate: float
    low: float
    high: float


class Mean(Outbound):
    mean: float | None
    runs: int  # that have a value

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Mean":
        known = [value for value in values if value is not None]
        return cls(mean=round(fmean(known), 9) if known else None, runs=len(known))


class Run(Outbound):
    """The suite, on one agent and model."""

    name: str
    success: Rate
    scores: dict[str, Mean]
    tokens: int
    usd: float | None
    outcomes: list[Outcome]

    @classmethod
    def of(cls, name: str, outcomes: Sequence[Outcome]) -> "Run":
        passed, cases = sum(outcome.success for outcome in outcomes), len(outcomes)
        low, high = wilson(passed, cases)
        costs = [outcome.usd for outcome in outcomes if outcome.usd is not None]
        return cls(
            name=name,
            success=Rate(passed=passed, cases=cases, rate=passed / cases, low=low, high=high),
            scores={score: Mean.of(o.scores.get(score) for o in outcomes) for score in SCORES},
            tokens=sum(outcome.tokens for outcome in outcomes),
            usd=round(sum(costs), 9) if len(costs) == cases else None,
            outcomes=list(outcomes),
        )


class Shift(Outbound):
    """Of a score, tokens or cost, over the cases that have it in both runs."""

    mean: float
    cases: int
    higher: int
    lower: int
    p: float


class Comparison(Outbound):
    """Of success, case by case."""

    before: str
    after: str
    cases: int
    wins: int
    losses: int
    difference: float
    low: float
    high: float
    p: float
    verdict: Literal["better", "worse", "unclear"]
    shifts: dict[str, Shift]


class Report(Outbound):
    runs: list[Run]
    comparisons: list[Comparison]


def compare(before: Run, after: Run) -> Comparison | None:
    """None if they have no case in common."""
    earlier = {outcome.key: outcome for outcome in before.outcomes}
    pairs = [(earlier[o.key], o) for o in after.outcomes if o.key in earlier]
    if not pairs:
        return None
    wins = sum(new.success > old.success for old, new in pairs)
    losses = sum(new.success < old.success for old, new in pairs)
    low, high = paired_interval(wins, losses, len(pairs))
    p = sign_test(wins, losses)
    figures = [(_figures(old), _figures(new)) for old, new in pairs]
    changes = {
        name: [new[name] - old[name] for old, new in figures if name in old and name in new]
        for name in (*SCORES, "tokens", "usd")
    }
    return Comparison(
        before=before.name,
        after=after.name,
        cases=len(pairs),
        wins=wins,
        losses=losses,
        difference=(wins - losses) / len(pairs),
        low=low,
        high=high,
        p=p,
        verdict="unclear" if p > ALPHA else "better" if wins > losses else "worse",
        shifts={name: _shift(each) for name, each in changes.items() if each},
    )


def report_on(runs: Sequence[Run], baseline: Report | None = None) -> Report:
    """Each run is held against the first, and against its namesake in the baseline or its first."""
    pairs = [(runs[0], run) for run in runs[1:]]
    for run in runs if baseline else ():
        assert baseline
        saved = next((old for old in baseline.runs if old.name == run.name), baseline.runs[0])
        pairs.append((saved.model_copy(update={"name": f"{saved.name} (baseline)"}), run))
    return Report(runs=list(runs), comparisons=[c for pair in pairs if (c := compare(*pair))])


def read_report(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            report = Report.model_validate(json.loads(file.read(_LARGEST_REPORT)))
        if report.runs:
            return report
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        pass
    raise UsageError(f"{path} is not a report that `keryx eval SUITE --out` or `--json` wrote.")


def _figures(outcome: Outcome) -> dict[str, float]:
    cost = {} if outcome.usd is None else {"usd": outcome.usd}
    return outcome.scores | {"tokens": outcome.tokens} | cost


def _shift(changes: Sequence[float]) -> Shift:
    higher, lower = sum(c > 1e-12 for c in changes), sum(c < -1e-12 for c in changes)
    mean, p = round(fmean(changes), 9), sign_test(higher, lower)
    return Shift(mean=mean, cases=len(changes), higher=higher, lower=lower, p=p)
