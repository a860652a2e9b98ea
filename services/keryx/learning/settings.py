"""`KERYX_SCORE_*`: which jobs are scored, how, and which of them are harvested."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt
from pydantic_settings import SettingsConfigDict

from keryx.contracts.errors import UsageError
from keryx.settings import PartSettings

Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]


class ScoreSettings(PartSettings):
    model_config = SettingsConfigDict(env_prefix="KERYX_SCORE_", env_ignore_empty=True, frozen=True)

    sample: Share = Field(1, description="The share of agent jobs that are scored.")
    state_weight: Weight = 0.3
    tools_weight: Weight = 0.3
    judged_weight: Weight = Field(0.4, description="Of the mean of the two judged dimensions.")
    harvest_overall: Share = Field(0.9, description="The lowest overall score that is harvested.")
    harvest_judged: Share = Field(0.85, description="The lowest judged dimension that is.")
    trust_judge: bool | None = Field(
        None, description="Harvest on the judge's word alone. Unset, unless it is the embedded one."
    )
    scorer_pass: Share = Field(0.5, description="The lowest number with which a scorer passes.")
    scorer_seconds: float = Field(60, gt=0, le=1e9, description="How long a scorer may take.")
    max_active: PositiveInt = Field(20, description="Jobs being scored at once, per agent.")
    max_characters: PositiveInt = Field(10_000_000, description="A longer run is not judged.")

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        settings = super().load(**overrides)
        if not settings.state_weight + settings.tools_weight + settings.judged_weight:
            raise UsageError("The three KERYX_SCORE_*_WEIGHT settings cannot all be 0.")
        return settings
