"""What jobs cost, and how well they did."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from keryx.api.backend import Age, JobId, Limit, Served
from keryx.api.steering import Decider, Outcome
from keryx.contracts.messages import Name, Outbound
from keryx.contracts.scores import Score
from keryx.store import ledger

router = APIRouter(tags=["usage and scores"])

Group = Literal["job", "agent", "model", "tier", "purpose"]
_DAY = 86_400
_PERIODS, _MOST_PERIODS = (60, 900, 1800, 3600, 6 * 3600, _DAY, 7 * _DAY, 365 * _DAY), 60


class Spending(Outbound):
    calls: int
    input_tokens: int
    output_tokens: int
    usd: float | None = Field(description="None if no price is known.")


class GroupUsage(Spending):
    job: str | None = None
    agent: str | None = None
    model: str | None = None
    tier: str | None = None
    purpose: str | None = None
    failed_calls: int
    cache_hits: int
    unpriced_calls: int
    p50_ms: float
    p95_ms: float


class UsageByGroup(Outbound):
    groups: list[GroupUsage]


class Period(Spending):
    start: datetime


class UsageOverTime(Outbound):
    period_seconds: int
    periods: list[Period] = Field(description="One with no call is left out.")


class Scores(Outbound):
    scores: list[Score]


class AgentScores(Outbound):
    """Each figure is a mean over the runs that have it."""

    agent: str
    runs: int
    unscored: int
    harvested: int
    overall: float | None
    state_validity: float | None
    tool_precision: float | None
    plan_coherence: float | None
    factual_grounding: float | None


class ScoreSummary(Outbound):
    agents: list[AgentScores]


class Ruling(Decider):
    harvest: bool = Field(description="Whether the run is to be trained on.")


@router.get("/usage")
async def read_usage(
    served: Served,
    by: Annotated[list[Group] | None, Query(description="By default, agent and model.")] = None,
    job: Annotated[Name | None, Query(description="This job and its children, ever.")] = None,
    seconds: Age = _DAY,
    limit: Limit = 50,
) -> UsageByGroup:
    """Model calls, the dearest group first."""
    groups = by or ("agent", "model")
    rows = await ledger.usage(served.database, groups, job, None if job else seconds, limit)
    return UsageByGroup(groups=[GroupUsage(**row) for row in rows])


@router.get("/usage/periods")
async def read_usage_over_time(served: Served, seconds: Age = _DAY) -> UsageOverTime:
    """Model calls, in up to 60 equal periods."""
    every = next(period for period in _PERIODS if seconds <= period * _MOST_PERIODS)
    rows = await served.database.records("sum_usage_by_time", seconds=seconds, every=every)
    return UsageOverTime(period_seconds=every, periods=[Period(**row) for row in rows])


@router.get("/scores")
async def list_scores(
    served: Served, agent: Name | None = None, harvested: bool | None = None, limit: Limit = 50
) -> Scores:
    """The newest first."""
    return Scores(scores=await served.client.scores(agent=agent, harvested=harvested, limit=limit))


@router.get("/scores/summary")
async def summarise_scores(served: Served, seconds: Age = 7 * _DAY) -> ScoreSummary:
    """By agent."""
    rows = await served.database.records("sum_scores_by_agent", seconds=seconds)
    return ScoreSummary(agents=[AgentScores(**row) for row in rows])


@router.post("/jobs/{id}/overrule")
async def overrule_score(served: Served, id: JobId, ruling: Ruling) -> Outcome:
    """Harvest a scored run, or keep it out of the dataset, whatever its score."""
    await served.client.overrule(id, ruling.harvest, by=ruling.by, note=ruling.note)
    return Outcome()
