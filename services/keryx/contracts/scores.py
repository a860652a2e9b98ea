"""How well a run went, and whether it is fit to train on."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import Field

from keryx.contracts.messages import Outbound

DimensionName = Literal["state_validity", "tool_precision", "plan_coherence", "factual_grounding"]
DIMENSIONS: tuple[DimensionName, ...] = get_args(DimensionName)


class Dimension(Outbound):
    value: float = Field(ge=0, le=1)
    evidence: list[str] = Field(description="What the value rests on.")


class ScorerResult(Outbound):
    """What one of the user's scorers made of the run."""

    name: str
    passed: bool | None = Field(description="None: it does not apply. False too if it raised.")
    value: float | None = None
    evidence: str | None = None
    error: str | None = Field(None, description="What it raised.")


class Overrule(Outbound):
    harvest: bool
    by: str | None
    note: str | None
    decided_at: datetime


class Rating(Outbound):
    """A run's four dimensions. If the judge failed, two are missing and so is `overall`."""

    overall: float | None
    state_validity: Dimension
    tool_precision: Dimension
    plan_coherence: Dimension | None
    factual_grounding: Dimension | None
    judge: str | None = Field(None, description="The model that was asked.")
    unscored: str | None = Field(None, description="Why there is no `overall`.")


class Score(Rating):
    """An agent job's rating, and what became of the run."""

    job_id: str
    agent: str
    scorers: list[ScorerResult] = Field([])
    harvested: bool = Field(description="The verdict in force: a person's, if there is one.")
    why_not: list[str] = Field([], description="Why the run was not harvested by itself.")
    overrule: Overrule | None = None
    scored_at: datetime
